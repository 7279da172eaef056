//! Resolves the configuration against the database's current table definitions.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use cacheguard_client::slot::Shards;
use siphasher::sip::SipHasher13;

use super::binlog::Position;
use super::changes::ResyncScope;
use super::config::{self, Config};
use super::database::{Column, Database, Definition};
use super::sql::{ForeignKey, TableName, same_name};
use super::template::{Pattern, Template};
use crate::exit::Exit;

/// One fingerprint for each key template and guard, over the columns that it reads.
pub type Rules = BTreeSet<u32>;

/// The followed tables.
#[derive(Clone)]
pub struct Schema {
    /// In the order of the configuration.
    pub tables: Vec<Table>,
    /// Every change of schema before this point is reflected.
    pub read_at: Position,
}

#[derive(Clone)]
pub struct Table {
    pub name: TableName,
    pub keys: Vec<Pattern>,
    pub guards: Vec<Guard>,
    pub guarded_columns: Vec<String>,
    pub cascades: Vec<Cascade>,
}

#[derive(Clone)]
pub struct Guard {
    pub filter: String,
    pub item: Pattern,
    pub shards: Option<(Shards, Pattern)>,
}

/// A table whose changes reach a followed one through foreign keys, which InnoDB doesn't log.
#[derive(Clone)]
pub struct Cascade {
    pub parent: TableName,
    pub on_delete: bool,
    /// The parent's columns whose update cascades.
    pub on_update: Vec<usize>,
    pub update_scope: ResyncScope,
}

impl Schema {
    /// A table that has been dropped stays as it was in `before`, since it may come back.
    pub async fn read(config: &Config, before: Option<&Self>) -> anyhow::Result<Self> {
        let mut database = Database::open(&config.source).await?;
        let names: Vec<_> = config.tables.iter().map(|(name, _)| name).collect();
        let read_at = database.head(&names).await?;
        let mut tables = Vec::new();
        for (at, (name, wanted)) in config.tables.iter().enumerate() {
            let table = Table::read(&mut database, name, wanted).await;
            let table = table.with_context(|| format!("table {name}"))?;
            let table = table.or_else(|| before.map(|before| before.tables[at].clone()));
            tables.push(
                table.ok_or_else(|| Exit::Usage.because(format!("there is no table {name}")))?,
            );
        }
        database.close().await;
        Ok(Self { tables, read_at })
    }

    pub fn rules(&self) -> Rules {
        let rules = self.tables.iter().flat_map(Table::rules);
        rules.map(|(fingerprint, _)| fingerprint).collect()
    }
}

impl Table {
    async fn read(
        database: &mut Database,
        name: &TableName,
        wanted: &config::Table,
    ) -> anyhow::Result<Option<Self>> {
        let Some(definition) = database.define(name).await? else {
            return Ok(None);
        };
        let table = Self::bind(name, wanted, &definition, database.has_minimal_images);
        let mut table = table.map_err(|why| Exit::Usage.because(format!("{why:#}")))?;
        if !wanted.ignore_cascades {
            table.find_cascades(database, &definition).await?;
        }
        Ok(Some(table))
    }

    fn bind(
        name: &TableName,
        wanted: &config::Table,
        Definition { sql, columns }: &Definition,
        has_minimal_images: bool,
    ) -> anyhow::Result<Self> {
        ensure!(
            sql.starts_with("CREATE TABLE"),
            "it is a view; follow the tables under it"
        );
        ensure!(
            !columns
                .iter()
                .any(|column| column.kind.contains("mariadb-5.3")),
            "its time columns are in an old format that the binlog doesn't describe; \
             ALTER TABLE ... FORCE converts them"
        );
        let reads =
            |pattern: &Pattern, column: &Column| pattern.columns().any(|at| at == column.index);
        let bind = |template: &Template| {
            let pattern = template.bind(columns)?;
            let is_unlogged = |column: &Column| !column.is_primary && reads(&pattern, column);
            ensure!(
                !has_minimal_images || !columns.iter().any(is_unlogged),
                "binlog_row_image is MINIMAL, which logs only the primary key: set it to FULL"
            );
            Ok(pattern)
        };
        let keys: Vec<_> = wanted.keys.iter().map(bind).collect::<Result<_, _>>()?;
        ensure!(
            keys.iter().all(|key| !key.regex("").is_empty()),
            "a key that is only a text column can't be told from other keys: give it a prefix"
        );
        let guards = wanted.guards.iter().map(|guard| Guard::bind(guard, bind));
        let guards: Vec<_> = guards.collect::<Result<_, _>>()?;
        let patterns = || guards.iter().flat_map(Guard::patterns);
        let guarded = columns
            .iter()
            .filter(|column| patterns().any(|p| reads(p, column)));
        Ok(Self {
            name: name.clone(),
            guarded_columns: guarded.map(|column| column.name.clone()).collect(),
            keys,
            guards,
            cascades: Vec::new(),
        })
    }

    /// Finds every ancestor table whose changes cascade to this one.
    async fn find_cascades(
        &mut self,
        database: &mut Database,
        definition: &Definition,
    ) -> anyhow::Result<()> {
        let mut keys = ForeignKey::cascading(&definition.sql, &self.name.database);
        let is_guarded = |name: &String| self.guarded_columns.iter().any(|c| same_name(c, name));
        let moves_items = keys
            .iter()
            .any(|key| key.on_update && key.columns.iter().any(is_guarded));
        while let Some(key) = keys.pop() {
            let Some(parent) = database.define(&key.parent).await? else {
                continue;
            };
            if !self.cascades.iter().any(|known| known.parent == key.parent) {
                keys.extend(ForeignKey::cascading(&parent.sql, &key.parent.database));
            }
            let updated = key.parent_columns.iter().filter(|_| key.on_update);
            let updated = updated.map(|name| Ok(Column::find(&parent.columns, name)?.index));
            self.cascades.push(Cascade {
                on_update: updated.collect::<anyhow::Result<_>>()?,
                parent: key.parent,
                on_delete: key.on_delete,
                update_scope: if moves_items {
                    ResyncScope::KeysAndGuards
                } else {
                    ResyncScope::Keys
                },
            });
        }
        Ok(())
    }

    /// The resync needed if only the `known` rules have been applied so far. `None` if none is new.
    pub fn scope_of_new_rules(&self, known: &Rules) -> Option<ResyncScope> {
        let new = self.rules().filter(|(rule, _)| !known.contains(rule));
        new.map(|(_, scope)| scope).max()
    }

    fn rules(&self) -> impl Iterator<Item = (u32, ResyncScope)> {
        let keys = self
            .keys
            .iter()
            .map(|key| (key.definition.clone(), ResyncScope::Keys));
        let guards = self.guards.iter().map(|guard| {
            let definitions = guard.patterns().map(|pattern| pattern.definition.as_str());
            let text = definitions.fold(guard.filter.clone(), |text, next| text + "\n" + next);
            (text, ResyncScope::KeysAndGuards)
        });
        let hash = |text| SipHasher13::new().hash(format!("{}\n{text}", self.name).as_bytes());
        keys.chain(guards)
            .map(move |(text, scope)| (hash(text) as u32, scope))
    }
}

impl Guard {
    fn bind(
        guard: &config::Guard,
        bind: impl Fn(&Template) -> anyhow::Result<Pattern>,
    ) -> anyhow::Result<Self> {
        let item = bind(&guard.item)?;
        ensure!(
            item.columns().next().is_some(),
            "the item of the guard {:?} names no column; write one as {{id}}",
            guard.filter
        );
        let shards = |key| anyhow::Ok((Shards::new(&guard.filter)?, bind(key)?));
        Ok(Self {
            filter: guard.filter.clone(),
            item,
            shards: guard.shard_by.as_ref().map(shards).transpose()?,
        })
    }

    fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        std::iter::once(&self.item).chain(self.shards.iter().map(|(_, key)| key))
    }
}
