//! Queries the database's settings, binlog position and table definitions.

use anyhow::Context;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Row};

use super::sql::same_name;
use crate::exit::Exit;
use crate::follow::position::Position;
use crate::follow::schema::{TableName, no_such_column};
use crate::follow::visibility::Snapshot;
use crate::mysql::{classify_error, is_replicating};

const SYNTAX_ERROR: u16 = 1064;
const NO_SUCH_DATABASE_OR_TABLE: [u16; 2] = [1049, 1146];

pub struct Mysql {
    pub(super) connection: Conn,
    pub(super) is_mariadb: bool,
    /// Where a reader with no checkpoint starts, so that it sees every later change of schema.
    pub(super) schema_read_at: Position,
}

pub struct Settings {
    /// Differs from one server to the next.
    pub server: String,
    pub has_minimal_images: bool,
    /// Set on a replica whose binlog lacks what it replicates.
    pub replica_fault: Option<&'static str>,
}

pub struct Column {
    pub name: String,
    pub index: usize,
    /// As declared, such as `bigint(20) unsigned`.
    pub kind: String,
    pub charset: String,
    pub collation: String,
    pub octets: usize,
    pub is_virtual: bool,
    pub is_primary: bool,
    pub is_auto_increment: bool,
}

pub struct Definition {
    pub sql: String,
    pub columns: Vec<Column>,
}

impl Mysql {
    pub(super) async fn new(mut connection: Conn) -> anyhow::Result<Self> {
        let is_mariadb = connection
            .query_first("SELECT version() LIKE '%MariaDB%'")
            .await;
        let is_mariadb = is_mariadb.map_err(classify_error)? == Some(true);
        if !is_mariadb {
            // Else the next auto-increment value may be a day old.
            let fresh = "/*!80003 SET information_schema_stats_expiry = 0 */";
            connection.query_drop(fresh).await.map_err(classify_error)?;
        }
        Ok(Self {
            connection,
            is_mariadb,
            schema_read_at: Position::default(),
        })
    }

    /// Refuses a server whose binlog would not show every changed row.
    pub(super) async fn settings(&mut self) -> anyhow::Result<Settings> {
        let connection = &mut self.connection;
        let names = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', \
            'binlog_row_image', 'read_only', 'log_slave_updates', 'log_replica_updates', \
            'server_id', 'hostname', 'port')";
        let settings: Vec<(String, String)> =
            connection.query(names).await.map_err(classify_error)?;
        let is = |name: &str, value: &str| settings.iter().any(|(n, v)| n == name && v == value);
        let relays = is("log_slave_updates", "ON") || is("log_replica_updates", "ON");
        let fault = if !is("log_bin", "ON") {
            "the database keeps no binlog: start it with --log-bin --binlog-format=ROW"
        } else if is("binlog_format", "MIXED") || is("binlog_format", "STATEMENT") {
            "the binlog doesn't name the rows that change: set binlog_format to ROW"
        } else {
            let misses_rows =
                !relays && (!is("read_only", "OFF") || is_replicating(connection).await?);
            let identifies = |(name, _): &&(String, _)| {
                ["server_id", "hostname", "port"].contains(&name.as_str())
            };
            return Ok(Settings {
                server: format!(
                    "{:?}",
                    settings.iter().filter(identifies).collect::<Vec<_>>()
                ),
                has_minimal_images: is("binlog_row_image", "MINIMAL"),
                replica_fault: misses_rows.then_some(
                    "the database is a replica that doesn't log what it replicates: \
                     follow the primary, or turn log_slave_updates on",
                ),
            });
        };
        Err(Exit::Usage.because(fault))
    }

    /// The end of the binlog. Refuses one that leaves out the database of one of `tables`.
    pub(super) async fn binlog_end(&mut self, tables: &[&TableName]) -> anyhow::Result<Position> {
        let connection = &mut self.connection;
        let status = match connection.query_first("SHOW MASTER STATUS").await {
            Err(Error::Server(error)) if error.code == SYNTAX_ERROR => {
                connection.query_first("SHOW BINARY LOG STATUS").await
            }
            status => status,
        };
        let status: Row = status
            .map_err(classify_error)?
            .context("the binlog is off")?;
        let text = |at| {
            status
                .get::<Option<String>, _>(at)
                .flatten()
                .unwrap_or_default()
        };
        for TableName { database, .. } in tables {
            let lists = |at| text(at).split(',').any(|name| same_name(name, database));
            if !lists(2) && (lists(3) || !text(2).is_empty()) {
                let fault = format!("binlog_do_db or binlog_ignore_db leaves out {database}");
                return Err(Exit::Usage.because(fault));
            }
        }
        Ok(Position {
            file: text(0),
            offset: text(1).parse()?,
        })
    }

    /// MariaDB keeps the position that goes with a consistent snapshot.
    pub(super) async fn mariadb_snapshot(&mut self) -> anyhow::Result<Snapshot> {
        let status = self
            .connection
            .query("SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'")
            .await;
        let status: Vec<(String, String)> = status.map_err(classify_error)?;
        let [(_, file), (_, offset)] = &status[..] else {
            anyhow::bail!("the database shows no Binlog_snapshot_position");
        };
        let through = Some(Position {
            file: file.clone(),
            offset: offset.parse()?,
        });
        Ok(Snapshot {
            through,
            ..Snapshot::default()
        })
    }

    /// On MySQL a transaction owns its GTID from before it is logged until it is visible. With
    /// GTIDs off nothing shows that, and all that is logged counts as visible.
    pub(super) async fn mysql_snapshot(&mut self) -> anyhow::Result<Snapshot> {
        let through = Some(self.binlog_end(&[]).await?);
        let owned = self
            .connection
            .query_first("SELECT @@global.gtid_owned")
            .await;
        let owned: String = owned.map_err(classify_error)?.unwrap_or_default();
        // As in `uuid:7#12:8#13`, where the numbers after `#` are threads.
        let number = |part: &str| Some(part.split_once('#')?.0.parse::<u64>().ok()? as u32);
        let running = owned.split(':').filter_map(number).collect();
        Ok(Snapshot {
            through,
            first_unfinished: None,
            running,
        })
    }

    /// `None` if there is no such table.
    pub(super) async fn define(&mut self, name: &TableName) -> anyhow::Result<Option<Definition>> {
        // `information_schema` silently hides foreign keys and columns from a user who lacks a
        // privilege, whereas `SHOW CREATE TABLE` fails.
        let show = format!("SHOW CREATE TABLE {}", name.quoted());
        let shown: Option<Row> = match self.connection.query_first(show).await {
            Err(Error::Server(error)) if NO_SUCH_DATABASE_OR_TABLE.contains(&error.code) => None,
            shown => shown.map_err(classify_error)?,
        };
        let Some(sql) = shown.and_then(|row| row.get::<Vec<u8>, _>(1)) else {
            return Ok(None);
        };
        let list = "SELECT column_name, ordinal_position - 1, column_type, \
            coalesce(character_set_name, ''), coalesce(collation_name, 'binary'), \
            coalesce(character_octet_length, 0), extra LIKE '%auto_increment%', \
            extra LIKE '%VIRTUAL%', column_key = 'PRI' \
            FROM information_schema.columns WHERE table_schema = ? AND table_name = ? \
            ORDER BY ordinal_position";
        let column = |(
            name,
            index,
            kind,
            charset,
            collation,
            octets,
            is_auto_increment,
            is_virtual,
            is_primary,
        )| Column {
            name,
            index,
            kind,
            charset,
            collation,
            octets,
            is_auto_increment,
            is_virtual,
            is_primary,
        };
        let columns = self
            .connection
            .exec_map(list, (&name.database, &name.table), column);
        let columns = columns.await.map_err(classify_error)?;
        let sql = String::from_utf8_lossy(&sql).into();
        Ok((!columns.is_empty()).then_some(Definition { sql, columns }))
    }
}

impl Column {
    pub fn find<'a>(columns: &'a [Self], name: &str) -> anyhow::Result<&'a Self> {
        let column = columns.iter().find(|column| same_name(&column.name, name));
        column.ok_or_else(|| no_such_column(name, columns.iter().map(|c| c.name.as_str())))
    }
}
