//! Runs the id query on MySQL or MariaDB, and lists the open transactions there.

use std::collections::HashSet;

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Value};

use super::{POLL, RowSink, Transaction, refuse_replica, require_id_column};
use crate::exit::Exit;
use crate::mysql::{classify_error, connect, parse_url};

const BINARY_CHARSET: u16 = 63;

pub struct Mysql {
    connection: Conn,
    probes: u32,
}

impl Mysql {
    pub async fn prepare(url: &str, sql: &str, verbatim: bool) -> anyhow::Result<Self> {
        let mut connection = connect(&parse_url(url)?).await?;
        let replica = connection.query_first("SELECT @@read_only NOT IN ('0', 'OFF')");
        refuse_replica(replica.await.map_err(classify_error)? == Some(true))?;
        let read_only = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY";
        connection
            .query_drop(read_only)
            .await
            .map_err(classify_error)?;
        let statement = connection.prep(sql).await.map_err(classify_error)?;
        let kinds: Vec<_> = statement.columns().iter().map(ambiguous_type).collect();
        require_id_column(&kinds, verbatim)?;
        Ok(Self {
            connection,
            probes: 0,
        })
    }

    /// InnoDB caches `innodb_trx`. Retry until it shows our own query, which proves it is fresh.
    pub async fn open_transactions(&mut self) -> anyhow::Result<HashSet<Transaction>> {
        const ATTEMPTS: u32 = 100;
        for _ in 0..ATTEMPTS {
            if let Some(open) = self.probe().await.map_err(classify_error)? {
                return Ok(open);
            }
            tokio::time::sleep(POLL.mul_f64(1.0 + rand::random::<f64>())).await;
        }
        Err(Exit::Unavailable.because(
            "information_schema.innodb_trx is read so often that the database never refreshes it",
        ))
    }

    async fn probe(&mut self) -> mysql_async::Result<Option<HashSet<Transaction>>> {
        self.probes += 1;
        let mark = format!("SELECT 'probe {}' = '' OR", self.probes);
        let list = format!(
            "{mark} trx_mysql_thread_id = CONNECTION_ID(), trx_mysql_thread_id, trx_started, \
             trx_query FROM information_schema.innodb_trx \
             WHERE NOT trx_is_read_only OR trx_mysql_thread_id = CONNECTION_ID()"
        );
        let connection = &mut self.connection;
        let begin = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
        connection.query_drop(begin).await?;
        let rows: Vec<(bool, String, String, Option<Vec<u8>>)> = connection.query(list).await?;
        connection.query_drop("COMMIT").await?;
        let (own, others): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.0);
        let mut queries = own.iter().filter_map(|row| row.3.as_ref());
        let fresh = queries.any(|query| query.starts_with(mark.as_bytes()));
        Ok(fresh.then(|| others.into_iter().map(|row| (row.1, row.2)).collect()))
    }

    pub async fn scan(&mut self, sql: &str, rows: &mut RowSink<'_>) -> anyhow::Result<()> {
        let mut result = self
            .connection
            .query_iter(sql)
            .await
            .map_err(classify_error)?;
        while let Some(row) = result.next().await.map_err(classify_error)? {
            // The text protocol knows only text and NULL.
            match row.as_ref(0) {
                Some(Value::Bytes(id)) => rows.push(Some(id)).await?,
                _ => rows.push(None).await?,
            }
        }
        Ok(())
    }
}

fn ambiguous_type(column: &Column) -> Option<String> {
    use ColumnType::*;
    let kind = match column.column_type() {
        _ if column.flags().contains(ColumnFlags::ZEROFILL_FLAG) => "zero-filled",
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => "a floating-point number",
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIME => "a time",
        MYSQL_TYPE_DATE => return None,
        kind if kind.is_numeric_type() => return None,
        _ if column.character_set() == BINARY_CHARSET => "binary",
        _ => return None,
    };
    Some(kind.into())
}
