//! Writes a column's binlog form as an application would put it in a key.
//!
//! The binlog doesn't say whether a number is unsigned or what character set a text has, and it
//! drops the zero bytes that end a `BINARY`. All that comes from the schema.

use std::io::Write;

use anyhow::{bail, ensure};

use super::database::Column;
use super::rows::{ColumnFormat, decimal_groups};
use super::sql;

/// The suffix of a template's column, as in `{id:hex}`.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Lower,
    Hex,
    Uuid,
    Raw,
}

/// How to format one column's value.
#[derive(Clone)]
pub enum Codec {
    Integer { unsigned: bool },
    Decimal,
    Date,
    Enum(Vec<String>),
    Text { latin1: bool, lower: bool },
    Bytes { length: usize, style: Style },
}

impl std::str::FromStr for Style {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        Ok(match name {
            "" => Self::Plain,
            "lower" => Self::Lower,
            "hex" => Self::Hex,
            "uuid" => Self::Uuid,
            "raw" => Self::Raw,
            _ => bail!("{name:?} is no style: there are lower, hex, uuid and raw"),
        })
    }
}

impl Codec {
    /// Refuses a column whose text differs from one driver or time zone to the next.
    pub fn new(column: &Column, style: Style) -> anyhow::Result<Self> {
        use Style::*;
        let Column { name, kind, .. } = column;
        let family = kind.split(['(', ' ']).next().unwrap_or_default();
        let is_text = family.ends_with("char") || family.ends_with("text");
        let is_binary = family.ends_with("binary") || family.ends_with("blob");
        let is_integer = matches!(
            family,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint"
        );
        ensure!(
            !column.is_virtual,
            "{name} is a virtual column, which the binlog may leave out"
        );
        let bytes = |length, style| Self::Bytes { length, style };
        Ok(match (family, style) {
            _ if kind.contains("zerofill") || kind.contains("COMPRESSED") => {
                bail!("{name} is {kind}, which cannot be part of a key")
            }
            (_, Plain) if is_integer => Self::Integer {
                unsigned: kind.contains("unsigned"),
            },
            ("decimal", Plain) => Self::Decimal,
            ("date", Plain) => Self::Date,
            ("enum", Plain) => Self::Enum(enum_labels(column)?),
            ("uuid", Plain) => bytes(16, Uuid),
            ("uuid", Hex | Uuid | Raw) => bytes(16, style),
            (_, Plain | Lower) if is_text => Self::text(column, style)?,
            (_, Uuid) if kind == "binary(16)" || kind == "varbinary(16)" => {
                bytes(0, Uuid).padded(column)
            }
            (_, Hex | Raw) if is_binary || is_text => bytes(0, style).padded(column),
            _ if is_binary => bail!(
                "{name} is {kind}: write {{{name}:hex}}, {{{name}:raw}}, \
                 or for 16 bytes {{{name}:uuid}}"
            ),
            (_, Plain) => bail!("{name} is {kind}, which applications write in different ways"),
            _ => bail!("{name} is {kind}, which doesn't take that style"),
        })
    }

    fn text(column: &Column, style: Style) -> anyhow::Result<Self> {
        let Column { name, charset, .. } = column;
        ensure!(
            charset.starts_with("utf8") || charset == "ascii" || charset == "latin1",
            "{name} is in {charset}; only utf8, latin1 and ascii are converted to UTF-8. \
             If your keys hold the stored bytes, write {{{name}:raw}}"
        );
        Ok(Self::Text {
            latin1: charset == "latin1",
            lower: style == Style::Lower,
        })
    }

    fn padded(mut self, column: &Column) -> Self {
        if let (Self::Bytes { length, .. }, true) = (&mut self, column.kind.starts_with("binary")) {
            *length = column.octets;
        }
        self
    }

    /// `None` if the binlog holds the column in another form than the schema says.
    pub fn write(&self, raw: &[u8], stored: ColumnFormat, key: &mut Vec<u8>) -> Option<()> {
        match (self, stored) {
            (Self::Integer { unsigned }, ColumnFormat::Integer(_)) => {
                let negative = !unsigned && raw[raw.len() - 1] >= 0x80;
                let mut wide = [if negative { 0xff } else { 0 }; 16];
                wide[..raw.len()].copy_from_slice(raw);
                write!(key, "{}", i128::from_le_bytes(wide)).ok()
            }
            (Self::Decimal, ColumnFormat::Decimal { whole, fraction }) => {
                key.write_all(decimal(raw, whole, fraction).as_bytes()).ok()
            }
            (Self::Date, ColumnFormat::Date) => {
                let date = u32::from_le_bytes([raw[0], raw[1], raw[2], 0]);
                write!(
                    key,
                    "{:04}-{:02}-{:02}",
                    date >> 9,
                    date >> 5 & 15,
                    date & 31
                )
                .ok()
            }
            (Self::Enum(labels), ColumnFormat::Enum(_)) => {
                let number = u16::from_le_bytes([raw[0], *raw.get(1).unwrap_or(&0)]);
                key.write_all(labels.get(usize::from(number))?.as_bytes())
                    .ok()
            }
            (Self::Text { latin1, lower }, ColumnFormat::Bytes(_)) => {
                // MySQL's latin1 is Windows-1252.
                let text = match latin1 {
                    true => encoding_rs::WINDOWS_1252.decode_without_bom_handling(raw).0,
                    false => String::from_utf8_lossy(raw),
                };
                let text = if *lower {
                    text.to_lowercase().into()
                } else {
                    text
                };
                key.write_all(text.as_bytes()).ok()
            }
            (Self::Bytes { length, style }, ColumnFormat::Bytes(_)) => {
                let padding = std::iter::repeat_n(&0, length.saturating_sub(raw.len()));
                write_bytes(raw.iter().chain(padding), *style, key).ok()
            }
            _ => None,
        }
    }

    /// What the written value looks like, unless that may be anything.
    pub fn regex(&self) -> Option<&'static str> {
        match self {
            Self::Integer { .. } => Some("-?[0-9]+"),
            Self::Decimal => Some(r"-?[0-9]+(\.[0-9]+)?"),
            Self::Date => Some("[0-9]{4}-[0-9]{2}-[0-9]{2}"),
            Self::Bytes { style, .. } if *style != Style::Raw => Some("[0-9a-f-]*"),
            _ => None,
        }
    }
}

/// The labels by index. Index 0 is the empty string, which a non-strict server stores for an
/// invalid value.
fn enum_labels(column: &Column) -> anyhow::Result<Vec<String>> {
    // The catalogue shows a character outside the basic plane as '?'.
    ensure!(
        !column.kind.contains(['?', '\\']),
        "the labels of {} cannot be read back exactly",
        column.name
    );
    Ok(std::iter::once(String::new())
        .chain(sql::strings(&column.kind))
        .collect())
}

fn write_bytes<'a>(
    bytes: impl Iterator<Item = &'a u8>,
    style: Style,
    key: &mut Vec<u8>,
) -> std::io::Result<()> {
    for (at, byte) in bytes.enumerate() {
        match style {
            Style::Raw => key.push(*byte),
            Style::Uuid if matches!(at, 4 | 6 | 8 | 10) => write!(key, "-{byte:02x}")?,
            _ => write!(key, "{byte:02x}")?,
        }
    }
    Ok(())
}

/// Big-endian groups of up to nine digits. The first bit is set unless the number is negative, and
/// then every bit is inverted.
fn decimal(raw: &[u8], whole: u8, fraction: u8) -> String {
    let negative = raw[0] < 0x80;
    let mut bytes: Vec<u8> = raw.iter().map(|&b| if negative { !b } else { b }).collect();
    bytes[0] ^= 0x80;
    let mut bytes = bytes.into_iter();
    let mut digits = String::new();
    for (width, size) in decimal_groups(whole, fraction) {
        let group = bytes
            .by_ref()
            .take(size)
            .fold(0, |sum, b| sum << 8 | u32::from(b));
        digits += &format!("{group:0width$}");
    }
    let (before, after) = digits.split_at(whole.into());
    let before = before.trim_start_matches('0');
    let sign = if negative { "-" } else { "" };
    let point = if after.is_empty() { "" } else { "." };
    format!("{sign}{before:0>1}{point}{after}")
}
