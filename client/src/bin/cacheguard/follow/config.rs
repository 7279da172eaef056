//! Parses and validates the follower's TOML file.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use cacheguard_client::slot::Shards;
use serde::Deserialize;

use super::schema::TableName;
use super::template::Template;
use crate::exit::Exit;
use crate::options::duration;

/// A load that starts just after an invalidation may still read the old row, from a replica or in
/// a transaction that began earlier.
const DEFAULT_SETTLE: Duration = Duration::from_secs(1);
/// Covers what a Redis failover or a crash with an AOF loses.
const DEFAULT_REWIND: Duration = Duration::from_secs(60);
/// The server's limits.
const ERROR_RATES: RangeInclusive<f64> = 1e-9..=0.5;
const LONGEST_NAME: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Mysql,
    Postgres,
}

pub struct Config {
    pub url: String,
    pub engine: Engine,
    /// Names the checkpoint, the heartbeats, and on PostgreSQL the slot and the publication.
    pub name: String,
    pub settle: Duration,
    /// How long PostgreSQL keeps what has been applied, in case Redis loses it.
    pub rewind: Duration,
    pub tables: Vec<(TableName, Table)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    source: String,
    name: Option<String>,
    settle: Option<String>,
    rewind: Option<String>,
    #[serde(default)]
    table: Vec<Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    name: String,
    #[serde(default)]
    pub keys: Vec<Template>,
    #[serde(default)]
    pub tags: Vec<Template>,
    #[serde(default)]
    pub guards: Vec<Guard>,
    #[serde(default)]
    pub ignore_cascades: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    pub filter: String,
    pub item: Template,
    /// The cache key whose slot picks the shard.
    pub shard_by: Option<Template>,
    /// Gives every value of the item's column, for a guard that holds more than its tables.
    pub query: Option<String>,
    /// The false-positive rate of its builds. By default it stays as it is.
    pub error: Option<f64>,
    /// Whether the follower builds it.
    #[serde(default = "yes")]
    pub build: bool,
}

fn yes() -> bool {
    true
}

impl Config {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).map_err(anyhow::Error::from);
        text.and_then(|text| Self::parse(&text))
            .map_err(|why| Exit::Usage.because(format!("{}: {why:#}", path.display())))
    }

    /// Each guard once, though several tables may feed it.
    pub fn guards(&self) -> impl Iterator<Item = &Guard> {
        let mut seen = HashSet::new();
        let all = self.tables.iter().flat_map(|(_, table)| &table.guards);
        all.filter(move |guard| seen.insert(&guard.filter))
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        // The parser's own message quotes the line, which may hold the password.
        let file: File = toml::from_str(text).map_err(|error| {
            let before = &text[..error.span().map_or(0, |span| span.start)];
            anyhow!(
                "line {}: {}",
                before.matches('\n').count() + 1,
                error.message()
            )
        })?;
        let (engine, database) = match file.source.split_once("://").unwrap_or_default().0 {
            "mysql" | "mariadb" => {
                let source = crate::mysql::parse_url(&file.source)?;
                (Engine::Mysql, source.db_name().map(String::from))
            }
            "postgres" | "postgresql" => {
                let source = crate::postgres::parse_url(&file.source)?;
                ensure!(source.get_user().is_some(), "`source` names no user");
                let database = source.get_dbname().context("`source` names no database")?;
                (Engine::Postgres, Some(database.into()))
            }
            _ => bail!("`source` takes a mysql:// or postgres:// URL"),
        };
        let is_postgres = engine == Engine::Postgres;
        let qualifier = if is_postgres {
            Some("public")
        } else {
            database.as_deref()
        };
        let tables = file.table.into_iter().map(|table| table.check(qualifier));
        let tables = tables.collect::<anyhow::Result<Vec<_>>>()?;
        let (first, _) = tables.first().context("there is no [[table]]")?;
        let name = file.name.or(database.filter(|_| is_postgres));
        let name = name.unwrap_or_else(|| first.database.clone());
        ensure!(!name.contains('{'), "`name` cannot contain '{{'");
        ensure!(
            (1..=LONGEST_NAME).contains(&name.len()),
            "`name` must be 1 to {LONGEST_NAME} bytes"
        );
        ensure!(
            is_postgres || file.rewind.is_none(),
            "`rewind` is for PostgreSQL"
        );
        let time = |name: &str, text: Option<String>, default| {
            let time = text.as_deref().map_or(Ok(default), duration);
            time.map_err(|why| anyhow!("`{name}`: {why}"))
        };
        let config = Self {
            url: file.source,
            engine,
            name,
            settle: time("settle", file.settle, DEFAULT_SETTLE)?,
            rewind: time("rewind", file.rewind, DEFAULT_REWIND)?,
            tables,
        };
        config.check_guards().map(|()| config)
    }

    fn check_guards(&self) -> anyhow::Result<()> {
        for guard in self.tables.iter().flat_map(|(_, table)| &table.guards) {
            let Guard {
                filter,
                query,
                build,
                shard_by,
                ..
            } = guard;
            ensure!(
                *build || query.is_none(),
                "the guard {filter:?} has a `query`, but `build = false`"
            );
            ensure!(
                guard.error.is_none_or(|rate| ERROR_RATES.contains(&rate)),
                "the `error` of the guard {filter:?} must be from 1e-9 to 0.5"
            );
            let agrees = |first: &Guard| {
                (&first.query, first.build, first.shard_by.is_some())
                    == (query, *build, shard_by.is_some())
            };
            ensure!(
                self.guards()
                    .filter(|first| first.filter == *filter)
                    .all(|first| agrees(first) && first.error == guard.error),
                "the tables of the guard {filter:?} differ in `query`, `error`, `build` or having a `shard_by`"
            );
        }
        Ok(())
    }
}

impl Table {
    fn check(self, default_database: Option<&str>) -> anyhow::Result<(TableName, Self)> {
        let name = match (self.name.split_once('.'), default_database) {
            (Some((database, table)), _) => TableName::new(database, table),
            (None, Some(database)) => TableName::new(database, &self.name),
            (None, None) => bail!(
                "write {:?} as database.table, or name one in `source`",
                self.name
            ),
        };
        let has_work = !self.keys.is_empty() || !self.tags.is_empty() || !self.guards.is_empty();
        ensure!(has_work, "table {name} has no `keys`, `tags` or `guards`");
        for guard in self.guards.iter().filter(|guard| guard.shard_by.is_some()) {
            Shards::new(&guard.filter)?;
        }
        Ok((name, self))
    }
}
