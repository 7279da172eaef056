//! The ways to write a command, and its wire form.

use std::io::Write;

/// A line as typed into `redis-cli`, or a list of arguments taken as they are.
pub trait Command {
    fn words(&self) -> Vec<Vec<u8>>;

    /// Appends the command in RESP.
    fn encode(&self, wire: &mut Vec<u8>) {
        let words = self.words();
        write!(wire, "*{}\r\n", words.len()).expect("a Vec takes any write");
        for word in words {
            write!(wire, "${}\r\n", word.len()).expect("a Vec takes any write");
            wire.extend_from_slice(&word);
            wire.extend_from_slice(b"\r\n");
        }
    }

    /// The start of the command, for a failure's message.
    fn describe(&self) -> String {
        let line = self.words().join(&b' ');
        line[..line.len().min(200)].escape_ascii().to_string()
    }
}

impl Command for str {
    fn words(&self) -> Vec<Vec<u8>> {
        split_words(self)
    }
}

impl Command for String {
    fn words(&self) -> Vec<Vec<u8>> {
        split_words(self)
    }
}

impl<A: AsRef<[u8]>> Command for [A] {
    fn words(&self) -> Vec<Vec<u8>> {
        self.iter().map(|word| word.as_ref().to_vec()).collect()
    }
}

impl<A: AsRef<[u8]>, const N: usize> Command for [A; N] {
    fn words(&self) -> Vec<Vec<u8>> {
        self.as_slice().words()
    }
}

impl<A: AsRef<[u8]>> Command for Vec<A> {
    fn words(&self) -> Vec<Vec<u8>> {
        self.as_slice().words()
    }
}

impl<C: Command + ?Sized> Command for &C {
    fn words(&self) -> Vec<Vec<u8>> {
        (**self).words()
    }
}

/// One argument of [`cmd!`](crate::cmd).
pub trait Arg {
    fn to_word(&self) -> Vec<u8>;
}

impl Arg for [u8] {
    fn to_word(&self) -> Vec<u8> {
        self.to_vec()
    }
}

macro_rules! displayed_args {
    ($($kind:ty),*) => {$(
        impl Arg for $kind {
            fn to_word(&self) -> Vec<u8> {
                self.to_string().into_bytes()
            }
        }
    )*};
}
displayed_args!(str, i32, i64, u16, u32, u64, u128, usize, f64);

/// A command from arguments of mixed types: `cmd!["RESTORE", key, 0, payload]`.
#[macro_export]
macro_rules! cmd {
    ($($arg:expr),+ $(,)?) => {{
        use $crate::Arg as _;
        Vec::from([$(($arg).to_word()),+])
    }};
}

/// Splits a line as `redis-cli` does: at spaces, with `'...'`, and `"..."` with escapes.
pub fn split_words(line: &str) -> Vec<Vec<u8>> {
    let mut bytes = line.bytes();
    let mut words = Vec::new();
    while let Some(first) = bytes.find(|byte| !byte.is_ascii_whitespace()) {
        words.push(match first {
            b'"' | b'\'' => {
                quoted(first, &mut bytes).unwrap_or_else(|| panic!("bad quoting in: {line}"))
            }
            _ => {
                let rest = bytes.by_ref().take_while(|b| !b.is_ascii_whitespace());
                [first].into_iter().chain(rest).collect()
            }
        });
    }
    words
}

fn quoted(quote: u8, bytes: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let mut word = Vec::new();
    loop {
        match bytes.next()? {
            byte if byte == quote => return Some(word),
            b'\\' if quote == b'"' => word.push(escaped(bytes)?),
            byte => word.push(byte),
        }
    }
}

fn escaped(bytes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    Some(match bytes.next()? {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'x' => {
            let digits = [bytes.next()?, bytes.next()?];
            u8::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok()?
        }
        byte => byte,
    })
}
