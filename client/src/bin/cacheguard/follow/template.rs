//! Parses key templates such as `user:{id}`, binds them to columns, and renders them for a row.

use anyhow::{Context, bail, ensure};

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
    parts: Vec<Part<Field>>,
    /// Changes whenever the same row image could give another key.
    pub definition: String,
}

/// A column of a template.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    /// The name as SQL takes it.
    pub quoted: String,
    pub index: usize,
    pub codec: Codec,
    /// Changes whenever the same row in the log could give another text.
    pub definition: String,
    /// SQL for the hex digits of what `Codec::write` takes.
    pub hex_sql: String,
    /// What the database ignores when it compares two values, unless the style settles that.
    pub ignores: Option<&'static str>,
    /// Names what gives new rows their values in rising order, if anything does.
    pub counter: Option<String>,
}

/// A row before or after a change.
pub trait Row {
    /// Appends the column's text to `key`. False if it is NULL.
    fn write(&self, field: &Field, key: &mut Vec<u8>) -> Result<bool, Unreadable>;
}

/// Columns by name, each NULL or as `SELECT` shows it.
pub struct ShownRow<'a>(pub Vec<(&'a str, Option<&'a [u8]>)>);

/// The row lacks a column, or holds it in a form that the schema doesn't explain.
pub struct Unreadable;

impl Row for ShownRow<'_> {
    fn write(&self, field: &Field, key: &mut Vec<u8>) -> Result<bool, Unreadable> {
        let column = self.0.iter().find(|(name, _)| *name == field.name);
        let (_, value) = column.ok_or(Unreadable)?;
        Ok(value.map(|value| field.codec.write(value, key)).is_some())
    }
}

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
    pub fn bind(
        &self,
        field: impl Fn(&str, Style) -> anyhow::Result<Field>,
    ) -> anyhow::Result<Pattern> {
        let mut definition = self.text.clone();
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => Ok(Part::Text(text.clone())),
            Part::Column((name, style)) => {
                let field = field(name, *style)?;
                definition += &format!("\0{}", field.definition);
                Ok(Part::Column(field))
            }
        });
        let parts = parts.collect::<anyhow::Result<_>>();
        let parts = parts.with_context(|| format!("{:?}", self.text))?;
        Ok(Pattern { parts, definition })
    }
}

impl Pattern {
    /// `None` if a column is NULL: such a row has no key.
    pub fn render(&self, row: &impl Row) -> Result<Option<Vec<u8>>, Unreadable> {
        let mut key = Vec::with_capacity(32);
        for part in &self.parts {
            match part {
                Part::Text(text) => key.extend_from_slice(text.as_bytes()),
                Part::Column(field) if row.write(field, &mut key)? => {}
                Part::Column(_) => return Ok(None),
            }
        }
        Ok(Some(key))
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.parts.iter().filter_map(|part| match part {
            Part::Column(field) => Some(field),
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
            Part::Column(field) => field.codec.regex().unwrap_or(free_text).into(),
        });
        pieces.collect()
    }
}
