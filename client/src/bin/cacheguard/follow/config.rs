//! Parses and validates the follower's TOML file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use cacheguard_client::slot::Shards;
use serde::Deserialize;

use super::sql::TableName;
use super::template::Template;
use crate::exit::Exit;
use crate::options::duration;

/// A transaction reaches the binlog before readers can see it, so a load that starts just after an
/// invalidation may still read the old row.
const DEFAULT_SETTLE: Duration = Duration::from_secs(1);

pub struct Config {
    pub source: mysql_async::Opts,
    /// Names the checkpoint.
    pub name: String,
    pub settle: Duration,
    pub tables: Vec<(TableName, Table)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    source: String,
    name: Option<String>,
    settle: Option<String>,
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
}

impl Config {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).map_err(anyhow::Error::from);
        text.and_then(|text| Self::parse(&text))
            .map_err(|why| Exit::Usage.because(format!("{}: {why:#}", path.display())))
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
        let source = crate::mysql::parse_url(&file.source)?;
        let tables = file
            .table
            .into_iter()
            .map(|table| table.check(source.db_name()));
        let tables = tables.collect::<anyhow::Result<Vec<_>>>()?;
        let (first, _) = tables.first().context("there is no [[table]]")?;
        let name = file.name.unwrap_or_else(|| first.database.clone());
        ensure!(!name.contains('{'), "`name` cannot contain '{{'");
        let settle = file.settle.as_deref().map_or(Ok(DEFAULT_SETTLE), duration);
        Ok(Self {
            settle: settle.map_err(|why| anyhow!("`settle`: {why}"))?,
            source,
            name,
            tables,
        })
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
        let has_work = !self.keys.is_empty() || !self.guards.is_empty();
        ensure!(has_work, "table {name} has neither `keys` nor `guards`");
        for guard in self.guards.iter().filter(|guard| guard.shard_by.is_some()) {
            Shards::new(&guard.filter)?;
        }
        Ok((name, self))
    }
}
