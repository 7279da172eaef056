//! What the follower needs from a database. `mysql` and `postgres` implement it.

use std::time::Duration;

use super::Log;
use super::changes::Changes;
use super::config::Config;
use super::position::{Position, ResumePoint};
use super::schema::{Schema, Table};
use super::visibility::Snapshot;
use crate::exit::Exit;

/// This much silence is a dead connection.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// An ordinary SQL connection.
pub trait Database: Sized {
    type Reader: Reader;

    /// Whether changes of schema are in the log. If not, the schema is polled.
    const LOGS_DDL: bool;

    async fn connect(config: &Config) -> anyhow::Result<Self>;

    /// Text that differs from one server to the next. Fails on one whose log would miss changes.
    async fn identify(&mut self) -> anyhow::Result<String>;

    /// A table that has been dropped stays as it was in `before`, since it may come back.
    async fn read_schema(
        &mut self,
        config: &Config,
        before: Option<&Schema>,
    ) -> anyhow::Result<Schema>;

    /// Logs what the user should know about this setup.
    async fn advise(&mut self, schema: &Schema, log: Log) -> anyhow::Result<()>;

    /// Checks the privileges that `read_schema` doesn't, and changes nothing.
    async fn check(&mut self, config: &Config) -> anyhow::Result<()>;

    /// Opens the log at `from`, or else at its end. Fails with a `Gap` if `from` is gone.
    async fn open_log(
        &mut self,
        config: &Config,
        from: Option<ResumePoint>,
        log: Log,
    ) -> anyhow::Result<Self::Reader>;

    /// The position that a reader has reached once it has read all there is now.
    async fn head(&mut self) -> anyhow::Result<Position>;

    /// Which transactions a query would see now.
    async fn snapshot(&mut self) -> anyhow::Result<Snapshot>;

    /// The least id that the table's `counter` may still give to a new row.
    async fn next_id(&mut self, table: &Table, counter: &str) -> anyhow::Result<Option<i128>>;

    /// Frees what the database keeps for this follower.
    async fn retire(&mut self, log: Log) -> anyhow::Result<()>;
}

/// A replication connection.
pub trait Reader {
    /// Waits for one event, and adds what it calls for to `changes`. Cancellation safe.
    async fn read(&mut self, schema: &Schema, changes: &mut Changes) -> anyhow::Result<()>;

    /// How far it has read.
    fn end(&self) -> &Position;

    /// The id that a `Snapshot` has for the last event's transaction.
    fn transaction(&self) -> Option<u32>;

    /// Where another reader would have to start, to miss nothing that is still to come.
    fn resume_point(&self) -> Option<ResumePoint>;

    /// Notes that Redis has been sent a checkpoint at this position.
    fn checkpointed(&mut self, _: &Position) {}
}

pub async fn with_timeout<T>(answer: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let answer = tokio::time::timeout(TIMEOUT, answer).await;
    answer.unwrap_or_else(|_| Err(silence()))
}

pub fn silence() -> anyhow::Error {
    Exit::Unavailable.because("the database has fallen silent")
}

/// A fault that a failover or a migration can cause for a while. It is refused at the start, and
/// waited out once there has been a schema `before`.
pub fn not_ready(before: Option<&Schema>, fault: impl std::fmt::Display) -> anyhow::Error {
    before
        .map_or(Exit::Usage, |_| Exit::Unavailable)
        .because(fault)
}
