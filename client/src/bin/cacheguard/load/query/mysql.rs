//! Runs the id query on MySQL or MariaDB, and lists the open transactions there.

use anyhow::Context;
use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Column, Conn, Value};

use super::{IdColumn, OpenTransactions, POLL, Role, RowSink, require_one_column, subquery};
use crate::collation::ignored_by_mysql;
use crate::exit::Exit;
use crate::mysql::{classify_error, connect, is_replicating, parse_url};

const BINARY_CHARSET: u16 = 63;

/// Whether it is ours, its id, its session and its query.
type ListedTransaction = (bool, String, Option<String>, Option<Vec<u8>>);

pub struct Mysql {
    connection: Conn,
    probes: u32,
}

impl Mysql {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let mut connection = connect(&parse_url(url)?).await?;
        let read_only = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY";
        connection
            .query_drop(read_only)
            .await
            .map_err(classify_error)?;
        Ok(Self {
            connection,
            probes: 0,
        })
    }

    pub async fn role(&mut self) -> anyhow::Result<Role> {
        let read_only = self.row("SELECT @@read_only NOT IN ('0', 'OFF')").await?;
        Ok(Role::new(
            read_only,
            is_replicating(&mut self.connection).await?,
        ))
    }

    /// Describes the query's column without running it.
    pub async fn id_column(&mut self, sql: &str) -> anyhow::Result<IdColumn> {
        let statement = self.connection.prep(sql).await.map_err(classify_error)?;
        require_one_column(statement.columns().len())?;
        // The statement's own metadata has the connection's collation, not the column's.
        let query = subquery(sql);
        let collation = format!("SELECT collation((SELECT * FROM {query} WHERE false))");
        Ok(IdColumn {
            ambiguous_type: ambiguous_type(&statement.columns()[0]),
            ignores: ignored_by_mysql(&self.row::<String>(&collation).await?),
        })
    }

    pub async fn row<T: FromRow + Send + 'static>(&mut self, sql: &str) -> anyhow::Result<T> {
        let row = self.connection.query_first(sql).await;
        row.map_err(classify_error)?
            .context("the database gave no row")
    }

    /// InnoDB caches `innodb_trx`. Retry until it shows our own query, which proves it is fresh.
    pub async fn open_transactions(&mut self) -> anyhow::Result<OpenTransactions> {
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

    async fn probe(&mut self) -> mysql_async::Result<Option<OpenTransactions>> {
        self.probes += 1;
        let mark = format!("SELECT 'probe {}' = '' OR", self.probes);
        let list = format!(
            "{mark} trx_mysql_thread_id = CONNECTION_ID(), trx_id, \
             nullif(trx_mysql_thread_id, 0), trx_query FROM information_schema.innodb_trx \
             WHERE trx_rows_modified > 0 OR trx_mysql_thread_id = CONNECTION_ID()"
        );
        let connection = &mut self.connection;
        let begin = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
        connection.query_drop(begin).await?;
        let rows: Vec<ListedTransaction> = connection.query(list).await?;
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
