//! Queries the database's settings, binlog position and table definitions.

use anyhow::Context;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Opts, Row};

use super::binlog::Position;
use super::sql::{TableName, same_name};
use crate::exit::Exit;
use crate::mysql::{classify_error, connect};

const SYNTAX_ERROR: u16 = 1064;
const NO_SUCH_DATABASE_OR_TABLE: [u16; 2] = [1049, 1146];

pub struct Database {
    connection: Conn,
    pub has_minimal_images: bool,
}

pub struct Column {
    pub name: String,
    pub index: usize,
    /// As declared, such as `bigint(20) unsigned`.
    pub kind: String,
    pub charset: String,
    pub octets: usize,
    pub is_virtual: bool,
    pub is_primary: bool,
}

pub struct Definition {
    pub sql: String,
    pub columns: Vec<Column>,
}

impl Database {
    /// Refuses a server whose binlog would not show every changed row.
    pub async fn open(source: &Opts) -> anyhow::Result<Self> {
        let mut connection = connect(source).await?;
        let names = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', \
            'binlog_row_image', 'read_only', 'log_slave_updates', 'log_replica_updates')";
        let settings: Vec<(String, String)> =
            connection.query(names).await.map_err(classify_error)?;
        let is = |name: &str, value: &str| settings.iter().any(|(n, v)| n == name && v == value);
        let relays = is("log_slave_updates", "ON") || is("log_replica_updates", "ON");
        let fault = if !is("log_bin", "ON") {
            "the database keeps no binlog: start it with --log-bin --binlog-format=ROW"
        } else if is("binlog_format", "MIXED") || is("binlog_format", "STATEMENT") {
            "the binlog doesn't name the rows that change: set binlog_format to ROW"
        } else if !is("read_only", "OFF") && !relays {
            "the database is a replica that doesn't log what it replicates: \
             follow the primary, or turn log_slave_updates on"
        } else {
            let has_minimal_images = is("binlog_row_image", "MINIMAL");
            return Ok(Self {
                connection,
                has_minimal_images,
            });
        };
        Err(Exit::Usage.because(fault))
    }

    /// The end of the binlog. Refuses one that leaves out the database of one of `tables`.
    pub async fn head(&mut self, tables: &[&TableName]) -> anyhow::Result<Position> {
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

    /// `None` if there is no such table.
    pub async fn define(&mut self, name: &TableName) -> anyhow::Result<Option<Definition>> {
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
            coalesce(character_set_name, ''), coalesce(character_octet_length, 0), \
            extra LIKE '%VIRTUAL%', column_key = 'PRI' \
            FROM information_schema.columns WHERE table_schema = ? AND table_name = ?";
        let column = |(name, index, kind, charset, octets, is_virtual, is_primary)| Column {
            name,
            index,
            kind,
            charset,
            octets,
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

    pub async fn close(self) {
        // Only spares the server a warning in its log.
        let _ = self.connection.disconnect().await;
    }
}

impl Column {
    pub fn find<'a>(columns: &'a [Self], name: &str) -> anyhow::Result<&'a Self> {
        let column = columns.iter().find(|column| same_name(&column.name, name));
        column.with_context(|| {
            let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
            format!("there is no column {name:?}, only {}", names.join(", "))
        })
    }
}
