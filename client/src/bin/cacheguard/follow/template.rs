//! Parses key templates such as `user:{id}`, binds them to columns, and renders them for a row.

use anyhow::{Context, bail, ensure};

use super::database::Column;
use super::rows::{ColumnFormat, Image};
use super::value::{Codec, Style};

/// A template as configured, with its columns still by name.
#[derive(serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Template {
    text: String,
    parts: Vec<Part<(String, Style)>>,
}

#[derive(Clone)]
enum Part<C> {
    Text(String),
    Column(C),
}

/// A template bound to a table's columns.
#[derive(Clone)]
pub struct Pattern {
    parts: Vec<Part<(usize, Codec)>>,
    /// Changes whenever the same row image could give another key.
    pub definition: String,
}

/// The row image lacks a column, or holds it in a form that the schema doesn't explain.
pub struct Unreadable;

impl TryFrom<String> for Template {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        const BRACES: &str = "a column is written {name}, and a brace of the key's own {{ or }}";
        ensure!(!text.is_empty(), "a template cannot be empty");
        ensure!(!text.contains("${"), "{text:?}: {BRACES}, with no $");
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                parts.push(Part::Text(rest[..=at].into()));
                rest = after;
            } else if let ("{", Some((column, after))) = (brace, after.split_once('}')) {
                let (name, style) = column.split_once(':').unwrap_or((column, ""));
                parts.push(Part::Text(rest[..at].into()));
                parts.push(Part::Column((name.into(), style.parse()?)));
                rest = after;
            } else {
                bail!("{text:?}: {BRACES}");
            }
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self { text, parts })
    }
}

impl Template {
    pub fn bind(&self, columns: &[Column]) -> anyhow::Result<Pattern> {
        let mut definition = self.text.clone();
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => Ok(Part::Text(text.clone())),
            Part::Column((name, style)) => {
                let column = Column::find(columns, name)?;
                definition += &format!("\0{} {} {}", column.index, column.kind, column.charset);
                Ok(Part::Column((column.index, Codec::new(column, *style)?)))
            }
        });
        let parts = parts.collect::<anyhow::Result<_>>();
        let parts = parts.with_context(|| format!("{:?}", self.text))?;
        Ok(Pattern { parts, definition })
    }
}

impl Pattern {
    /// `None` if a column is NULL: such a row has no key.
    pub fn render(
        &self,
        row: &Image,
        layout: &[ColumnFormat],
    ) -> Result<Option<Vec<u8>>, Unreadable> {
        let mut key = Vec::with_capacity(32);
        for part in &self.parts {
            match part {
                Part::Text(text) => key.extend_from_slice(text.as_bytes()),
                Part::Column((index, codec)) => match row.value(*index).ok_or(Unreadable)? {
                    Some(raw) => codec
                        .write(raw, layout[*index], &mut key)
                        .ok_or(Unreadable)?,
                    None => return Ok(None),
                },
            }
        }
        Ok(Some(key))
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter_map(|part| match part {
            Part::Column((index, _)) => Some(*index),
            Part::Text(_) => None,
        })
    }

    /// The text that every key starts with.
    pub fn prefix(&self) -> String {
        let texts = self.parts.iter().map_while(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Column(_) => None,
        });
        texts.collect()
    }

    /// A regular expression for the keys, with `free_text` for a column that may hold anything.
    pub fn regex(&self, free_text: &str) -> String {
        let pieces = self.parts.iter().map(|part| match part {
            Part::Text(text) => regex::escape(text),
            Part::Column((_, codec)) => codec.regex().unwrap_or(free_text).into(),
        });
        pieces.collect()
    }
}
