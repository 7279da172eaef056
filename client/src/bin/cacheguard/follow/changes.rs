//! The invalidations, guard items and resyncs that a batch of binlog events calls for.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::rows::{ColumnFormat, Image};
use super::schema::{Guard, Table};
use super::template::Unreadable;

/// What must be resynced when a table has changed in ways that the binlog doesn't show.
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
    /// Items to add, by filter or shard.
    pub items: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    /// Which keys of `items` are shards.
    pub shards: HashSet<Vec<u8>>,
    pub resyncs: Resyncs,
    pub rows: u64,
}

impl Changes {
    /// Records the keys and guard items of one changed row.
    pub fn add_row(
        &mut self,
        table: &Table,
        layout: &[ColumnFormat],
        [old, new]: [Option<&Image>; 2],
    ) -> Result<(), Unreadable> {
        self.rows += 1;
        for guard in &table.guards {
            let entry = |image: Option<_>| image.map_or(Ok(None), |row| entry(guard, row, layout));
            if let Some(added) = entry(new)?
                && entry(old).ok().flatten().as_ref() != Some(&added)
            {
                self.add_item(guard, added);
            }
        }
        for key in &table.keys {
            for image in [old, new].into_iter().flatten() {
                self.keys.extend(key.render(image, layout)?);
            }
        }
        Ok(())
    }

    fn add_item(&mut self, guard: &Guard, [filter, item]: [Vec<u8>; 2]) {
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

    pub fn is_empty(&self) -> bool {
        self.rows == 0 && self.resyncs.is_empty()
    }

    pub fn merge(&mut self, other: Self) {
        self.keys.extend(other.keys);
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

/// The filter and the item that stand for a row.
fn entry(
    guard: &Guard,
    row: &Image,
    layout: &[ColumnFormat],
) -> Result<Option<[Vec<u8>; 2]>, Unreadable> {
    let filter = match &guard.shards {
        Some((shards, key)) => key.render(row, layout)?.map(|key| shards.for_key(&key)),
        None => Some(guard.filter.clone().into()),
    };
    Ok(filter.zip(guard.item.render(row, layout)?).map(Into::into))
}
