//! Reads a command's arguments as its declaration describes them.

use smallvec::SmallVec;

use super::error::{CommandResult, Error};
use super::server::RedisStr;
use super::spec::{Arg, ArgType, CommandSpec, NUMKEYS, word_id};

impl Arg {
    #[inline]
    fn read_integer(&self, text: &impl RedisStr) -> CommandResult<u64> {
        let ArgType::Integer { min, max } = self.kind else {
            unreachable!("{} is not declared as an integer", self.name)
        };
        let name = self.label();
        let valid = parse_integer(text.bytes()).filter(|number| (min..=max).contains(number));
        valid.ok_or(Error::Integer { name, min, max })
    }

    fn read_decimal(&self, text: &impl RedisStr) -> CommandResult<f64> {
        let ArgType::Decimal { min, max } = self.kind else {
            unreachable!("{} is not declared as a decimal", self.name)
        };
        let name = self.label();
        let number = str::from_utf8(text.bytes())
            .ok()
            .and_then(|text| text.parse().ok());
        let valid = number.filter(|number| (min..=max).contains(number));
        valid.ok_or(Error::Decimal { name, min, max })
    }

    fn read_bytes<'a>(&self, text: &'a impl RedisStr) -> CommandResult<&'a [u8]> {
        match (self.kind, text.bytes()) {
            (ArgType::Bytes { max_len }, bytes) if bytes.len() > max_len => Err(Error::TooLong {
                name: self.label(),
                max_len,
            }),
            (_, bytes) => Ok(bytes),
        }
    }

    /// Its bit in `Options::present`. Others may share it.
    #[inline(always)]
    fn bit(&self) -> u64 {
        1 << (self.id % 61)
    }

    /// How many arguments follow its word, if a part that repeats does so `repeats` times.
    #[inline]
    fn values(&self, repeats: usize) -> usize {
        match self.kind {
            ArgType::Flag => 0,
            ArgType::Block(parts) => parts
                .iter()
                .map(|part| if part.repeats { repeats } else { 1 })
                .sum(),
            _ => 1,
        }
    }
}

/// No "+2" or "02": the server wouldn't read them as `numkeys`, and would check no keys.
fn parse_integer(digits: &[u8]) -> Option<u64> {
    // Nineteen digits hold every valid number, and can't overflow.
    let is_canonical = matches!(digits, [b'0'] | [b'1'..=b'9', ..]) && digits.len() <= 19;
    let append = |number: u64, digit: &u8| {
        digit
            .is_ascii_digit()
            .then(|| number * 10 + u64::from(digit - b'0'))
    };
    is_canonical.then(|| digits.iter().try_fold(0, append))?
}

/// A cursor over the arguments after the command's name.
pub struct Args<'a, T> {
    spec: &'static CommandSpec,
    all: &'a [&'a T],
    rest: &'a [&'a T],
    /// The value of `numkeys`, once it is read.
    key_count: usize,
}

impl<'a, T: RedisStr> Args<'a, T> {
    pub fn new(spec: &'static CommandSpec, args: &'a [&'a T]) -> Self {
        Self {
            spec,
            all: args,
            rest: args,
            key_count: 1,
        }
    }

    pub fn next(&mut self, arg: &Arg) -> CommandResult<&'a T> {
        let text = self.rest.split_off_first().copied();
        text.ok_or_else(|| Error::Missing(arg.label()))
    }

    pub fn bytes(&mut self, arg: &Arg) -> CommandResult<&'a [u8]> {
        arg.read_bytes(self.next(arg)?)
    }

    pub fn integer(&mut self, arg: &Arg) -> CommandResult<u64> {
        arg.read_integer(self.next(arg)?)
    }

    /// `numkeys`, and that many keys.
    pub fn keys(&mut self) -> CommandResult<&'a [&'a T]> {
        self.key_count = self.integer(&NUMKEYS)? as usize;
        self.rest
            .split_off(..self.key_count)
            .ok_or(Error::TooFewKeys)
    }

    pub fn rest(&self) -> &'a [&'a T] {
        self.rest
    }

    /// Everything that is left, as options in any order.
    #[inline(always)]
    pub fn options(self) -> CommandResult<Options<'a, T>> {
        let mut options = Options {
            spec: self.spec,
            present: 0,
            given: SmallVec::new(),
        };
        let (all, spec) = (self.all, self.spec);
        if !self.rest.is_empty() {
            self.read_options(&mut options)?;
        }
        if all.len() > 1
            && let Some(option) = spec.key_option()
        {
            options.require_unambiguous(all, option)?;
        }
        Ok(options)
    }

    #[inline(always)]
    fn read_options(mut self, options: &mut Options<'a, T>) -> CommandResult {
        while let Some(word) = self.rest.split_off_first() {
            let given = self.option(word.bytes())?;
            if let Some(earlier) = options.given.iter().find(|other| other.slot == given.slot) {
                return Err(Error::clash(earlier.option.word, given.option.word));
            }
            options.present |= given.option.bit();
            options.given.push(given);
        }
        Ok(())
    }

    #[inline(always)]
    fn option(&mut self, word: &[u8]) -> CommandResult<Given<'a, T>> {
        let found = word_id(word).filter(|&id| id != 0).and_then(|id| {
            self.spec
                .args
                .iter()
                .enumerate()
                .find_map(|(slot, declared)| {
                    let mut alternatives = declared.alternatives().iter();
                    Some((slot, alternatives.find(|option| option.id == id)?))
                })
        });
        let (slot, option) = found.ok_or_else(|| Error::UnknownOption(word.into()))?;
        let repeats = match (option.kind, self.rest.first()) {
            // The option says itself how many follow.
            (ArgType::Block([count, Arg { repeats: true, .. }]), Some(text))
                if matches!(count.kind, ArgType::Integer { .. }) =>
            {
                count.within(option).read_integer(*text)? as usize
            }
            _ => self.key_count,
        };
        let values = self.rest.split_off(..option.values(repeats));
        Ok(Given {
            slot,
            option,
            values: values.ok_or(Error::MissingValue(option.word))?,
            followed_by: self.rest.len(),
        })
    }
}

struct Given<'a, T> {
    /// Mutually exclusive options share a slot.
    slot: usize,
    option: &'static Arg,
    values: &'a [&'a T],
    followed_by: usize,
}

pub struct Options<'a, T> {
    spec: &'static CommandSpec,
    /// Rules out most options that weren't given, with no search.
    present: u64,
    given: SmallVec<[Given<'a, T>; 4]>,
}

impl<'a, T: RedisStr> Options<'a, T> {
    /// A key spec finds an option's key after the first argument, past the command's first, that
    /// equals the option's word as a C string. If that is anything but the option itself, ACLs and
    /// the cluster have checked the wrong key.
    #[inline(always)]
    fn require_unambiguous(&self, all: &[&T], option: &Arg) -> CommandResult {
        let (word, option) = (option.word, self.find(option));
        let from_option_on = option.map_or(0, |given| 1 + given.values.len() + given.followed_by);
        let is_word = |arg: &&T| {
            let parts = arg.bytes().split_at_checked(word.len());
            matches!(parts, Some((start, [] | [0, ..])) if start.eq_ignore_ascii_case(word.as_bytes()))
        };
        if all[1..all.len() - from_option_on].iter().any(is_word) {
            return Err(Error::Ambiguous(word));
        }
        Ok(())
    }
    #[inline(always)]
    fn find(&self, option: &Arg) -> Option<&Given<'a, T>> {
        if self.present & option.bit() == 0 {
            return None;
        }
        self.given.iter().find(|given| given.option.id == option.id)
    }

    #[inline(always)]
    fn values(&self, option: &Arg) -> Option<&'a [&'a T]> {
        self.find(option).map(|given| given.values)
    }

    #[inline(always)]
    fn read<V>(
        &self,
        option: &Arg,
        read: impl FnOnce(&Arg, &'a T) -> CommandResult<V>,
    ) -> CommandResult<Option<V>> {
        self.values(option)
            .map(|values| read(option, values[0]))
            .transpose()
    }

    #[inline(always)]
    pub fn has(&self, option: &Arg) -> bool {
        self.values(option).is_some()
    }

    #[inline(always)]
    pub fn integer(&self, option: &Arg) -> CommandResult<Option<u64>> {
        self.read(option, Arg::read_integer)
    }

    pub fn decimal(&self, option: &Arg) -> CommandResult<Option<f64>> {
        self.read(option, Arg::read_decimal)
    }

    pub fn bytes(&self, option: &Arg) -> CommandResult<Option<&'a [u8]>> {
        self.read(option, Arg::read_bytes)
    }

    /// The index of the word chosen from those that the option declares.
    pub fn choice(&self, option: &Arg) -> CommandResult<Option<usize>> {
        let ArgType::OneOf(choices) = option.kind else {
            unreachable!("{} is not declared as a choice", option.name)
        };
        self.read(option, |_, text| {
            let chosen = choices
                .iter()
                .position(|choice| Some(choice.id) == word_id(text.bytes()));
            chosen.ok_or(Error::Choice(option.word, choices))
        })
    }

    /// A cursor over the values of an option that takes several.
    #[inline(always)]
    pub fn block(&self, option: &Arg) -> Option<Args<'a, T>> {
        self.values(option)
            .map(|values| Args::new(self.spec, values))
    }
}
