//! Turns binlog events into changes. An event that can't be read exactly causes a resync, and is
//! never skipped.

use std::borrow::Cow;
use std::collections::HashMap;

use mysql_async::binlog::events::{Event, QueryEvent};

use super::binlog::kind;
use super::rows::{self, Action, RowsKind, TableMap};
use super::schema::Cascade;
use super::sql::{Ddl, Statement, same_name};
use super::value::BinlogRow;
use crate::follow::changes::{Changes, ResyncScope};
use crate::follow::position::ResumePoint;
use crate::follow::schema::{Schema, Table};

const IGNORABLE_FLAG: u16 = 0x80;
/// Where MariaDB's GTID event has its flags, and the one for a transaction that ends in XA PREPARE.
const GTID_FLAGS_AT: usize = 12;
const PREPARED_XA_FLAG: u8 = 0x40;

/// What must be remembered from one event to the next.
#[derive(Default)]
pub struct Translator {
    /// The last event was a compressed transaction, so its contents must come next.
    expects_contents: bool,
    maps: HashMap<u64, TableMap>,
    /// An XA transaction is logged when it is prepared, but readers see it only once it commits.
    /// So its changes are kept, and applied again then.
    open_xa: Option<Xa>,
    prepared: Vec<Xa>,
}

#[derive(Default)]
struct Xa {
    id: String,
    start: Option<ResumePoint>,
    changes: Changes,
}

impl Translator {
    /// Translates one event. `resume_point` is the start of its transaction.
    pub fn read(
        &mut self,
        event: &Event,
        resume_point: &Option<ResumePoint>,
        schema: &Schema,
        changes: &mut Changes,
    ) {
        let (header, data) = (event.header(), event.data());
        let event_type = header.event_type_raw();
        // The driver drops what it can't decompress, and goes on with the next transaction.
        let is_between = kind::GTIDS.contains(&event_type)
            || matches!(event_type, kind::ROTATE | kind::HEARTBEAT | kind::FORMAT);
        if std::mem::replace(&mut self.expects_contents, event_type == kind::PAYLOAD) && is_between
        {
            self.all_need_resync(schema, "a compressed transaction is damaged", changes);
        }
        let understood = match event_type {
            kind::QUERY | kind::COMPRESSED_QUERY => {
                self.read_query(event, resume_point, schema, changes)
            }
            kind::TABLE_MAP => TableMap::parse(data).map(|map| _ = self.maps.insert(map.id, map)),
            kind::XA_PREPARE => data.first().map(|&one_phase| self.prepare(one_phase != 0)),
            kind::FORMAT | kind::ROTATE | kind::HEARTBEAT | kind::COMMIT | kind::PAYLOAD => {
                Some(())
            }
            _ if kind::GTIDS.contains(&event_type) => {
                let flags = data
                    .get(GTID_FLAGS_AT)
                    .filter(|_| event_type == kind::MARIADB_GTID);
                self.begin(
                    flags.is_some_and(|flags| flags & PREPARED_XA_FLAG != 0),
                    resume_point,
                );
                Some(())
            }
            _ if kind::BOOKKEEPING.contains(&event_type) => Some(()),
            _ if header.flags_raw() & IGNORABLE_FLAG != 0 => Some(()),
            _ => RowsKind::of(event_type)
                .and_then(|rows| self.read_rows(rows, data, schema, changes)),
        };
        if understood.is_none() {
            self.all_need_resync(
                schema,
                &format!("an event of type {event_type} names no rows"),
                changes,
            );
        }
    }

    /// The start of the oldest prepared XA transaction. The checkpoint must not pass it.
    pub fn oldest_prepared_xa(&self) -> Option<&ResumePoint> {
        self.prepared.first()?.start.as_ref()
    }

    fn begin(&mut self, is_xa: bool, resume_point: &Option<ResumePoint>) {
        self.maps.clear();
        self.open_xa = is_xa.then(|| Xa {
            start: resume_point.clone(),
            ..Xa::default()
        });
    }

    fn prepare(&mut self, one_phase: bool) {
        let xa = self.open_xa.take();
        self.prepared
            .extend(xa.filter(|xa| !one_phase && !xa.changes.is_empty()));
    }

    fn read_rows(
        &mut self,
        rows: RowsKind,
        event: &[u8],
        schema: &Schema,
        changes: &mut Changes,
    ) -> Option<()> {
        let map = self.maps.get(&rows::table_id(event)?)?;
        let rows = RowsEvent { rows, event, map };
        let kept = self.open_xa.iter_mut().map(|xa| &mut xa.changes);
        for changes in kept.chain([changes]) {
            for (at, table) in schema.tables.iter().enumerate() {
                rows.affect(at, table, changes);
            }
        }
        Some(())
    }

    fn read_query(
        &mut self,
        event: &Event,
        resume_point: &Option<ResumePoint>,
        schema: &Schema,
        changes: &mut Changes,
    ) -> Option<()> {
        let query: QueryEvent = event.read_event().ok()?;
        let sql = match (event.header().event_type_raw(), query.query_raw()) {
            (kind::QUERY, b"BEGIN") => return Some(()),
            (kind::QUERY, sql) => sql.into(),
            (_, packed) => Cow::Owned(rows::inflate(packed)?),
        };
        match Statement::read(&String::from_utf8_lossy(&sql), &query.schema()) {
            Statement::Harmless => {}
            Statement::Xa(verb, id) => self.read_xa(&verb, id, resume_point, changes),
            Statement::Ddl(ddl) => Self::read_ddl(&ddl, schema, changes),
            Statement::DropDatabase(name) => {
                let tables = schema.tables.iter().enumerate();
                for (at, _) in tables.filter(|(_, table)| same_name(&table.name.database, &name)) {
                    changes.needs_resync(at, ResyncScope::Keys, "its database was dropped");
                }
            }
            // Through a view, a trigger or a function it may have reached any table.
            Statement::Write => {
                self.all_need_resync(schema, "a session logged SQL in place of rows", changes)
            }
        }
        Some(())
    }

    fn read_xa(
        &mut self,
        verb: &str,
        id: String,
        resume_point: &Option<ResumePoint>,
        changes: &mut Changes,
    ) {
        match (verb, &mut self.open_xa) {
            ("START", _) => self.begin(true, resume_point),
            ("END", Some(xa)) => xa.id = id,
            ("COMMIT" | "ROLLBACK", _) => {
                for xa in self.prepared.extract_if(.., |xa| xa.id == id) {
                    changes.merge(xa.changes);
                }
            }
            _ => {}
        }
    }

    fn read_ddl(ddl: &Ddl, schema: &Schema, changes: &mut Changes) {
        for (at, table) in schema.tables.iter().enumerate() {
            let mut parents = table.cascades.iter().map(|cascade| &cascade.parent);
            let is_named = ddl.tables.contains(&table.name);
            changes.schema_changed |= is_named || parents.any(|parent| ddl.tables.contains(parent));
            if is_named && !ddl.keeps_rows() {
                let may_add = ddl.may_add(&table.guarded_columns());
                let scope = if may_add {
                    ResyncScope::KeysAndGuards
                } else {
                    ResyncScope::Keys
                };
                changes.needs_resync(at, scope, format!("{} TABLE was run", ddl.verb()));
            }
        }
    }

    fn all_need_resync(&mut self, schema: &Schema, reason: &str, changes: &mut Changes) {
        let kept = self.open_xa.iter_mut().map(|xa| &mut xa.changes);
        for changes in kept.chain([changes]) {
            (0..schema.tables.len())
                .for_each(|at| changes.needs_resync(at, ResyncScope::KeysAndGuards, reason));
        }
    }
}

struct RowsEvent<'a> {
    rows: RowsKind,
    event: &'a [u8],
    map: &'a TableMap,
}

impl RowsEvent<'_> {
    fn affect(&self, at: usize, table: &Table, changes: &mut Changes) {
        let name = &self.map.name;
        if table.name == *name && self.add_to(changes, table).is_none() {
            let reason = "a row event lacks a column of its keys, or predates a change of schema";
            changes.needs_resync(at, ResyncScope::KeysAndGuards, reason);
        }
        for cascade in table
            .cascades
            .iter()
            .filter(|cascade| cascade.parent == *name)
        {
            if let Some(scope) = self.cascade(cascade) {
                changes.needs_resync(
                    at,
                    scope,
                    format!("a change to {name} may have cascaded to it"),
                );
            }
        }
    }

    fn add_to(&self, changes: &mut Changes, table: &Table) -> Option<()> {
        let layout = self.map.layout.as_ref()?;
        let mut readable = true;
        self.rows.for_each(self.event, layout, |old, new| {
            let [old, new] = [old, new].map(|image| image.map(|image| BinlogRow(image, layout)));
            readable &= changes.add_row(table, [old.as_ref(), new.as_ref()]).is_ok();
        })?;
        readable.then_some(())
    }

    fn cascade(&self, cascade: &Cascade) -> Option<ResyncScope> {
        match self.rows.action {
            Action::Delete if cascade.on_delete => Some(ResyncScope::Keys),
            Action::Update if self.changes_any(cascade.on_update.as_deref()) != Some(false) => {
                Some(cascade.update_scope)
            }
            _ => None,
        }
    }

    fn changes_any(&self, columns: Option<&[usize]>) -> Option<bool> {
        let columns = columns?;
        let mut changed = false;
        self.rows
            .for_each(self.event, self.map.layout.as_ref()?, |old, new| {
                let differs =
                    |&at: &usize| old.map(|row| row.value(at)) != new.map(|row| row.value(at));
                changed |= columns.iter().any(differs);
            })?;
        Some(changed)
    }
}

#[cfg(test)]
mod tests {
    use mysql_async::binlog::BinlogVersion;
    use mysql_async::binlog::events::FormatDescriptionEvent;

    use super::*;
    use crate::follow::schema::TableName;

    /// Whether events of these types, with empty bodies, call for a resync.
    fn need_resync(kinds: &[u8]) -> bool {
        const HEADER_BYTES: u8 = 19;
        let wanted = toml::from_str("name = 'users'").unwrap();
        let name = TableName::new("shop", "users");
        let table = Table::bind(&name, name.quoted(), &wanted, |_, _| unreachable!()).unwrap();
        let schema = Schema {
            tables: vec![table],
            read_at: Default::default(),
        };
        let (mut translator, mut changes) = (Translator::default(), Changes::default());
        for &kind in kinds {
            let mut header = [0; HEADER_BYTES as usize];
            (header[4], header[9]) = (kind, HEADER_BYTES);
            let format = FormatDescriptionEvent::new(BinlogVersion::Version4);
            let event = Event::read(&format, &header[..]).unwrap();
            translator.read(&event, &None, &schema, &mut changes);
        }
        !changes.resyncs.is_empty()
    }

    #[test]
    fn a_compressed_transaction_whose_contents_never_come_is_not_skipped() {
        assert!(!need_resync(&[
            kind::PAYLOAD,
            kind::COMMIT,
            kind::MYSQL_GTID
        ]));
        assert!(need_resync(&[kind::PAYLOAD, kind::MYSQL_GTID]));
        assert!(need_resync(&[kind::PAYLOAD, kind::HEARTBEAT]));
    }
}
