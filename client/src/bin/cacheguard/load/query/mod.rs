//! Reads ids from a database query.
//!
//! A transaction may add its row to the guard before the rebuild begins, and commit after the scan
//! begins. Its row would be missing from the new generation, so the scan first waits for the open
//! transactions to end.

mod mysql;
mod postgres;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tokio::sync::mpsc::Sender;

use super::Counts;
use super::chunk::Chunk;
use crate::exit::Exit;
use mysql::Mysql;
use postgres::Postgres;

/// InnoDB refreshes its list of transactions only once nobody has read it for 100 ms.
const POLL: Duration = Duration::from_millis(150);

/// A validated query, with its database connection.
pub struct Query {
    database: Database,
    sql: String,
    max_wait: Duration,
}

enum Database {
    Mysql(Mysql),
    Postgres(Postgres),
}

/// An open transaction: its session id, and a value that differs for that session's next one.
type Transaction = (String, String);

impl Query {
    /// Connects, and refuses a replica or a query that doesn't give one column of ids.
    pub async fn prepare(
        url: &str,
        sql: &str,
        max_wait: Duration,
        verbatim: bool,
    ) -> anyhow::Result<Self> {
        let database = match url.split_once("://").unwrap_or_default().0 {
            "mysql" | "mariadb" => Database::Mysql(Mysql::prepare(url, sql, verbatim).await?),
            "postgres" | "postgresql" => {
                Database::Postgres(Postgres::prepare(url, sql, verbatim).await?)
            }
            _ => return Err(Exit::Usage.because("--from takes a mysql:// or postgres:// URL")),
        };
        Ok(Self {
            database,
            sql: sql.into(),
            max_wait,
        })
    }

    pub async fn read(mut self, first: Chunk, chunks: &Sender<Chunk>) -> anyhow::Result<Counts> {
        self.wait_for_transactions().await?;
        let mut rows = RowSink {
            chunks,
            chunk: first,
            counts: Counts::default(),
        };
        match &mut self.database {
            Database::Mysql(database) => database.scan(&self.sql, &mut rows).await?,
            Database::Postgres(database) => database.scan(&self.sql, &mut rows).await?,
        }
        send(chunks, rows.chunk).await?;
        Ok(rows.counts)
    }

    async fn wait_for_transactions(&mut self) -> anyhow::Result<()> {
        let started = Instant::now();
        let mut open = self.database.open_transactions().await?;
        while let Some((session, _)) = open.iter().next() {
            if started.elapsed() > self.max_wait {
                return Err(Exit::Unavailable.because(format!(
                    "a transaction of database session {session} is still open after {:?}; \
                     end it, or raise --wait",
                    self.max_wait
                )));
            }
            tokio::time::sleep(POLL).await;
            open = &open & &self.database.open_transactions().await?;
        }
        Ok(())
    }
}

impl Database {
    async fn open_transactions(&mut self) -> anyhow::Result<HashSet<Transaction>> {
        match self {
            Self::Mysql(database) => database.open_transactions().await,
            Self::Postgres(database) => database.open_transactions().await,
        }
    }
}

/// Collects a query's rows into chunks.
struct RowSink<'a> {
    chunks: &'a Sender<Chunk>,
    chunk: Chunk,
    counts: Counts,
}

impl RowSink<'_> {
    async fn push(&mut self, id: Option<&[u8]>) -> anyhow::Result<()> {
        let Some(id) = id else {
            self.counts.rows_without_id += 1;
            return Ok(());
        };
        self.counts.ids += 1;
        self.chunk.push(id);
        match self.chunk.take_if_full() {
            Some(chunk) => send(self.chunks, chunk).await,
            None => Ok(()),
        }
    }
}

async fn send(chunks: &Sender<Chunk>, chunk: Chunk) -> anyhow::Result<()> {
    chunks.send(chunk).await.map_err(|_| anyhow!("stopped"))
}

/// Requires one column. `ambiguous` names each column's type if drivers format it differently.
fn require_id_column(ambiguous: &[Option<String>], verbatim: bool) -> anyhow::Result<()> {
    let fault = match ambiguous {
        [Some(kind)] if !verbatim => format!(
            "the query's column is {kind}, which applications write in different ways; \
             make it the text of your ids in SQL, or pass --verbatim"
        ),
        [_] => return Ok(()),
        _ => format!("the query must return one column, not {}", ambiguous.len()),
    };
    Err(Exit::Usage.because(fault))
}

fn refuse_replica(is_replica: bool) -> anyhow::Result<()> {
    let fault = "the database is a read-only replica, which may lack new rows; use the primary";
    match is_replica {
        true => Err(Exit::Usage.because(fault)),
        false => Ok(()),
    }
}
