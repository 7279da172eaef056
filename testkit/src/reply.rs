//! Replies exactly as the server typed them, so that tests can tell RESP2 from RESP3.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead};

/// Compares with integers and text: `assert_eq!(client.call("PING"), "PONG")`.
#[derive(Clone, PartialEq)]
pub enum Reply {
    Nil,
    Int(i64),
    Double(f64),
    Bool(bool),
    Status(String),
    Error(String),
    Bulk(Vec<u8>),
    /// Also a RESP3 set.
    Array(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
    Push(Vec<Reply>),
}

/// The `[status, value or nil, integer]` reply of the read commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub status: String,
    /// Lossy if it isn't UTF-8: take such a value from the [`Reply`].
    pub value: Option<String>,
    pub number: i64,
}

impl Read {
    /// The lease of a `load` or `refresh`.
    #[track_caller]
    pub fn token(&self) -> i64 {
        let leased = matches!(&*self.status, "load" | "refresh");
        assert!(leased, "expected a lease, got {self:?}");
        self.number
    }

    /// Status and value, to compare with `("hit", Some("v"))`.
    pub fn pair(&self) -> (&str, Option<&str>) {
        (&self.status, self.value.as_deref())
    }
}

impl Reply {
    /// Reads one reply off the wire.
    pub fn parse(wire: &mut impl BufRead) -> io::Result<Self> {
        let mut line = String::new();
        wire.read_line(&mut line)?;
        let (kind, text) = line
            .strip_suffix("\r\n")
            .and_then(|line| line.split_at_checked(1))
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let length = || text.parse::<usize>().map_err(io::Error::other);
        Ok(match kind {
            "_" => Self::Nil,
            "$" | "*" if text == "-1" => Self::Nil,
            ":" => Self::Int(text.parse().map_err(io::Error::other)?),
            "," => Self::Double(text.parse().map_err(io::Error::other)?),
            "#" => Self::Bool(text == "t"),
            "+" | "(" => Self::Status(text.into()),
            "-" => Self::Error(text.into()),
            "$" => Self::Bulk(parse_bulk(wire, length()?)?),
            "=" => Self::Bulk(parse_bulk(wire, length()?)?.split_off("txt:".len())),
            "*" | "~" => Self::Array(parse_list(wire, length()?)?),
            ">" => Self::Push(parse_list(wire, length()?)?),
            "%" => Self::Map(pairs(&parse_list(wire, 2 * length()?)?)),
            _ => return Err(io::Error::other(format!("not RESP: {line:?}"))),
        })
    }

    pub fn is_nil(&self) -> bool {
        *self == Self::Nil
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            _ => self.unexpected("an integer"),
        }
    }

    /// The token that this reply is or ends with, going by its size.
    pub fn token(&self) -> Option<i64> {
        match self {
            Self::Int(number) => (1 << 50..1 << 53).contains(number).then_some(*number),
            Self::Array(parts) => parts.last().and_then(Self::token),
            _ => None,
        }
    }

    /// A RESP3 double, or its RESP2 text.
    #[track_caller]
    pub fn float(&self) -> f64 {
        match self {
            Self::Double(number) => *number,
            _ => self.text().parse().expect("a number"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(bytes) => bytes,
            Self::Status(text) => text.as_bytes(),
            _ => self.unexpected("a string"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        match self {
            Self::Error(message) => message,
            _ => self.unexpected("an error"),
        }
    }

    #[track_caller]
    pub fn array(&self) -> &[Reply] {
        match self {
            Self::Array(items) | Self::Push(items) => items,
            _ => self.unexpected("an array"),
        }
    }

    #[track_caller]
    pub fn ints(&self) -> Vec<i64> {
        self.array().iter().map(Self::int).collect()
    }

    /// A RESP3 map, or a RESP2 array of fields and values.
    #[track_caller]
    pub fn map(&self) -> BTreeMap<String, Reply> {
        let fields = match self {
            Self::Map(fields) => fields.clone(),
            Self::Array(items) if items.len() % 2 == 0 => pairs(items),
            _ => self.unexpected("a map"),
        };
        let named = |(name, value): (Reply, Reply)| (name.text(), value);
        fields.into_iter().map(named).collect()
    }

    #[track_caller]
    pub fn read(&self) -> Read {
        let [status, value, number] = self.array() else {
            self.unexpected("[status, value, integer]")
        };
        Read {
            status: status.text(),
            value: (!value.is_nil()).then(|| value.text()),
            number: number.int(),
        }
    }

    #[track_caller]
    fn unexpected(&self, wanted: &str) -> ! {
        panic!("expected {wanted}, got {self:?}")
    }
}

fn parse_bulk(wire: &mut impl BufRead, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length + 2];
    wire.read_exact(&mut bytes)?;
    bytes.truncate(length);
    Ok(bytes)
}

fn parse_list(wire: &mut impl BufRead, length: usize) -> io::Result<Vec<Reply>> {
    (0..length).map(|_| Reply::parse(wire)).collect()
}

fn pairs(items: &[Reply]) -> Vec<(Reply, Reply)> {
    let pair = |two: &[Reply]| (two[0].clone(), two[1].clone());
    items.chunks_exact(2).map(pair).collect()
}

impl PartialEq<i64> for Reply {
    fn eq(&self, number: &i64) -> bool {
        *self == Self::Int(*number)
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, text: &&str) -> bool {
        matches!(self, Self::Bulk(_) | Self::Status(_)) && self.bytes() == text.as_bytes()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::Int(number) => number.fmt(f),
            Self::Double(number) => number.fmt(f),
            Self::Bool(truth) => truth.fmt(f),
            Self::Status(text) => f.write_str(text),
            Self::Error(message) => write!(f, "(error) {message}"),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => items.fmt(f),
            Self::Push(items) => write!(f, "(push) {items:?}"),
            Self::Map(fields) => {
                let entries = fields.iter().map(|(name, value)| (name, value));
                f.debug_map().entries(entries).finish()
            }
        }
    }
}
