//! Growing membership filters that never deny an item they were given.
//!
//! A filter is a chain of layers of one layout. Every change is a pure function of the stored
//! state and the items, on any machine and however the items are batched, so a replica that
//! replays the commands ends with the same bytes.
//!
//! ```text
//! plan     byte layout; varint capacity; u64 error (the bits of an f64)
//! chain    16 bytes of hash key; varint count of layers; then for each, oldest first:
//!            varint capacity, cells, bits     its size, stored so that sizing may improve
//!            varint items
//!            cuckoo only: for each page of repeat counters, a varint count
//! tables   for each layer: its bits (compact: one table a part; cuckoo: then one a page)
//! ```

mod blocked;
mod buckets;
mod chain;
mod compact;
mod cuckoo;
mod digest;
mod growth;
mod layer;
mod repeats;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use super::codec::{Corrupt, Reader, Writer, require};
use blocked::Blocked;
use chain::Chain;
use compact::Compact;
use cuckoo::Cuckoo;
use layer::Layer;

pub const CAPACITY: RangeInclusive<u64> = 1..=100_000_000_000;
pub const ERROR: RangeInclusive<f64> = 1e-9..=0.5;

/// The discriminants are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Blocked = 0,
    Compact = 1,
    Cuckoo = 2,
}

/// What the user asked for, within [`CAPACITY`] and [`ERROR`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Plan {
    pub layout: Layout,
    /// The items that fit before the filter first grows.
    pub capacity: u64,
    /// The bound on the false-positive rate of all layers together.
    pub error: f64,
}

impl Plan {
    fn encode(self, out: &mut Writer) {
        out.byte(self.layout as u8);
        out.varint(self.capacity);
        out.u64(self.error.to_bits());
    }

    fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        let layout = input.one_of(&[Layout::Blocked, Layout::Compact, Layout::Cuckoo])?;
        let capacity = input.varint(CAPACITY)?;
        let error = f64::from_le_bytes(input.array()?);
        require(ERROR.contains(&error))?;
        Ok(Self {
            layout,
            capacity,
            error,
        })
    }
}

/// What a filter needs from the machine.
pub trait Memory {
    /// Asked before allocating `more_bytes`, after which the filter would take `total_bytes`.
    fn admit(&mut self, more_bytes: u64, total_bytes: u64) -> bool;

    /// A hint that `place` is about to be read.
    fn prefetch<T>(place: &T);
}

/// The filter may not, or cannot, have the memory it needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NoRoom;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Added {
    /// How many leading items were accepted.
    pub taken: u64,
    /// How many of those the filter did not seem to hold.
    pub new: u64,
    pub changed: bool,
    /// The item after the taken ones found no room, and left no trace.
    pub refused: bool,
}

pub struct Filter(Chains);

enum Chains {
    Blocked(Chain<Blocked>),
    Compact(Chain<Compact>),
    Cuckoo(Chain<Cuckoo>),
}

/// Picks the layout once a call, so that the loops over items are compiled for each layout.
macro_rules! with_chain {
    ($chains:expr, $chain:ident => $body:expr) => {
        match $chains {
            Chains::Blocked($chain) => $body,
            Chains::Compact($chain) => $body,
            Chains::Cuckoo($chain) => $body,
        }
    };
}

macro_rules! build_chain {
    ($layout:expr, $chain:expr) => {
        match $layout {
            Layout::Blocked => $chain.map(Chains::Blocked),
            Layout::Compact => $chain.map(Chains::Compact),
            Layout::Cuckoo => $chain.map(Chains::Cuckoo),
        }
    };
}

impl Filter {
    pub fn new(plan: Plan, hash_key: [u8; 16], memory: &mut impl Memory) -> Result<Self, NoRoom> {
        build_chain!(plan.layout, Chain::new(plan, hash_key, memory)).map(Self)
    }

    /// Adds items in order, and stops at the first that finds no room.
    pub fn add<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
        memory: &mut impl Memory,
    ) -> Added {
        with_chain!(&mut self.0, chain => chain.add(items, memory))
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        with_chain!(&self.0, chain => chain.contains(item))
    }

    /// Answers for each item in order. Faster than `contains`, as it overlaps the cache misses.
    pub fn contains_each<'a, M: Memory>(
        &self,
        items: impl Iterator<Item = &'a [u8]>,
        answer: impl FnMut(bool),
    ) {
        with_chain!(&self.0, chain => chain.contains_each::<M>(items, answer));
    }

    /// Undoes one add of each item and counts those it found. `None` if the layout can't delete.
    pub fn remove<'a, M: Memory>(&mut self, items: impl Iterator<Item = &'a [u8]>) -> Option<u64> {
        match &mut self.0 {
            Chains::Cuckoo(chain) => Some(chain.remove::<M>(items)),
            Chains::Blocked(_) | Chains::Compact(_) => None,
        }
    }

    pub fn plan(&self) -> Plan {
        with_chain!(&self.0, chain => chain.plan)
    }

    /// The items held that looked new: repeats and false positives are not counted.
    pub fn items(&self) -> u64 {
        with_chain!(&self.0, chain => chain.items())
    }

    /// The items that fit before the filter next grows.
    pub fn capacity(&self) -> u64 {
        with_chain!(&self.0, chain => chain.capacity())
    }

    pub fn bytes(&self) -> u64 {
        with_chain!(&self.0, chain => chain.bytes())
    }

    pub fn layers(&self) -> u64 {
        with_chain!(&self.0, chain => chain.layers.len() as u64)
    }

    /// The false-positive rate to expect at the present fill.
    pub fn estimated_error(&self) -> f64 {
        with_chain!(&self.0, chain => chain.estimated_error())
    }

    /// Writes everything but the contents of the [`tables`](Self::tables).
    pub fn encode(&self, out: &mut Writer) {
        self.plan().encode(out);
        with_chain!(&self.0, chain => chain.encode(out));
    }

    /// Gives a filter whose tables are zero until [`write_table`](Self::write_table) fills them.
    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        let plan = Plan::decode(input)?;
        build_chain!(plan.layout, Chain::decode(plan, input)).map(Self)
    }

    /// The bulk of the stored form, the same bytes on every machine. A table may be empty.
    pub fn tables(&self) -> impl Iterator<Item = &[u8]> {
        let tables: Box<dyn Iterator<Item = &[u8]>> =
            with_chain!(&self.0, chain => Box::new(chain.tables()));
        tables
    }

    /// As many as [`tables`](Self::tables) yields, without walking them.
    pub fn table_count(&self) -> usize {
        with_chain!(&self.0, chain => chain.layers.iter().map(Layer::table_count).sum())
    }

    pub fn write_table(
        &mut self,
        table: usize,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), Corrupt> {
        with_chain!(&mut self.0, chain => chain.write_table(table, offset, bytes))
    }
}
