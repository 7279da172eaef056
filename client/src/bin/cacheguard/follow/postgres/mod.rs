//! Follows PostgreSQL by logical replication, with its built-in `pgoutput` plugin.

mod catalog;
mod pgoutput;
mod schema;
mod slot;
mod wire;

use anyhow::Context;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::Log;
use super::config::Config;
use super::position::{LogIdentity, Position, ResumePoint};
use super::schema::{Schema, Table};
use super::source::Database;
use super::visibility::Snapshot;
use crate::postgres::{classify_error, connect, parse_url};

/// The first eight digits of a log file's name are its timeline.
const IDENTITY: &str = "\
    SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int \
    FROM pg_control_system()";

/// A flush that ends with a page may end within a record, which the sender can't read until the
/// rest is flushed, perhaps much later. If it is waiting for that, it has sent all there is.
const HEAD: &str = "\
    SELECT (CASE WHEN (flushed - '0/0') % current_setting('wal_block_size')::int = 0 \
      AND wait_event ILIKE 'WalSenderWaitForWal' THEN coalesce(sent_lsn, flushed) ELSE flushed END \
      - '0/0')::int8 \
    FROM pg_current_wal_flush_lsn() flushed, pg_replication_slots \
    LEFT JOIN pg_stat_replication ON pid = active_pid LEFT JOIN pg_stat_activity USING (pid) \
    WHERE slot_name = $1::name AND active";

const SNAPSHOT: &str = "\
    SELECT txid_snapshot_xmax(s), ARRAY(SELECT txid_snapshot_xip(s)) FROM txid_current_snapshot() s";

type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub struct Postgres {
    client: Client,
    config: tokio_postgres::Config,
    /// The name of the publication too.
    slot: String,
}

impl Postgres {
    async fn rows(&self, sql: &str, parameters: &Parameters<'_>) -> anyhow::Result<Vec<Row>> {
        (self.client.query_typed(sql, parameters).await).map_err(classify_error)
    }

    async fn row(&self, sql: &str, parameters: &Parameters<'_>) -> anyhow::Result<Row> {
        let row = self.rows(sql, parameters).await?.pop();
        row.context("the database gave no row")
    }

    async fn flushed(&self) -> anyhow::Result<u64> {
        let ask = "SELECT (pg_current_wal_flush_lsn() - '0/0')::int8";
        Ok(self.row(ask, &[]).await?.get::<_, i64>(0) as u64)
    }

    async fn log_identity(&self) -> anyhow::Result<LogIdentity> {
        let row = self.row(IDENTITY, &[]).await?;
        Ok(LogIdentity {
            server_id: row.get::<_, i64>(0) as u64,
            epoch: row.get::<_, i32>(1) as u32,
        })
    }
}

impl Database for Postgres {
    type Reader = slot::SlotReader;

    const LOGS_DDL: bool = false;

    async fn connect(config: &Config) -> anyhow::Result<Self> {
        let (slot, config) = (slot::name_for(&config.name), parse_url(&config.url)?);
        let client = connect(&config)
            .await
            .context("cannot connect to the database")?;
        Ok(Self {
            client,
            config,
            slot,
        })
    }

    async fn identify(&mut self) -> anyhow::Result<String> {
        let started = self.row("SELECT pg_postmaster_start_time()::text", &[]);
        Ok(started.await?.get(0))
    }

    async fn read_schema(
        &mut self,
        config: &Config,
        before: Option<&Schema>,
    ) -> anyhow::Result<Schema> {
        schema::read(self, config, before).await
    }

    async fn advise(&mut self, _: &Schema, log: Log) -> anyhow::Result<()> {
        let is_unlimited = "SELECT current_setting('max_slot_wal_keep_size') = '-1'";
        if self.row(is_unlimited, &[]).await?.get(0) {
            log.write(
                "while the follower is down its slot can fill the database's disk; to limit that: \
                 ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();",
            );
        }
        Ok(())
    }

    async fn check(&mut self, _: &Config) -> anyhow::Result<()> {
        let has_room = "SELECT count(*) < current_setting('max_replication_slots')::int \
            FROM pg_replication_slots";
        if self.slot_state().await?.is_none() && !self.row(has_room, &[]).await?.get::<_, bool>(0) {
            let fault = "the database has no free slot: raise max_replication_slots";
            return Err(crate::exit::Exit::Usage.because(fault));
        }
        Ok(())
    }

    async fn open_log(
        &mut self,
        config: &Config,
        from: Option<ResumePoint>,
        log: Log,
    ) -> anyhow::Result<Self::Reader> {
        self.open_slot(from, config.rewind, log).await
    }

    async fn head(&mut self) -> anyhow::Result<Position> {
        let row = self.rows(HEAD, &[(&self.slot, Type::TEXT)]).await?.pop();
        let row = row.context("the database has ended the replication connection")?;
        Ok(Position::lsn(row.get::<_, i64>(0) as u64))
    }

    async fn snapshot(&mut self) -> anyhow::Result<Snapshot> {
        let row = self.row(SNAPSHOT, &[]).await?;
        // The log has only the low 32 bits of an id.
        let running: Vec<i64> = row.get(1);
        Ok(Snapshot {
            through: None,
            first_unfinished: Some(row.get::<_, i64>(0) as u32),
            running: running.into_iter().map(|id| id as u32).collect(),
        })
    }

    async fn next_id(&mut self, _: &Table, sequence: &str) -> anyhow::Result<Option<i128>> {
        // The catalog gave the name, with any quotes that it needs.
        let row = self
            .row(&format!("SELECT last_value FROM {sequence}"), &[])
            .await?;
        Ok(Some(row.get::<_, i64>(0).into()))
    }

    async fn retire(&mut self, log: Log) -> anyhow::Result<()> {
        if self.slot_state().await?.is_some() {
            self.drop_slot().await?;
        }
        log.write(format!(
            "the slot is dropped; what is left to run is DROP PUBLICATION {};",
            self.slot
        ));
        Ok(())
    }
}
