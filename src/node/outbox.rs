//! What this node has yet to send to other nodes, when it next may.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::db_key::DbKey;
use super::node_record::NodeRecord;
use super::windows::Scope;
use crate::model::entry::Window;
use crate::model::recovery::Recovery;
use crate::model::slot::Slot;
use crate::model::time::Millis;

/// Windows are broadcast to the next whole second, so that a slot's is sent about once a second.
const ROUNDING_MS: Millis = 1_000;

#[derive(Default)]
pub struct Outbox {
    /// For replicas and the AOF, ahead of any other write.
    pub recoveries: Vec<Recovery>,
    /// What the running `RESTORE` has put its value through, for when it succeeds.
    pub restored: Option<(DbKey, Recovery)>,
    /// For a replica that has just synced, since an RDB has no windows: the next one to send.
    pub resend_from: Option<Scope>,
    /// Likewise the next shard of purges. Its entries were sealed, but a resharding may bring more.
    pub resend_purges_from: Option<u8>,
    /// For the other primaries of a cluster: the window of each slot, as far as they are to know.
    by_slot: BTreeMap<Slot, Window>,
    unsent: BTreeSet<Slot>,
}

impl Outbox {
    /// Notes a key's window. Returns whether the other nodes need to hear of it.
    pub fn add_slot_window(&mut self, slot: Slot, window: Window, now: Millis) -> bool {
        let rounded = Window {
            settle_until: window.settle_until.next_multiple_of(ROUNDING_MS),
            floor_until: window.floor_until.next_multiple_of(ROUNDING_MS),
            ..window
        };
        let known = self.by_slot.entry(slot).or_default();
        let merged = known.merge(rounded, now);
        mem::replace(known, merged) != merged && self.unsent.insert(slot)
    }

    pub fn has_slot_windows(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn take_slot_windows(&mut self) -> impl Iterator<Item = NodeRecord> {
        let slots = mem::take(&mut self.unsent).into_iter();
        slots.filter_map(|slot| {
            Some(NodeRecord::Window(
                Scope::Slot(slot),
                *self.by_slot.get(&slot)?,
            ))
        })
    }

    pub fn expire(&mut self, now: Millis) {
        self.by_slot.retain(|_, window| now < window.ends_at());
    }
}
