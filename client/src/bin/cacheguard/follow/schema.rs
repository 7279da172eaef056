//! The configuration, resolved against the database's current table definitions.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{bail, ensure};
use cacheguard_client::slot::Shards;
use siphasher::sip::SipHasher13;

use super::changes::{ResyncScope, Resyncs};
use super::config;
use super::mysql::Cascade;
use super::position::Position;
use super::template::{Field, Pattern, Row, Unreadable};
use super::value::Style;
use crate::exit::Exit;

/// One fingerprint for each key, tag and guard, over the columns that it reads, and one for
/// each of a table's `versions`.
pub type Rules = BTreeSet<u32>;

/// The followed tables.
pub struct Schema {
    /// In the order of the configuration.
    pub tables: Vec<Table>,
    /// Every change of schema before this point is reflected.
    pub read_at: Position,
}

#[derive(Clone, Debug)]
pub struct TableName {
    /// On PostgreSQL, the schema.
    pub database: String,
    pub table: String,
}

#[derive(Clone)]
pub struct Table {
    pub name: TableName,
    /// The name as SQL takes it.
    pub quoted: String,
    pub keys: Vec<Pattern>,
    pub tags: Vec<Pattern>,
    pub guards: Vec<Guard>,
    /// Texts that change when the table changes in a way that the log doesn't show.
    pub versions: Vec<(String, ResyncScope)>,
    /// MySQL only.
    pub cascades: Vec<Cascade>,
    /// PostgreSQL only: the table and its partitions.
    pub oids: BTreeSet<u32>,
}

#[derive(Clone)]
pub struct Guard {
    pub filter: String,
    pub item: Pattern,
    pub shards: Option<(Shards, Pattern)>,
}

/// A filter or a shard, and an item of it.
pub type Entry = [Vec<u8>; 2];

impl Schema {
    pub fn rules(&self) -> Rules {
        let rules = self.tables.iter().flat_map(Table::rules);
        rules.map(|(fingerprint, _)| fingerprint).collect()
    }

    /// The resyncs needed if only the `known` rules have been applied so far.
    pub fn resyncs_since(&self, known: &Rules, reason: &str) -> Resyncs {
        let resync = |(at, table): (usize, &Table)| {
            let new = table.rules().filter(|(rule, _)| !known.contains(rule));
            Some((at, (new.map(|(_, scope)| scope).max()?, reason.into())))
        };
        self.tables.iter().enumerate().filter_map(resync).collect()
    }

    /// Each table's part in each guard.
    pub fn guards(&self) -> impl Iterator<Item = (&Table, &Guard)> {
        let tables = self.tables.iter();
        tables.flat_map(|table| table.guards.iter().map(move |guard| (table, guard)))
    }

    /// Stands in for a table that doesn't exist: it may have been dropped only for a while.
    pub fn last_known(before: Option<&Self>, at: usize, name: &TableName) -> anyhow::Result<Table> {
        let table = before.map(|before| before.tables[at].clone());
        table.ok_or_else(|| Exit::Usage.because(format!("there is no table {name}")))
    }
}

impl Table {
    /// Binds the templates. `field` finds a column by name, and refuses one that can't be used.
    pub fn bind(
        name: &TableName,
        quoted: String,
        wanted: &config::Table,
        field: impl Fn(&str, Style) -> anyhow::Result<Field>,
    ) -> anyhow::Result<Self> {
        let keys = wanted.keys.iter().map(|key| key.bind(&field));
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        ensure!(
            keys.iter().all(|key| !key.regex("").is_empty()),
            "a key that is only a text column can't be told from other keys: give it a prefix"
        );
        let tags = wanted.tags.iter().map(|tag| tag.bind(&field));
        let guards = wanted.guards.iter().map(|guard| Guard::bind(guard, &field));
        Ok(Self {
            name: name.clone(),
            quoted,
            keys,
            tags: tags.collect::<Result<_, _>>()?,
            guards: guards.collect::<Result<_, _>>()?,
            versions: Vec::new(),
            cascades: Vec::new(),
            oids: BTreeSet::new(),
        })
    }

    pub fn guarded_columns(&self) -> Vec<String> {
        let fields = self.guards.iter().flat_map(Guard::fields);
        fields.map(|field| field.name.clone()).collect()
    }

    fn rules(&self) -> impl Iterator<Item = (u32, ResyncScope)> {
        let keys = (self.keys.iter()).map(|key| (key.definition.clone(), ResyncScope::Keys));
        let tags = self
            .tags
            .iter()
            .map(|tag| (format!("tag\0{}", tag.definition), ResyncScope::Keys));
        let guards = self.guards.iter().map(|guard| {
            let definitions = guard.patterns().map(|pattern| pattern.definition.as_str());
            let text = definitions.fold(guard.filter.clone(), |text, next| text + "\n" + next);
            (text, ResyncScope::KeysAndGuards)
        });
        let hash = |text| SipHasher13::new().hash(format!("{}\n{text}", self.name).as_bytes());
        let texts = keys
            .chain(tags)
            .chain(guards)
            .chain(self.versions.iter().cloned());
        texts.map(move |(text, scope)| (hash(text) as u32, scope))
    }
}

impl Guard {
    fn bind(
        wanted: &config::Guard,
        field: &impl Fn(&str, Style) -> anyhow::Result<Field>,
    ) -> anyhow::Result<Self> {
        let filter = &wanted.filter;
        let item = wanted.item.bind(field)?;
        ensure!(
            item.fields().next().is_some(),
            "the item of the guard {filter:?} names no column; write one as {{id}}"
        );
        for Field { name, ignores, .. } in item.fields() {
            if let Some(ignored) = ignores {
                bail!(
                    "{name} ignores {ignored}, but the guard {filter:?} compares bytes, and would \
                     block other spellings of a real id; write {{{name}:stored}} if the application \
                     looks ids up exactly as they are stored, or {{{name}:lower}} if it lowercases them"
                );
            }
        }
        let shards =
            |key: &super::template::Template| anyhow::Ok((Shards::new(filter)?, key.bind(field)?));
        let guard = Self {
            filter: filter.clone(),
            item,
            shards: wanted.shard_by.as_ref().map(shards).transpose()?,
        };
        ensure!(
            wanted.query.is_none() || guard.only_field().is_some(),
            "the guard {filter:?} has a `query`, which gives one column, but its templates name more"
        );
        Ok(guard)
    }

    /// `None` if one of the row's columns is NULL.
    pub fn entry(&self, row: &impl Row) -> Result<Option<Entry>, Unreadable> {
        let filter = match &self.shards {
            Some((shards, key)) => key.render(row)?.map(|key| shards.for_key(&key)),
            None => Some(self.filter.clone().into()),
        };
        Ok(filter.zip(self.item.render(row)?).map(Into::into))
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.patterns().flat_map(Pattern::fields)
    }

    /// The column that alone decides the entry, if there is one.
    pub fn only_field(&self) -> Option<&Field> {
        let first = self.fields().next()?;
        (self.fields().all(|field| field.name == first.name)).then_some(first)
    }

    fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        std::iter::once(&self.item).chain(self.shards.iter().map(|(_, key)| key))
    }
}

impl TableName {
    pub fn new(database: &str, table: &str) -> Self {
        Self {
            database: database.into(),
            table: table.into(),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

pub fn no_such_column<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let known: Vec<_> = known.collect();
    anyhow::anyhow!("there is no column {name:?}, only {}", known.join(", "))
}
