//! Turns binlog events into changes. An event that can't be read exactly causes a resync, and is
//! never skipped.

use std::borrow::Cow;
use std::collections::HashMap;

use mysql_async::binlog::events::{Event, QueryEvent};

use super::binlog::{ResumePoint, kind};
use super::changes::{Changes, ResyncScope};
use super::rows::{self, Action, RowsKind, TableMap};
use super::schema::{Cascade, Schema, Table};
use super::sql::{Ddl, Statement, same_name};

const IGNORABLE_FLAG: u16 = 0x80;
/// Where MariaDB's GTID event has its flags, and the one for a transaction that ends in XA PREPARE.
const GTID_FLAGS_AT: usize = 12;
const PREPARED_XA_FLAG: u8 = 0x40;

/// Accumulates the changes of the events that it is given.
#[derive(Default)]
pub struct Translator {
    pub changes: Changes,
    /// A parent table's definition changed, so the schema must be read again.
    pub saw_ddl: bool,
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
    pub fn read(&mut self, event: &Event, resume_point: &Option<ResumePoint>, schema: &Schema) {
        let (header, data) = (event.header(), event.data());
        let event_type = header.event_type_raw();
        let understood = match event_type {
            kind::QUERY | kind::COMPRESSED_QUERY => self.read_query(event, resume_point, schema),
            kind::TABLE_MAP => TableMap::parse(data).map(|map| _ = self.maps.insert(map.id, map)),
            kind::XA_PREPARE => data.first().map(|&one_phase| self.prepare(one_phase != 0)),
            kind::FORMAT | kind::ROTATE | kind::HEARTBEAT | kind::COMMIT => Some(()),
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
            _ => RowsKind::of(event_type).and_then(|rows| self.read_rows(rows, data, schema)),
        };
        if understood.is_none() {
            self.all_need_resync(
                schema,
                &format!("an event of type {event_type} names no rows"),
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

    fn read_rows(&mut self, rows: RowsKind, event: &[u8], schema: &Schema) -> Option<()> {
        let map = self.maps.get(&rows::table_id(event)?)?;
        let rows = RowsEvent { rows, event, map };
        let kept = self.open_xa.iter_mut().map(|xa| &mut xa.changes);
        for changes in kept.chain([&mut self.changes]) {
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
    ) -> Option<()> {
        let query: QueryEvent = event.read_event().ok()?;
        let sql = match (event.header().event_type_raw(), query.query_raw()) {
            (kind::QUERY, b"BEGIN") => return Some(()),
            (kind::QUERY, sql) => sql.into(),
            (_, packed) => Cow::Owned(rows::inflate(packed)?),
        };
        match Statement::read(&String::from_utf8_lossy(&sql), &query.schema()) {
            Statement::Harmless => {}
            Statement::Xa(verb, id) => self.read_xa(&verb, id, resume_point),
            Statement::Ddl(ddl) => self.read_ddl(&ddl, schema),
            Statement::DropDatabase(name) => {
                let tables = schema.tables.iter().enumerate();
                for (at, _) in tables.filter(|(_, table)| same_name(&table.name.database, &name)) {
                    self.changes
                        .needs_resync(at, ResyncScope::Keys, "its database was dropped");
                }
            }
            // Through a view, a trigger or a function it may have reached any table.
            Statement::Write => {
                self.all_need_resync(schema, "a session logged SQL in place of rows")
            }
        }
        Some(())
    }

    fn read_xa(&mut self, verb: &str, id: String, resume_point: &Option<ResumePoint>) {
        match (verb, &mut self.open_xa) {
            ("START", _) => self.begin(true, resume_point),
            ("END", Some(xa)) => xa.id = id,
            ("COMMIT" | "ROLLBACK", _) => {
                for xa in self.prepared.extract_if(.., |xa| xa.id == id) {
                    self.changes.merge(xa.changes);
                }
            }
            _ => {}
        }
    }

    fn read_ddl(&mut self, ddl: &Ddl, schema: &Schema) {
        for (at, table) in schema.tables.iter().enumerate() {
            let mut parents = table.cascades.iter().map(|cascade| &cascade.parent);
            self.saw_ddl |= parents.any(|parent| ddl.tables.contains(parent));
            if ddl.tables.contains(&table.name) {
                let may_add = ddl.may_add(&table.guarded_columns);
                let scope = if may_add {
                    ResyncScope::KeysAndGuards
                } else {
                    ResyncScope::Keys
                };
                self.changes
                    .needs_resync(at, scope, format!("{} TABLE was run", ddl.verb()));
            }
        }
    }

    fn all_need_resync(&mut self, schema: &Schema, reason: &str) {
        let kept = self.open_xa.iter_mut().map(|xa| &mut xa.changes);
        for changes in kept.chain([&mut self.changes]) {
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
            readable &= changes.add_row(table, layout, [old, new]).is_ok();
        })?;
        readable.then_some(())
    }

    fn cascade(&self, cascade: &Cascade) -> Option<ResyncScope> {
        match self.rows.action {
            Action::Delete if cascade.on_delete => Some(ResyncScope::Keys),
            Action::Update if self.changes_any(&cascade.on_update) != Some(false) => {
                Some(cascade.update_scope)
            }
            _ => None,
        }
    }

    fn changes_any(&self, columns: &[usize]) -> Option<bool> {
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
