//! Turns the messages of `pgoutput`, version 1, into changes. One that can't be read exactly
//! causes a resync, and is never skipped.

use std::collections::HashMap;

use bytes::Buf;

use crate::follow::changes::{Changes, ResyncScope};
use crate::follow::position::Position;
use crate::follow::schema::Schema;
use crate::follow::template::ShownRow;

/// What must be remembered from one message to the next.
pub struct Translator {
    /// Within a transaction, the start of its commit record.
    pub end: Position,
    /// The end of the last whole transaction, or later.
    pub resume_lsn: u64,
    /// The id of the one that is being read.
    pub transaction: Option<u32>,
    relations: HashMap<u32, Vec<Column>>,
}

struct Column {
    name: String,
    /// Whether it is part of the replica identity. Only these have their old values sent.
    is_identity: bool,
}

/// Each column is not sent (`None`), NULL (`Some(None)`) or text.
type Tuple<'a> = Vec<Option<Option<&'a [u8]>>>;

impl Translator {
    pub fn new(start: u64) -> Self {
        Self {
            end: Position::lsn(start),
            resume_lsn: start,
            transaction: None,
            relations: HashMap::new(),
        }
    }

    /// Notes that everything before `lsn` has been sent. This moves a quiet table's slot on.
    pub fn skip_to(&mut self, lsn: u64) {
        if self.transaction.is_none() {
            self.resume_lsn = self.resume_lsn.max(lsn);
            self.end.offset = self.resume_lsn;
        }
    }

    pub fn read(&mut self, message: &[u8], schema: &Schema, changes: &mut Changes) {
        if self.try_read(message, schema, changes).is_none() {
            for at in 0..schema.tables.len() {
                let reason = "a message of the log is unreadable";
                changes.needs_resync(at, ResyncScope::KeysAndGuards, reason);
            }
        }
    }

    fn try_read(&mut self, mut body: &[u8], schema: &Schema, changes: &mut Changes) -> Option<()> {
        match body.try_get_u8().ok()? {
            // The commit's position, its time, and the transaction's id.
            b'B' => {
                self.end.offset = body.try_get_u64().ok()?;
                self.transaction = Some(body.get(8..)?.try_get_u32().ok()?);
            }
            // Flags, the commit's position, and its end.
            b'C' => {
                self.transaction = None;
                self.skip_to(body.get(9..)?.try_get_u64().ok()?);
            }
            b'R' => {
                let oid = body.try_get_u32().ok()?;
                self.relations.insert(oid, columns(body)?);
            }
            kind @ (b'I' | b'U' | b'D') => self.read_row(kind, body, schema, changes)?,
            // A count, options, and the tables.
            b'T' => {
                for mut oid in body.get(5..)?.chunks_exact(4) {
                    for at in tables_of(oid.get_u32(), schema) {
                        changes.needs_resync(at, ResyncScope::Keys, "TRUNCATE was run");
                    }
                }
            }
            // A transaction's origin, and a type's name.
            b'O' | b'Y' => {}
            _ => return None,
        }
        Some(())
    }

    fn read_row(
        &self,
        kind: u8,
        mut body: &[u8],
        schema: &Schema,
        changes: &mut Changes,
    ) -> Option<()> {
        let oid = body.try_get_u32().ok()?;
        let columns = self.relations.get(&oid)?;
        let (mut old, mut new) = (None, None);
        while let Ok(part) = body.try_get_u8() {
            *(if part == b'N' { &mut new } else { &mut old }) = Some(tuple(&mut body)?);
        }
        // An update has an old tuple only if the identity changed, is stored out of line, or is full.
        if kind == b'U' && old.is_none() {
            old.clone_from(&new);
        }
        for (value, column) in old.iter_mut().flatten().zip(columns) {
            *value = value.filter(|_| column.is_identity);
        }
        // A value that is stored out of line is not sent again unless it changed.
        for (new, old) in new.iter_mut().flatten().zip(old.iter().flatten()) {
            *new = new.or(*old);
        }
        let [old, new] = [old, new].map(|tuple| {
            let values = columns.iter().zip(tuple?);
            let sent = values.filter_map(|(column, value)| Some((column.name.as_str(), value?)));
            Some(ShownRow(sent.collect()))
        });
        for at in tables_of(oid, schema) {
            if (changes.add_row(&schema.tables[at], [old.as_ref(), new.as_ref()])).is_err() {
                let reason = "a change lacks a column of its keys, or predates a change of schema";
                changes.needs_resync(at, ResyncScope::KeysAndGuards, reason);
            }
        }
        Some(())
    }
}

/// A partition that is not known yet has none. Its table is swept once the schema shows it.
fn tables_of(oid: u32, schema: &Schema) -> impl Iterator<Item = usize> {
    (0..schema.tables.len()).filter(move |&at| schema.tables[at].oids.contains(&oid))
}

/// The columns of a relation message, which follow its schema, its name and its kind of identity.
fn columns(mut body: &[u8]) -> Option<Vec<Column>> {
    let _ = (
        string(&mut body)?,
        string(&mut body)?,
        body.try_get_u8().ok()?,
    );
    let count = body.try_get_u16().ok()?;
    let column = |_| {
        let is_identity = body.try_get_u8().ok()? & 1 != 0;
        let name = string(&mut body)?;
        let _type_and_modifier = body.try_get_u64().ok()?;
        Some(Column { name, is_identity })
    };
    (0..count).map(column).collect()
}

fn tuple<'a>(body: &mut &'a [u8]) -> Option<Tuple<'a>> {
    let count = body.try_get_u16().ok()?;
    let value = |_| match body.try_get_u8().ok()? {
        b'u' => Some(None),
        b'n' => Some(Some(None)),
        b't' => {
            let length = body.try_get_u32().ok()? as usize;
            Some(Some(Some(body.split_off(..length)?)))
        }
        _ => None,
    };
    (0..count).map(value).collect()
}

fn string(body: &mut &[u8]) -> Option<String> {
    let length = memchr::memchr(0, body)?;
    Some(String::from_utf8_lossy(&body.split_off(..=length)?[..length]).into())
}
