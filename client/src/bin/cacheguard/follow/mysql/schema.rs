//! Resolves the configuration against MySQL's table definitions.

use anyhow::{Context, ensure};

use super::database::{Column, Definition, Mysql};
use super::sql::{ForeignKey, same_name};
use crate::exit::Exit;
use crate::follow::changes::ResyncScope;
use crate::follow::config::{self, Config};
use crate::follow::schema::{Schema, Table, TableName};
use crate::follow::source::not_ready;

/// A table whose changes reach a followed one through foreign keys, which InnoDB doesn't log.
#[derive(Clone, PartialEq)]
pub struct Cascade {
    pub parent: TableName,
    pub on_delete: bool,
    /// The parent's columns whose update cascades. `None` if they can't be told from the others.
    pub on_update: Option<Vec<usize>>,
    pub update_scope: ResyncScope,
}

pub async fn read(
    database: &mut Mysql,
    config: &Config,
    before: Option<&Schema>,
) -> anyhow::Result<Schema> {
    let settings = database.settings().await?;
    if let Some(fault) = settings.replica_fault {
        return Err(not_ready(before, fault));
    }
    let names: Vec<_> = config.tables.iter().map(|(name, _)| name).collect();
    let read_at = database.binlog_end(&names).await?;
    let mut tables = Vec::new();
    for (at, (name, wanted)) in config.tables.iter().enumerate() {
        let context = || format!("table {name}");
        let Some(definition) = database.define(name).await.with_context(context)? else {
            tables.push(Schema::last_known(before, at, name)?);
            continue;
        };
        let table = bind(name, wanted, &definition, settings.has_minimal_images);
        let mut table =
            table.map_err(|why| Exit::Usage.because(format!("table {name}: {why:#}")))?;
        if !wanted.ignore_cascades {
            let known = before.map_or(&[][..], |before| &before.tables[at].cascades);
            let cascades = find_cascades(database, &table, &definition, known).await;
            table.cascades = cascades.with_context(context)?;
        }
        tables.push(table);
    }
    database.schema_read_at = read_at.clone();
    Ok(Schema { tables, read_at })
}

fn bind(
    name: &TableName,
    wanted: &config::Table,
    Definition { sql, columns }: &Definition,
    has_minimal_images: bool,
) -> anyhow::Result<Table> {
    ensure!(
        sql.starts_with("CREATE TABLE"),
        "it is a view; follow the tables under it"
    );
    ensure!(
        !(columns.iter()).any(|column| column.kind.contains("mariadb-5.3")),
        "its time columns are in an old format that the binlog doesn't describe; \
         ALTER TABLE ... FORCE converts them"
    );
    Table::bind(name, name.quoted(), wanted, |name, style| {
        let column = Column::find(columns, name)?;
        ensure!(
            !has_minimal_images || column.is_primary,
            "binlog_row_image is MINIMAL, which logs only the primary key: set it to FULL"
        );
        column.field(style)
    })
}

/// Finds every ancestor table whose changes cascade to this one.
async fn find_cascades(
    database: &mut Mysql,
    table: &Table,
    definition: &Definition,
    known: &[Cascade],
) -> anyhow::Result<Vec<Cascade>> {
    let mut keys = ForeignKey::cascading(&definition.sql, &table.name.database);
    let guarded = table.guarded_columns();
    let is_guarded = |name: &String| guarded.iter().any(|column| same_name(column, name));
    let moves_items = |key: &ForeignKey| key.on_update && key.columns.iter().any(is_guarded);
    let update_scope = match keys.iter().any(moves_items) {
        true => ResyncScope::KeysAndGuards,
        false => ResyncScope::Keys,
    };
    let (mut cascades, mut lacks_parent) = (Vec::<Cascade>::new(), false);
    while let Some(key) = keys.pop() {
        let parent = database.define(&key.parent).await?;
        let columns = parent.as_ref().map_or(&[][..], |parent| &parent.columns);
        let updated = key.parent_columns.iter().filter(|_| key.on_update);
        let updated = updated.map(|name| Some(Column::find(columns, name).ok()?.index));
        let on_update = updated.collect();
        match parent {
            // Online schema tools drop a parent for a moment, with `foreign_key_checks` off.
            None => lacks_parent = true,
            Some(_) if cascades.iter().any(|seen| seen.parent == key.parent) => {}
            Some(parent) => keys.extend(ForeignKey::cascading(&parent.sql, &key.parent.database)),
        }
        cascades.push(Cascade {
            parent: key.parent,
            on_delete: key.on_delete,
            on_update,
            update_scope,
        });
    }
    // A missing parent hides its own ancestors.
    for cascade in known.iter().filter(|_| lacks_parent) {
        if !cascades.contains(cascade) {
            cascades.push(cascade.clone());
        }
    }
    Ok(cascades)
}
