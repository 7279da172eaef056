//! The invalidations, purges, guard items and resyncs that a batch of log events calls for.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::schema::{Entry, Guard, Table};
use super::template::{Row, Unreadable};

/// What must be resynced when a table has changed in ways that the log doesn't show.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ResyncScope {
    /// Rows changed or vanished.
    Keys,
    /// Rows may also have appeared.
    KeysAndGuards,
}

/// The tables that need a resync, by index in the configuration, each with the reason to log.
pub type Resyncs = BTreeMap<usize, (ResyncScope, String)>;

/// Work that has not been sent to Redis yet.
#[derive(Clone, Default)]
pub struct Changes {
    pub keys: HashSet<Vec<u8>>,
    pub tags: HashSet<Vec<u8>>,
    /// Items to add, by filter or shard.
    pub items: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    /// Which keys of `items` are shards.
    pub shards: HashSet<Vec<u8>>,
    pub resyncs: Resyncs,
    /// A definition has changed, though perhaps no row.
    pub schema_changed: bool,
    pub rows: u64,
}

impl Changes {
    /// Records the keys, tags and guard items of one changed row.
    pub fn add_row(
        &mut self,
        table: &Table,
        [old, new]: [Option<&impl Row>; 2],
    ) -> Result<(), Unreadable> {
        self.rows += 1;
        for guard in &table.guards {
            let entry = |image: Option<_>| image.map_or(Ok(None), |row| guard.entry(row));
            if let Some(added) = entry(new)?
                && entry(old).ok().flatten().as_ref() != Some(&added)
            {
                self.add_item(guard, added);
            }
        }
        for image in [old, new].into_iter().flatten() {
            for key in &table.keys {
                self.keys.extend(key.render(image)?);
            }
            for tag in &table.tags {
                self.tags.extend(tag.render(image)?);
            }
        }
        Ok(())
    }

    pub fn add_item(&mut self, guard: &Guard, [filter, item]: Entry) {
        if guard.shards.is_some() {
            self.shards.insert(filter.clone());
        }
        self.items.entry(filter).or_default().push(item);
    }

    /// Records that a table needs a resync. The wider scope wins.
    pub fn needs_resync(&mut self, table: usize, scope: ResyncScope, reason: impl ToString) {
        if self
            .resyncs
            .get(&table)
            .is_none_or(|(known, _)| *known < scope)
        {
            self.resyncs.insert(table, (scope, reason.to_string()));
        }
    }

    /// Whether the schema must be read again before any further event.
    pub fn needs_schema(&self) -> bool {
        self.schema_changed || !self.resyncs.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 && self.resyncs.is_empty()
    }

    pub fn merge(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.tags.extend(other.tags);
        self.shards.extend(other.shards);
        for (filter, items) in other.items {
            self.items.entry(filter).or_default().extend(items);
        }
        for (table, (scope, reason)) in other.resyncs {
            self.needs_resync(table, scope, reason);
        }
        self.rows += other.rows;
    }
}
