//! Resolves the configuration against PostgreSQL's catalog, and works out the SQL that an
//! administrator must still run. The follower runs none of it.

use anyhow::ensure;
use tokio_postgres::types::Type;

use super::Postgres;
use super::catalog::{Column, Relation};
use crate::exit::Exit;
use crate::follow::changes::ResyncScope;
use crate::follow::config::{self, Config};
use crate::follow::position::Position;
use crate::follow::schema::{Schema, Table, TableName, no_such_column};
use crate::follow::source::not_ready;

/// Amazon RDS grants a role in place of the attribute.
const SETUP: &str = "\
    SELECT quote_ident(current_user) AS role, pg_is_in_recovery() AS is_standby, \
      current_setting('server_version_num')::int AS version, \
      current_setting('wal_level') = 'logical' AS is_logical, \
      current_setting('synchronous_standby_names') ~ '\\*|\\mcacheguard\\M' AS is_awaited, \
      (SELECT bool_or(rolname = current_user AND (rolsuper OR rolreplication) \
        OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')) FROM pg_roles) AS may_replicate, \
      (SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot \
        FROM pg_publication WHERE pubname = $1::name) AS publishes_all";
const OLDEST_VERSION: i32 = 140_000;

/// The statements that are still needed, in a safe order.
#[derive(Default)]
struct Needed {
    statements: Vec<String>,
    /// These come last: publishing a table that has no replica identity makes its updates fail.
    unpublished: Vec<String>,
}

pub async fn read(
    database: &Postgres,
    config: &Config,
    before: Option<&Schema>,
) -> anyhow::Result<Schema> {
    let setup = database.row(SETUP, &[(&database.slot, Type::TEXT)]).await?;
    if setup.get::<_, i32>("version") < OLDEST_VERSION {
        return Err(Exit::Usage.because("the follower needs PostgreSQL 14 or later"));
    }
    if setup.get("is_standby") {
        return Err(not_ready(
            before,
            "the database is a standby: follow the primary",
        ));
    }
    if setup.get("is_awaited") {
        let fault = "synchronous_standby_names would match the follower, and commits would wait \
            for it: list the standbys by name";
        return Err(not_ready(before, fault));
    }
    let (role, mut needed): (&str, _) = (setup.get("role"), Needed::default());
    if !setup.get::<_, bool>("is_logical") {
        needed.add("ALTER SYSTEM SET wal_level = logical; -- then restart the server".into());
    }
    if !setup.get::<_, bool>("may_replicate") {
        needed.add(format!("ALTER ROLE {role} REPLICATION;"));
    }
    let read_at = Position::lsn(database.flushed().await?);
    let mut tables = Vec::new();
    for (at, (name, wanted)) in config.tables.iter().enumerate() {
        let relations = database.relations(name).await?;
        let columns = match relations.first() {
            Some(table) => database.columns(table.oid).await?,
            None => Vec::new(),
        };
        if columns.is_empty() {
            let versions = vec![("dropped".into(), ResyncScope::Keys)];
            tables.push(Table {
                versions,
                ..Schema::last_known(before, at, name)?
            });
            continue;
        }
        let table = bind(name, wanted, &relations, &columns);
        let table = table.map_err(|why| Exit::Usage.because(format!("table {name}: {why:#}")))?;
        needed.add_for_log(&table, &relations);
        needed.add_for_guards(&table, wanted, &relations[0], &columns, role);
        tables.push(table);
    }
    match needed
        .into_sql(&database.slot, setup.get("publishes_all"))
        .as_str()
    {
        "" => Ok(Schema { tables, read_at }),
        sql => Err(not_ready(
            before,
            format!("the database still needs this SQL:\n{sql}"),
        )),
    }
}

fn bind(
    name: &TableName,
    wanted: &config::Table,
    relations: &[Relation],
    columns: &[Column],
) -> anyhow::Result<Table> {
    for Relation {
        quoted,
        kind,
        is_logged,
        is_filtered,
        ..
    } in relations
    {
        ensure!(
            kind != "v" && kind != "m",
            "it is a view; follow the tables under it"
        );
        ensure!(
            kind == "r" || kind == "p",
            "{quoted} is not an ordinary table"
        );
        ensure!(is_logged, "{quoted} is unlogged");
        ensure!(
            !is_filtered,
            "the publication has a row filter or a column list for {quoted}"
        );
    }
    let mut table = Table::bind(name, relations[0].quoted.clone(), wanted, |name, style| {
        let known = columns.iter().map(|column| column.name.as_str());
        let column = columns.iter().find(|column| column.name == name);
        column
            .ok_or_else(|| no_such_column(name, known))?
            .field(style)
    })?;
    // The log has no DDL. Rows come and go unlogged with a partition, a swap or a publication.
    let parts: Vec<_> = relations.iter().map(|r| (r.oid, &r.publication)).collect();
    let shape: Vec<_> = columns.iter().map(|column| &column.version).collect();
    table.versions = vec![
        (format!("{parts:?}"), ResyncScope::KeysAndGuards),
        (format!("{shape:?}"), ResyncScope::Keys),
    ];
    table.oids = relations.iter().map(|relation| relation.oid).collect();
    Ok(table)
}

impl Needed {
    fn add(&mut self, statement: String) {
        if !self.statements.contains(&statement) {
            self.statements.push(statement);
        }
    }

    /// The log must have the table's changes, with the old value of each column in a template.
    fn add_for_log(&mut self, table: &Table, relations: &[Relation]) {
        let patterns = table.keys.iter().chain(&table.tags);
        let fields = patterns.flat_map(|pattern| pattern.fields());
        let mut used = table.guarded_columns();
        used.extend(fields.map(|field| field.name.clone()));
        let is_enough = |identity: &Vec<String>| {
            !identity.is_empty() && used.iter().all(|name| identity.contains(name))
        };
        // A partitioned table has no rows of its own.
        for relation in relations.iter().filter(|relation| relation.kind == "r") {
            if !relation.identity.as_ref().is_none_or(is_enough) {
                self.add(format!(
                    "ALTER TABLE {} REPLICA IDENTITY FULL;",
                    relation.quoted
                ));
            }
        }
        // Publishing a table covers all that is under it now.
        let count = relations[0]
            .publication
            .as_ref()
            .map_or(1, |_| relations.len());
        for Relation {
            quoted,
            publication,
            ..
        } in &relations[..count]
        {
            if publication.is_none() && !self.unpublished.contains(quoted) {
                self.unpublished.push(quoted.clone());
            }
        }
    }

    fn add_for_guards(
        &mut self,
        table: &Table,
        wanted: &config::Table,
        relation: &Relation,
        columns: &[Column],
        role: &str,
    ) {
        let is_scanned = |guard: &config::Guard| guard.build && guard.query.is_none();
        if !relation.is_readable && wanted.guards.iter().any(is_scanned) {
            self.add(format!("GRANT SELECT ON {} TO {role};", relation.quoted));
        }
        let fields = table.guards.iter().filter_map(|guard| guard.only_field());
        for counter in fields.filter_map(|field| field.counter.clone()) {
            let unreadable = Some((counter.clone(), false));
            if columns.iter().any(|column| column.sequence == unreadable) {
                self.add(format!("GRANT SELECT ON SEQUENCE {counter} TO {role};"));
            }
        }
    }

    /// `publishes_all` is `None` if there is no such publication.
    fn into_sql(mut self, publication: &str, publishes_all: Option<bool>) -> String {
        // Through the root, the TRUNCATE of a partition is not sent.
        if publishes_all == Some(false) {
            self.add(format!(
                "ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate', \
                 publish_via_partition_root = false);"
            ));
        }
        match (self.unpublished.join(", "), publishes_all) {
            (tables, _) if tables.is_empty() => {}
            (tables, None) => self.add(format!(
                "CREATE PUBLICATION {publication} FOR TABLE {tables};"
            )),
            (tables, _) => self.add(format!(
                "ALTER PUBLICATION {publication} ADD TABLE {tables};"
            )),
        }
        self.statements.join("\n")
    }
}
