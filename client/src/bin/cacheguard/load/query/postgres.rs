//! Runs the id query on PostgreSQL, and lists the open transactions there.
//!
//! Behind a pooler such as PgBouncer, the application gets our session after each transaction. So
//! nothing may outlive one: no plain `SET`, and no named statement, which rules out the driver's
//! `prepare` and `query`.

use futures_util::TryStreamExt;
use tokio_postgres::{Client, Row, SimpleQueryMessage};

use super::{IdColumn, OpenTransactions, Role, RowSink, require_one_column, subquery};
use crate::collation::ignored_by_postgres;
use crate::postgres::{classify_error, connect, parse_url};

/// With `row_security` off, a query that a policy would filter fails instead of omitting rows.
const BEGIN: &str = "BEGIN READ ONLY; SET LOCAL row_security = off; SET LOCAL DateStyle = ISO";

/// A transaction gets an id at its first write, and holds a lock on it that any user may see. A
/// prepared one has no session, and autovacuum no user.
const OPEN_TRANSACTIONS: &str = "\
    SELECT transactionid::text, l.pid::text \
    FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid) \
    WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' \
    AND (a.pid IS NULL OR datname = current_database() AND usesysid IS NOT NULL)";

const ROLE: &str = "\
    SELECT pg_is_in_recovery(), EXISTS (SELECT FROM pg_subscription \
    JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database())";

/// Types that every driver writes the same way.
const PLAIN_TYPES: [&str; 9] = [
    "int2", "int4", "int8", "numeric", "text", "varchar", "citext", "uuid", "date",
];

pub struct Postgres(Client);

impl Postgres {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        connect(&parse_url(url)?).await.map(Self)
    }

    pub async fn role(&self) -> anyhow::Result<Role> {
        let row = self.row(ROLE).await?;
        Ok(Role::new(row.get(0), row.get(1)))
    }

    /// Describes the query's column without running it, from one row of NULLs in its shape.
    pub async fn id_column(&self, sql: &str) -> anyhow::Result<IdColumn> {
        let query = subquery(sql);
        let nulls = format!("(SELECT q.* FROM (SELECT) one LEFT JOIN {query} ON false) nulls");
        let columns = format!("SELECT count(*) FROM {nulls}, json_object_keys(to_json(nulls))");
        require_one_column(self.row(&columns).await?.get::<_, i64>(0) as usize)?;
        // `coalesce` turns a domain into its base type.
        let describe = format!(
            "SELECT typname::text, typtype = 'e', coalesce(collisdeterministic, true) \
             FROM {nulls} (id) JOIN pg_type t ON t.oid = pg_typeof(coalesce(id, NULL)) \
             LEFT JOIN pg_collation c ON c.oid = to_regcollation(pg_collation_for(id::text))"
        );
        let row = self.row(&describe).await?;
        let (kind, is_enum): (&str, bool) = (row.get(0), row.get(1));
        let is_plain = is_enum || PLAIN_TYPES.contains(&kind);
        Ok(IdColumn {
            ambiguous_type: (!is_plain).then(|| format!("of type {kind}")),
            ignores: ignored_by_postgres(kind, row.get(2)),
        })
    }

    pub async fn count(&self, sql: &str) -> anyhow::Result<u64> {
        Ok(self.row(sql).await?.get::<_, i64>(0).unsigned_abs())
    }

    pub async fn open_transactions(&self) -> anyhow::Result<OpenTransactions> {
        let rows = self.0.query_typed(OPEN_TRANSACTIONS, &[]).await;
        let rows = rows.map_err(classify_error)?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub async fn scan(&self, sql: &str, rows: &mut RowSink<'_>) -> anyhow::Result<()> {
        self.in_transaction(async {
            let messages = self.0.simple_query_raw(sql).await.map_err(classify_error)?;
            let mut messages = std::pin::pin!(messages);
            while let Some(message) = messages.try_next().await.map_err(classify_error)? {
                if let SimpleQueryMessage::Row(row) = message {
                    rows.push(row.try_get(0)?.map(str::as_bytes)).await?;
                }
            }
            Ok(())
        })
        .await
    }

    /// The one row of one statement.
    async fn row(&self, sql: &str) -> anyhow::Result<Row> {
        let row = self.0.query_typed_one(sql, &[]);
        self.in_transaction(async { row.await.map_err(classify_error) })
            .await
    }

    /// After an error the transaction ends with the connection.
    async fn in_transaction<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        self.0.batch_execute(BEGIN).await.map_err(classify_error)?;
        let output = work.await?;
        // Unlike a commit, this also undoes a `set_config` in the user's query.
        let ended = self.0.batch_execute("ROLLBACK").await;
        ended.map(|()| output).map_err(classify_error)
    }
}
