//! Writes a column's value as an application would put it in a key.

use std::io::Write;

use anyhow::{anyhow, bail};

use crate::collation::Spelling;

/// The suffix of a template's column, as in `{id:hex}`.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Stored,
    Lower,
    Hex,
    Uuid,
    Raw,
}

/// How to format one column's value.
#[derive(Clone)]
pub enum Codec {
    Integer {
        unsigned: bool,
    },
    Decimal,
    Date,
    /// With its labels by index, where the log has only the index.
    Enum(Vec<String>),
    Text {
        latin1: bool,
        lower: bool,
    },
    /// Padded with zeros to `length`.
    Bytes {
        length: usize,
        style: Style,
    },
    /// Bytes that the database shows as hex digits.
    HexDigits(Style),
}

impl std::str::FromStr for Style {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        Ok(match name {
            "" => Self::Plain,
            "stored" => Self::Stored,
            "lower" => Self::Lower,
            "hex" => Self::Hex,
            "uuid" => Self::Uuid,
            "raw" => Self::Raw,
            _ => bail!("{name:?} is no style: there are stored, lower, hex, uuid and raw"),
        })
    }
}

impl Style {
    /// Why a column of this `kind` can't be written in this style.
    pub fn refusal(self, name: &str, kind: &str, is_binary: bool) -> anyhow::Error {
        match self {
            _ if is_binary => anyhow!(
                "{name} is {kind}: write {{{name}:hex}}, {{{name}:raw}}, \
                 or for 16 bytes {{{name}:uuid}}"
            ),
            Self::Plain => anyhow!("{name} is {kind}, which applications write in different ways"),
            _ => anyhow!("{name} is {kind}, which doesn't take that style"),
        }
    }
}

impl Codec {
    /// Writes a value that is given as `SELECT` shows it.
    pub fn write(&self, shown: &[u8], key: &mut Vec<u8>) {
        match self {
            Self::Text { lower: true, .. } => key.extend_from_slice(&Spelling::Lower.apply(shown)),
            Self::Bytes { length, style } => {
                let padding = std::iter::repeat_n(0, length.saturating_sub(shown.len()));
                write_bytes(shown.iter().copied().chain(padding), *style, key);
            }
            Self::HexDigits(style) => write_bytes(unhex(shown), *style, key),
            _ => key.extend_from_slice(shown),
        }
    }

    /// What the written value looks like, unless that may be anything.
    pub fn regex(&self) -> Option<&'static str> {
        match self {
            Self::Integer { .. } => Some("-?[0-9]+"),
            Self::Decimal => Some(r"-?[0-9]+(\.[0-9]+)?"),
            Self::Date => Some("[0-9]{4}-[0-9]{2}-[0-9]{2}"),
            Self::Bytes { style, .. } | Self::HexDigits(style) if *style != Style::Raw => {
                Some("[0-9a-f-]*")
            }
            _ => None,
        }
    }
}

/// Skips all but hex digits, such as the `\x` of a `bytea` and the dashes of a UUID.
pub fn unhex(text: &[u8]) -> impl Iterator<Item = u8> {
    let mut digits = text
        .iter()
        .filter_map(|&byte| char::from(byte).to_digit(16));
    std::iter::from_fn(move || Some((digits.next()? << 4 | digits.next()?) as u8))
}

fn write_bytes(bytes: impl Iterator<Item = u8>, style: Style, key: &mut Vec<u8>) {
    for (at, byte) in bytes.enumerate() {
        let written = match style {
            Style::Raw => key.write_all(&[byte]),
            Style::Uuid if matches!(at, 4 | 6 | 8 | 10) => write!(key, "-{byte:02x}"),
            _ => write!(key, "{byte:02x}"),
        };
        written.expect("a Vec takes any write");
    }
}
