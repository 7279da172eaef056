//! What the three layouts have in common.

use bytemuck::Zeroable;

use super::digest::Digest;
use super::{Memory, NoRoom};
use crate::model::codec::{Corrupt, Reader, Writer};

/// Above any machine's memory, and low enough that no arithmetic on a size overflows.
pub const MAX_COUNT: u64 = 1 << 46;

/// A layer's dimensions. They are stored, so better sizing never makes old data unreadable.
#[derive(Debug, Clone, Copy)]
pub struct LayerSize {
    /// The items it takes before its error would pass its allowance.
    pub capacity: u64,
    /// Its blocks, bytes or buckets.
    pub cells: u64,
    /// The bits written for an item: probes, or the width of a fingerprint.
    pub bits: u32,
}

impl LayerSize {
    pub fn encode(self, out: &mut Writer) {
        out.varint(self.capacity);
        out.varint(self.cells);
        out.varint(self.bits.into());
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            capacity: input.varint(1..=MAX_COUNT)?,
            cells: input.varint(1..=MAX_COUNT)?,
            bits: input.varint(1..=64)? as u32,
        })
    }
}

/// A table of fixed size. `older` is always the layers before this one, oldest first.
pub trait Layer: Sized {
    /// Whether adding an item that is present is recorded, so that it can be deleted as often.
    const COUNTS_REPEATS: bool = false;

    /// The smallest size whose false-positive rate is at most `error` when it is full.
    fn size_for(capacity: u64, error: f64, older: &[Self]) -> LayerSize;

    /// Whether every method is safe on a layer of this size.
    fn accepts(size: LayerSize, older: &[Self]) -> bool;

    fn empty_bytes(size: LayerSize) -> u64;

    fn empty(size: LayerSize, older: &[Self]) -> Result<Self, NoRoom>;

    /// The false-positive rate with this many items.
    fn error(&self, items: u64) -> f64;

    fn prefetch<M: Memory>(&self, digest: Digest);

    fn contains(&self, digest: Digest) -> bool;

    /// Stores an item that is not present. False, with nothing changed, if it finds no place.
    fn insert(&mut self, digest: Digest) -> bool;

    /// Records another add of an item that is present. `admit` is asked for any bytes that takes.
    fn repeat(&mut self, _: Digest, _admit: impl FnOnce(u64) -> bool) -> Result<(), NoRoom> {
        Ok(())
    }

    fn repeat_bytes(&self) -> u64 {
        0
    }

    /// Writes what, besides `LayerSize`, is needed to allocate the tables.
    fn encode(&self, _: &mut Writer) {}

    fn decode(size: LayerSize, older: &[Self], _: &mut Reader) -> Result<Self, Corrupt> {
        Self::empty(size, older).map_err(|NoRoom| Corrupt)
    }

    fn table_count(&self) -> usize;

    fn table(&self, index: usize) -> &[u8];

    fn edit_table<R>(&mut self, index: usize, edit: impl FnOnce(&mut [u8]) -> R) -> R;
}

/// Zeroed memory whose pages are not touched until they are used.
pub fn zeroed<T: Zeroable>(len: u64) -> Result<Vec<T>, NoRoom> {
    let len = usize::try_from(len).map_err(|_| NoRoom)?;
    bytemuck::try_zeroed_vec(len).map_err(|()| NoRoom)
}

/// How many distinct items a Bloom layer may have met by the time it has counted `capacity`.
/// Those that were false positives went uncounted, yet the formulas for the error include them.
pub fn with_uncounted(capacity: u64, error: f64) -> f64 {
    capacity as f64 / (1.0 - error)
}
