//! A filter as a chain of layers. An item is in the filter if it is in any of them.

use siphasher::sip128::SipHasher13;
use smallvec::SmallVec;

use super::cuckoo::Cuckoo;
use super::digest::Digest;
use super::growth::{allowance, next_capacity};
use super::layer::{Layer, LayerSize, MAX_COUNT};
use super::{Added, Memory, NoRoom, Plan};
use crate::model::codec::{Corrupt, Reader, Writer, require};

/// Capacity at least doubles, so memory runs out long before this.
const MAX_LAYERS: usize = 48;

/// A batch is worked on this many items at a time.
const GROUP: usize = 128;

type Group = SmallVec<[Digest; GROUP]>;

#[derive(Clone, Copy)]
struct Fill {
    size: LayerSize,
    items: u64,
}

pub struct Chain<L> {
    pub plan: Plan,
    hasher: SipHasher13,
    /// Oldest first, and never empty.
    pub layers: Vec<L>,
    /// One for each layer.
    fills: Vec<Fill>,
}

impl<L: Layer> Chain<L> {
    const LAYER_OVERHEAD: u64 = (size_of::<L>() + size_of::<Fill>()) as u64;

    pub fn new(plan: Plan, hash_key: [u8; 16], memory: &mut impl Memory) -> Result<Self, NoRoom> {
        let mut chain = Self::without_layers(plan, hash_key);
        chain.grow(memory)?;
        Ok(chain)
    }

    fn without_layers(plan: Plan, hash_key: [u8; 16]) -> Self {
        Self {
            plan,
            hasher: SipHasher13::new_with_key(&hash_key),
            layers: Vec::new(),
            fills: Vec::new(),
        }
    }

    #[cold]
    fn grow(&mut self, memory: &mut impl Memory) -> Result<(), NoRoom> {
        let capacity = next_capacity(self.plan, self.capacity());
        let error = allowance(self.plan, self.layers.len());
        let size = L::size_for(capacity, error, &self.layers);
        if !self.accepts(size) {
            return Err(NoRoom);
        }
        let more = Self::LAYER_OVERHEAD + L::empty_bytes(size);
        if !memory.admit(more, self.bytes() + more) {
            return Err(NoRoom);
        }
        self.push(L::empty(size, &self.layers)?, Fill { size, items: 0 });
        Ok(())
    }

    fn accepts(&self, size: LayerSize) -> bool {
        self.layers.len() < MAX_LAYERS
            && size.capacity.max(size.cells) <= MAX_COUNT
            && L::accepts(size, &self.layers)
    }

    fn push(&mut self, layer: L, fill: Fill) {
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        self.fills.reserve_exact(1);
        self.fills.push(fill);
    }

    /// Hashes the next items of a batch and starts to fetch their places. False at its end.
    ///
    /// The fetches have a loop of their own: only close together do their TLB misses overlap.
    #[inline]
    fn next_group<'a, M: Memory>(
        &self,
        items: &mut impl Iterator<Item = &'a [u8]>,
        group: &mut Group,
    ) -> bool {
        group.clear();
        group.extend(items.take(GROUP).map(|item| Digest::of(item, &self.hasher)));
        for layer in self.layers.iter().rev() {
            group.iter().for_each(|&digest| layer.prefetch::<M>(digest));
        }
        !group.is_empty()
    }

    pub fn add<'a, M: Memory>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        memory: &mut M,
    ) -> Added {
        let (mut added, mut group) = (Added::default(), Group::new());
        while !added.refused && self.next_group::<M>(&mut items, &mut group) {
            added.refused = self.add_group(&group, &mut added, memory).is_err();
        }
        added.changed = added.new > 0 || (L::COUNTS_REPEATS && added.taken > 0);
        added
    }

    fn add_group(
        &mut self,
        group: &[Digest],
        added: &mut Added,
        memory: &mut impl Memory,
    ) -> Result<(), NoRoom> {
        for &digest in group {
            if let Some(layer) = self.newest_holder(digest) {
                self.repeat(layer, digest, memory)?;
            } else {
                self.insert(digest, memory)?;
                added.new += 1;
            }
            added.taken += 1;
        }
        Ok(())
    }

    #[inline]
    fn repeat(
        &mut self,
        layer: usize,
        digest: Digest,
        memory: &mut impl Memory,
    ) -> Result<(), NoRoom> {
        if !L::COUNTS_REPEATS {
            return Ok(());
        }
        let bytes = self.bytes();
        self.layers[layer].repeat(digest, |more| memory.admit(more, bytes + more))
    }

    /// Older layers are tried too, so that the room deletes leave is used before growing.
    #[inline(always)]
    fn insert(&mut self, digest: Digest, memory: &mut impl Memory) -> Result<(), NoRoom> {
        loop {
            for (layer, fill) in self.layers.iter_mut().zip(&mut self.fills).rev() {
                if fill.items < fill.size.capacity && layer.insert(digest) {
                    fill.items += 1;
                    return Ok(());
                }
            }
            self.grow(memory)?;
        }
    }

    #[inline(always)]
    fn newest_holder(&self, digest: Digest) -> Option<usize> {
        for (index, layer) in self.layers.iter().enumerate().rev() {
            if layer.contains(digest) {
                return Some(index);
            }
        }
        None
    }

    /// Doesn't branch on the oldest layer's answer, so the caller runs on during its cache miss.
    pub fn contains(&self, item: &[u8]) -> bool {
        let digest = Digest::of(item, &self.hasher);
        let (oldest, newer) = (&self.layers[0], &self.layers[1..]);
        newer.iter().rev().any(|layer| layer.contains(digest)) || oldest.contains(digest)
    }

    pub fn contains_each<'a, M: Memory>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
        mut answer: impl FnMut(bool),
    ) {
        let mut group = Group::new();
        while self.next_group::<M>(&mut items, &mut group) {
            // Answering branches on the result, so it waits until the tests are done.
            let mut found = [false; GROUP];
            for layer in self.layers.iter().rev() {
                for (found, &digest) in found.iter_mut().zip(&group) {
                    *found = *found || layer.contains(digest);
                }
            }
            found[..group.len()].iter().for_each(|&found| answer(found));
        }
    }

    pub fn items(&self) -> u64 {
        self.fills.iter().map(|fill| fill.items).sum()
    }

    pub fn capacity(&self) -> u64 {
        self.fills.iter().map(|fill| fill.size.capacity).sum()
    }

    fn filled_layers(&self) -> impl Iterator<Item = (&L, &Fill)> {
        self.layers.iter().zip(&self.fills)
    }

    pub fn bytes(&self) -> u64 {
        let layers = self.filled_layers().map(|(layer, fill)| {
            Self::LAYER_OVERHEAD + L::empty_bytes(fill.size) + layer.repeat_bytes()
        });
        size_of::<Self>() as u64 + layers.sum::<u64>()
    }

    pub fn estimated_error(&self) -> f64 {
        self.filled_layers().fold(0.0, |error, (layer, fill)| {
            error + (1.0 - error) * layer.error(fill.items).min(1.0)
        })
    }

    pub fn encode(&self, out: &mut Writer) {
        out.raw(&self.hasher.key());
        out.varint(self.layers.len() as u64);
        for (layer, fill) in self.filled_layers() {
            fill.size.encode(out);
            out.varint(fill.items);
            layer.encode(out);
        }
    }

    pub fn decode(plan: Plan, input: &mut Reader) -> Result<Self, Corrupt> {
        let mut chain = Self::without_layers(plan, input.array()?);
        for _ in 0..input.varint(1..=MAX_LAYERS as u64)? {
            let size = LayerSize::decode(input)?;
            require(chain.accepts(size))?;
            let items = input.varint(0..=size.capacity)?;
            let layer = L::decode(size, &chain.layers, input)?;
            chain.push(layer, Fill { size, items });
        }
        Ok(chain)
    }

    pub fn tables(&self) -> impl Iterator<Item = &[u8]> {
        self.layers
            .iter()
            .flat_map(|layer| (0..layer.table_count()).map(|index| layer.table(index)))
    }

    pub fn write_table(
        &mut self,
        mut index: usize,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), Corrupt> {
        for layer in &mut self.layers {
            if index < layer.table_count() {
                return layer.edit_table(index, |table| {
                    let target = table
                        .get_mut(offset..)
                        .and_then(|rest| rest.get_mut(..bytes.len()));
                    target
                        .map(|target| target.copy_from_slice(bytes))
                        .ok_or(Corrupt)
                });
            }
            index -= layer.table_count();
        }
        Err(Corrupt)
    }
}

impl Chain<Cuckoo> {
    /// Deletes from the newest layer that matches. No other choice is safe: see [`Cuckoo`].
    pub fn remove<'a, M: Memory>(&mut self, mut items: impl Iterator<Item = &'a [u8]>) -> u64 {
        let (mut removed, mut group) = (0, Group::new());
        while self.next_group::<M>(&mut items, &mut group) {
            removed += group
                .iter()
                .filter(|&&digest| self.remove_one(digest))
                .count() as u64;
        }
        removed
    }

    fn remove_one(&mut self, digest: Digest) -> bool {
        let Some(layer) = self.newest_holder(digest) else {
            return false;
        };
        let freed_slot = self.layers[layer].remove(digest);
        let fill = &mut self.fills[layer];
        fill.items = fill.items.saturating_sub(freed_slot.into());
        true
    }
}
