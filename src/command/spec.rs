//! A command's declaration. Parsing, registration, key specs, ACL categories, `COMMAND DOCS` and
//! the reference page all derive from it.

use std::ops::RangeInclusive;

use crate::model::time::MAX_DURATION_MS;
use crate::model::token::TOKENS;

pub const MAX_KEYS: u64 = 10_000;

pub struct CommandSpec {
    pub name: &'static str,
    pub summary: &'static str,
    #[cfg_attr(
        not(test),
        expect(dead_code, reason = "only the reference page has a place for it")
    )]
    pub reply: &'static str,
    pub complexity: &'static str,
    pub access: Access,
    pub args: &'static [Arg],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Works on replicas, and with client-side caching.
    Read,
    /// Runs on a full server too, and checks memory itself where it allocates.
    Write,
    /// A `Write` only when it grants a lease or a lock. Its other replies replicate nothing.
    Grants,
    /// As `Grants`, and it may block its caller.
    Blocks,
    /// A write with no key that always replicates. In a cluster it blocks until all nodes have it.
    Broadcasts,
    /// Refused when the server is out of memory.
    Allocates,
    /// Changes no key and replicates nothing, but changes the node.
    Node,
    /// As `Node`, for operators alone.
    Admin,
    /// Not for ordinary clients.
    Internal,
}

/// The permissions that ACLs ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyAccess {
    Read,
    Write,
    ReadWrite,
}

#[derive(Clone, Copy)]
pub enum ArgType {
    Key(KeyAccess),
    Bytes {
        max_len: usize,
    },
    Integer {
        min: u64,
        max: u64,
    },
    Decimal {
        min: f64,
        max: f64,
    },
    /// Its word alone.
    Flag,
    OneOf(&'static [Arg]),
    Block(&'static [Arg]),
}

#[derive(Clone, Copy)]
pub struct Arg {
    pub name: &'static str,
    /// The word that introduces it, or nothing.
    pub word: &'static str,
    /// The [`word_id`] of its word.
    pub id: u64,
    pub kind: ArgType,
    pub optional: bool,
    pub repeats: bool,
    pub summary: &'static str,
}

pub const NUMKEYS: Arg = Arg::integer("numkeys", 1..=MAX_KEYS);
pub const TOKEN: Arg = Arg::integer("token", TOKENS);

/// A word's letters in either case, five bits each, so that one comparison finds an option.
#[inline]
pub const fn word_id(mut word: &[u8]) -> Option<u64> {
    if word.len() > 12 {
        return None;
    }
    let mut id = 0;
    while let [letter, rest @ ..] = word {
        if !letter.is_ascii_alphabetic() {
            return None;
        }
        (id, word) = (id << 5 | (*letter & 31) as u64, rest);
    }
    Some(id)
}

impl Arg {
    pub const fn new(name: &'static str, kind: ArgType) -> Self {
        Self {
            name,
            word: "",
            id: 0,
            kind,
            optional: false,
            repeats: false,
            summary: "",
        }
    }

    pub const fn key(name: &'static str, access: KeyAccess) -> Self {
        Self::new(name, ArgType::Key(access))
    }

    pub const fn bytes(name: &'static str) -> Self {
        Self::short_bytes(name, usize::MAX)
    }

    pub const fn short_bytes(name: &'static str, max_len: usize) -> Self {
        Self::new(name, ArgType::Bytes { max_len })
    }

    pub const fn integer(name: &'static str, valid: RangeInclusive<u64>) -> Self {
        let (min, max) = (*valid.start(), *valid.end());
        Self::new(name, ArgType::Integer { min, max })
    }

    pub const fn decimal(name: &'static str, valid: RangeInclusive<f64>) -> Self {
        let (min, max) = (*valid.start(), *valid.end());
        Self::new(name, ArgType::Decimal { min, max })
    }

    pub const fn millis(min: u64) -> Self {
        Self::integer("ms", min..=MAX_DURATION_MS)
    }

    pub const fn flag(word: &'static str, summary: &'static str) -> Self {
        Self::new(word, ArgType::Flag).option(word, summary)
    }

    /// Options that exclude each other.
    pub const fn either(name: &'static str, options: &'static [Arg]) -> Self {
        Self::new(name, ArgType::OneOf(options)).option("", "")
    }

    pub const fn option(self, word: &'static str, summary: &'static str) -> Self {
        Self {
            word,
            id: word_id(word.as_bytes()).expect("a word has up to 12 letters"),
            summary,
            optional: true,
            ..self
        }
    }

    pub const fn repeated(self) -> Self {
        Self {
            repeats: true,
            ..self
        }
    }

    /// As a value of that option, which errors then name.
    pub const fn within(self, option: &Arg) -> Self {
        Self {
            word: option.word,
            id: option.id,
            ..self
        }
    }

    /// What an error calls it.
    pub fn label(&self) -> &'static str {
        if self.word.is_empty() {
            self.name
        } else {
            self.word
        }
    }

    /// The options that this declaration stands for.
    pub fn alternatives(&self) -> &[Arg] {
        match self.kind {
            ArgType::OneOf(options) if self.id == 0 => options,
            _ => std::slice::from_ref(self),
        }
    }
}

impl CommandSpec {
    pub fn required(&self) -> impl Iterator<Item = &'static Arg> {
        self.args.iter().filter(|arg| !arg.optional)
    }

    /// As Redis counts: with the command's name, and negative for "at least".
    pub fn arity(&self) -> i32 {
        let least = 1 + self.required().count() as i32;
        let varies = self.args.iter().any(|arg| arg.optional || arg.repeats);
        if varies { -least } else { least }
    }

    /// The option that names a key, if there is one.
    #[inline(always)]
    pub const fn key_option(&self) -> Option<&'static Arg> {
        let mut rest = self.args;
        while let [arg, others @ ..] = rest {
            if let ArgType::Block([first, ..]) = arg.kind
                && matches!(first.kind, ArgType::Key(_))
            {
                return Some(arg);
            }
            rest = others;
        }
        None
    }
}
