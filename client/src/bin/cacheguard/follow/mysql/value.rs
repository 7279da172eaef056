//! Writes a column's binlog form as an application would put it in a key.
//!
//! The binlog doesn't say whether a number is unsigned or what character set a text has, and it
//! drops the zero bytes that end a `BINARY`. All that comes from the schema.

use std::io::Write;

use anyhow::{bail, ensure};

use super::database::Column;
use super::rows::{ColumnFormat, Image, decimal_groups};
use super::sql;
use crate::collation::ignored_by_mysql;
use crate::follow::template::{Field, Row, Unreadable};
use crate::follow::value::{Codec, Style};

/// A row image, with how its columns are stored.
pub struct BinlogRow<'a>(pub &'a Image<'a>, pub &'a [ColumnFormat]);

impl Row for BinlogRow<'_> {
    fn write(&self, field: &Field, key: &mut Vec<u8>) -> Result<bool, Unreadable> {
        let Some(raw) = self.0.value(field.index).ok_or(Unreadable)? else {
            return Ok(false);
        };
        let written = field.codec.write_binlog(raw, self.1[field.index], key);
        written.map(|()| true).ok_or(Unreadable)
    }
}

impl Column {
    pub fn field(&self, style: Style) -> anyhow::Result<Field> {
        let (codec, quoted) = (Codec::for_mysql(self, style)?, sql::quote(&self.name));
        let is_loose = style == Style::Plain && matches!(codec, Codec::Text { .. });
        Ok(Field {
            name: self.name.clone(),
            index: self.index,
            definition: format!("{} {} {}", self.index, self.kind, self.charset),
            hex_sql: match codec {
                Codec::Bytes { .. } => format!("hex({quoted})"),
                _ => format!("hex(CONVERT({quoted} USING utf8mb4))"),
            },
            ignores: ignored_by_mysql(&self.collation).filter(|_| is_loose),
            counter: self.is_auto_increment.then(|| self.name.clone()),
            quoted,
            codec,
        })
    }
}

impl Codec {
    /// Refuses a column whose text differs from one driver or time zone to the next.
    fn for_mysql(column: &Column, style: Style) -> anyhow::Result<Self> {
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
            (_, Plain | Stored | Lower) if is_text => Self::text(column, style)?,
            (_, Uuid) if kind == "binary(16)" || kind == "varbinary(16)" => {
                bytes(0, Uuid).padded(column)
            }
            (_, Hex | Raw) if is_binary || is_text => bytes(0, style).padded(column),
            _ => return Err(style.refusal(name, kind, is_binary)),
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
    fn write_binlog(&self, raw: &[u8], stored: ColumnFormat, key: &mut Vec<u8>) -> Option<()> {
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
            (Self::Text { latin1, .. }, ColumnFormat::Bytes(_)) => {
                // MySQL's latin1 is Windows-1252.
                let text = match latin1 {
                    true => encoding_rs::WINDOWS_1252.decode_without_bom_handling(raw).0,
                    false => String::from_utf8_lossy(raw),
                };
                self.write(text.as_bytes(), key);
                Some(())
            }
            (Self::Bytes { .. }, ColumnFormat::Bytes(_)) => {
                self.write(raw, key);
                Some(())
            }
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
