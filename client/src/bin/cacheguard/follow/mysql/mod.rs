//! Follows the row binlog of MySQL or MariaDB.

mod binlog;
mod database;
mod rows;
mod schema;
mod sql;
mod translate;
mod value;

use anyhow::Context;
use mysql_async::prelude::Queryable;

use super::Log;
use super::changes::Changes;
use super::config::Config;
use super::position::{Position, ResumePoint};
use super::schema::{Schema, Table};
use super::source::{Database, Reader, not_ready, with_timeout};
use super::visibility::Snapshot;
use crate::mysql::{classify_error, connect, parse_url};
use binlog::Binlog;
pub use database::Mysql;
pub use schema::Cascade;
use translate::Translator;

pub struct BinlogReader {
    binlog: Binlog,
    translator: Translator,
}

impl Database for Mysql {
    type Reader = BinlogReader;

    const LOGS_DDL: bool = true;

    async fn connect(config: &Config) -> anyhow::Result<Self> {
        Self::new(connect(&parse_url(&config.url)?).await?).await
    }

    async fn identify(&mut self) -> anyhow::Result<String> {
        let settings = self.settings().await?;
        settings
            .replica_fault
            .map_or(Ok(settings.server), |fault| Err(not_ready(None, fault)))
    }

    async fn read_schema(
        &mut self,
        config: &Config,
        before: Option<&Schema>,
    ) -> anyhow::Result<Schema> {
        schema::read(self, config, before).await
    }

    async fn advise(&mut self, schema: &Schema, log: Log) -> anyhow::Result<()> {
        for table in &schema.tables {
            for cascade in &table.cascades {
                log.write(format!(
                    "changes cascade from {} to {}, unlogged: each will invalidate all its keys",
                    cascade.parent, table.name
                ));
            }
        }
        Ok(())
    }

    async fn check(&mut self, config: &Config) -> anyhow::Result<()> {
        Binlog::open(&config.url, self.head().await?, None).await?;
        if config.guards().any(|guard| guard.build) {
            let list = "SELECT count(*) FROM information_schema.innodb_trx";
            let listed = self
                .connection
                .query_drop(list)
                .await
                .map_err(classify_error);
            listed.context("building a guard takes the PROCESS privilege")?;
        }
        Ok(())
    }

    async fn open_log(
        &mut self,
        config: &Config,
        from: Option<ResumePoint>,
        _: Log,
    ) -> anyhow::Result<BinlogReader> {
        let open = async {
            match from {
                Some(from) => Binlog::open(&config.url, from.position, Some(from.identity)).await,
                None => Binlog::open(&config.url, self.schema_read_at.clone(), None).await,
            }
        };
        Ok(BinlogReader {
            binlog: with_timeout(open).await?,
            translator: Translator::default(),
        })
    }

    async fn head(&mut self) -> anyhow::Result<Position> {
        self.binlog_end(&[]).await
    }

    async fn snapshot(&mut self) -> anyhow::Result<Snapshot> {
        match self.is_mariadb {
            true => self.mariadb_snapshot().await,
            false => self.mysql_snapshot().await,
        }
    }

    async fn next_id(&mut self, table: &Table, _: &str) -> anyhow::Result<Option<i128>> {
        let ask = "SELECT auto_increment FROM information_schema.tables \
            WHERE table_schema = ? AND table_name = ?";
        let name = (&table.name.database, &table.name.table);
        let next: Option<Option<u64>> =
            (self.connection.exec_first(ask, name).await).map_err(classify_error)?;
        Ok(next.flatten().map(i128::from))
    }

    async fn retire(&mut self, _: Log) -> anyhow::Result<()> {
        Ok(())
    }
}

impl Reader for BinlogReader {
    async fn read(&mut self, schema: &Schema, changes: &mut Changes) -> anyhow::Result<()> {
        let event = self.binlog.next().await?;
        (self.translator).read(&event, &self.binlog.resume_point, schema, changes);
        Ok(())
    }

    fn end(&self) -> &Position {
        &self.binlog.end
    }

    fn transaction(&self) -> Option<u32> {
        self.binlog.transaction
    }

    fn resume_point(&self) -> Option<ResumePoint> {
        let xa = self.translator.oldest_prepared_xa();
        xa.or(self.binlog.resume_point.as_ref()).cloned()
    }
}
