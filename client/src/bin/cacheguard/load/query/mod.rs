//! Reads ids from a database query.
//!
//! A transaction may add its row to the guard before the rebuild begins, and commit after the scan
//! begins. Its row would be missing from the new generation, so the scan first waits for the
//! transactions that have written something to end.

mod mysql;
mod postgres;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use tokio::sync::mpsc::Sender;

use super::Counts;
use super::chunk::Chunk;
use crate::collation::Spelling;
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
    role: Role,
    column: IdColumn,
    spelling: Spelling,
}

enum Database {
    Mysql(Mysql),
    Postgres(Postgres),
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Primary,
    /// It replicates from another server, but may take the application's writes too.
    WritableReplica,
    ReadOnly,
}

struct IdColumn {
    /// Its type, if drivers write that in different ways.
    ambiguous_type: Option<String>,
    /// What the database ignores when it compares two ids.
    ignores: Option<&'static str>,
}

/// The session of each transaction that has written, by the transaction's id. Only the id lasts: a
/// prepared transaction leaves its session.
type OpenTransactions = HashMap<String, Option<String>>;

impl Query {
    /// Connects, and refuses a read-only replica or a query that doesn't give one column of ids.
    pub async fn prepare(
        url: &str,
        sql: &str,
        max_wait: Duration,
        verbatim: bool,
    ) -> anyhow::Result<Self> {
        let mut database = match url.split_once("://").unwrap_or_default().0 {
            "mysql" | "mariadb" => Database::Mysql(Mysql::connect(url).await?),
            "postgres" | "postgresql" => Database::Postgres(Postgres::connect(url).await?),
            _ => return Err(Exit::Usage.because("--from takes a mysql:// or postgres:// URL")),
        };
        let (role, column) = match &mut database {
            Database::Mysql(db) => (db.role().await?, db.id_column(sql).await?),
            Database::Postgres(db) => (db.role().await?, db.id_column(sql).await?),
        };
        if role == Role::ReadOnly {
            return Err(Exit::Usage.because(
                "the database is a read-only replica, which may lack new rows; use the primary",
            ));
        }
        if let (Some(kind), false) = (&column.ambiguous_type, verbatim) {
            return Err(Exit::Usage.because(format!(
                "the query's column is {kind}, which applications write in different ways; \
                 make it the text of your ids in SQL, or pass --verbatim"
            )));
        }
        Ok(Self {
            database,
            sql: sql.into(),
            max_wait,
            role,
            column,
            spelling: Spelling::Stored,
        })
    }

    /// Refuses a database that replicates from another, even if it is writable.
    pub fn require_primary(&self) -> anyhow::Result<()> {
        match self.role {
            Role::Primary => Ok(()),
            _ => Err(Exit::Usage.because(
                "the database is a replica, which may lack new rows; use the primary, \
                 or pass --is-primary if these rows are written here",
            )),
        }
    }

    /// Sets how ids are written. Without a spelling, refuses a column that matches loosely.
    pub fn spell(&mut self, spelling: Option<Spelling>) -> anyhow::Result<()> {
        if let (None, Some(ignored)) = (spelling, self.column.ignores) {
            return Err(Exit::Usage.because(format!(
                "the query's column ignores {ignored}, but a guard compares bytes, and would block \
                 other spellings of a real id; pass `--spelling stored` if the application looks \
                 ids up exactly as they are stored, or `--spelling lower` if it lowercases them"
            )));
        }
        self.spelling = spelling.unwrap_or(Spelling::Stored);
        Ok(())
    }

    /// Runs the query just to count its rows, for sizing a new guard.
    pub async fn count(&mut self) -> anyhow::Result<u64> {
        let count = format!("SELECT count(*) FROM {}", subquery(&self.sql));
        match &mut self.database {
            Database::Mysql(database) => database.row(&count).await,
            Database::Postgres(database) => database.count(&count).await,
        }
    }

    pub async fn read(mut self, first: Chunk, chunks: &Sender<Chunk>) -> anyhow::Result<Counts> {
        self.wait_for_transactions().await?;
        let mut rows = RowSink {
            chunks,
            chunk: first,
            counts: Counts::default(),
            spelling: self.spelling,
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
        while let Some((id, session)) = open.iter().next() {
            if started.elapsed() > self.max_wait {
                let which = match session {
                    Some(session) => format!("a transaction of database session {session}"),
                    None => format!("the prepared transaction {id}"),
                };
                let limit = humantime::format_duration(self.max_wait);
                bail!("{which} is still open after {limit}; end it, or raise --wait");
            }
            tokio::time::sleep(POLL).await;
            let mut still_open = self.database.open_transactions().await?;
            still_open.retain(|id, _| open.contains_key(id));
            open = still_open;
        }
        Ok(())
    }
}

impl Role {
    fn new(is_read_only: bool, is_replicating: bool) -> Self {
        match (is_read_only, is_replicating) {
            (true, _) => Self::ReadOnly,
            (false, true) => Self::WritableReplica,
            (false, false) => Self::Primary,
        }
    }
}

impl Database {
    async fn open_transactions(&mut self) -> anyhow::Result<OpenTransactions> {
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
    spelling: Spelling,
}

impl RowSink<'_> {
    async fn push(&mut self, id: Option<&[u8]>) -> anyhow::Result<()> {
        let Some(id) = id else {
            self.counts.rows_without_id += 1;
            return Ok(());
        };
        self.counts.ids += 1;
        self.chunk.push(&self.spelling.apply(id));
        match self.chunk.take_if_full() {
            Some(chunk) => send(self.chunks, chunk).await,
            None => Ok(()),
        }
    }
}

async fn send(chunks: &Sender<Chunk>, chunk: Chunk) -> anyhow::Result<()> {
    chunks.send(chunk).await.map_err(|_| anyhow!("stopped"))
}

/// The user's query as a table named `q`. The line break ends a trailing comment.
fn subquery(sql: &str) -> String {
    let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    format!("({sql}\n) q")
}

fn require_one_column(count: usize) -> anyhow::Result<()> {
    match count {
        1 => Ok(()),
        _ => Err(Exit::Usage.because(format!("the query must return one column, not {count}"))),
    }
}
