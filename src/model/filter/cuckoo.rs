//! The cuckoo layout: an item is a fingerprint in one of two buckets.

use libm::{ceil, log2, round, sqrt};

use super::buckets::{Buckets, EMPTY, SLOTS};
use super::digest::{Digest, remix, scale};
use super::layer::{Layer, LayerSize};
use super::repeats::{Entry, MAX_WIDTH, Repeats};
use super::{Memory, NoRoom};
use crate::model::codec::{Corrupt, Reader, Writer};

/// Narrower fingerprints give a bucket too few partners for the table to fill.
const MIN_WIDTH: u32 = 8;
const MAX_LOAD: f64 = 0.95;

/// How many buckets the search for a free slot may visit.
const MAX_SEARCH: usize = 8192;

/// # Why deleting is safe
///
/// Call two items *alike* in a layer if they have the same fingerprint and the same two buckets
/// there. A layer can't tell them apart: it keeps one entry, and counts how often that was added.
///
/// Each layer refines the ones before it. Its bucket numbers and fingerprints are theirs with more
/// bits appended, and [`partner`](Self::partner) gives the same bucket whether those bits are
/// dropped before or after it. So items that are alike in one layer are alike in every older one.
///
/// Every add that hasn't been undone owns one count of an entry that matches its item. Deleting
/// `x` takes a count from the *newest* layer that matches, so the count `x` owns is in that layer
/// or an older one. If the count taken belongs to `y`, then `x` and `y` are alike in that layer,
/// hence also where `x`'s count is, and `y` becomes its owner. Every remaining add still owns a
/// matching count, so no remaining item is denied.
pub struct Cuckoo {
    buckets: Buckets,
    repeats: Repeats,
    /// The first layer's bucket count, which may be any number, and its fingerprint width.
    base_buckets: u64,
    base_width: u32,
    /// The bits this layer appends to the first layer's bucket numbers and fingerprints.
    extra_bucket_bits: u32,
    extra_width: u32,
}

/// A bucket that the search has reached, and the step whose slot holds the fingerprint that
/// could move to it.
#[derive(Clone, Copy)]
struct Step {
    bucket: u64,
    from: Option<(usize, usize)>,
}

impl Cuckoo {
    fn new(size: LayerSize, older: &[Self], repeats: Repeats) -> Result<Self, NoRoom> {
        let (base_buckets, base_width) = older.first().map_or((size.cells, size.bits), |first| {
            (first.base_buckets, first.base_width)
        });
        Ok(Self {
            buckets: Buckets::new(size.cells, size.bits)?,
            repeats,
            base_buckets,
            base_width,
            extra_bucket_bits: (size.cells / base_buckets).ilog2(),
            extra_width: size.bits - base_width,
        })
    }

    fn bucket_count(&self) -> u64 {
        self.base_buckets << self.extra_bucket_bits
    }

    fn width(&self) -> u32 {
        self.base_width + self.extra_width
    }

    /// How many fingerprints there are: the first layer's part of one is never zero.
    fn fingerprint_count(&self) -> u64 {
        ((1 << self.base_width) - 1) << self.extra_width
    }

    #[inline]
    fn locate(&self, digest: Digest) -> (u64, [u64; 2]) {
        let fingerprint =
            scale(digest.bits_hash, self.fingerprint_count()) + (1 << self.extra_width);
        let bucket = scale(digest.index_hash, self.bucket_count());
        (fingerprint, [bucket, self.partner(bucket, fingerprint)])
    }

    /// The other bucket for this fingerprint. The first layer's part of the number is reflected,
    /// which works for any table size, and the appended bits are flipped. Both undo themselves.
    #[inline]
    fn partner(&self, bucket: u64, fingerprint: u64) -> u64 {
        let bits = self.extra_bucket_bits;
        let offset = scale(remix(fingerprint >> self.extra_width), self.bucket_count());
        let (reflected, wrapped) = (offset >> bits).overflowing_sub(bucket >> bits);
        let base = reflected.wrapping_add(u64::from(wrapped) * self.base_buckets);
        (base << bits) | ((bucket ^ offset) & ((1 << bits) - 1))
    }

    fn entry(&self, digest: Digest) -> Entry {
        let (fingerprint, [first, second]) = self.locate(digest);
        Entry {
            bucket: first.min(second),
            fingerprint,
        }
    }

    /// Takes one count from the entry that matches, and tells whether that freed its slot.
    pub fn remove(&mut self, digest: Digest) -> bool {
        if self.repeats.lower(self.entry(digest)) {
            return false;
        }
        let (fingerprint, pair) = self.locate(digest);
        self.replace(pair, fingerprint, EMPTY)
    }

    fn replace(&mut self, pair: [u64; 2], old: u64, new: u64) -> bool {
        pair.into_iter().any(|bucket| {
            let slot = self.buckets.find(bucket, old);
            slot.map(|slot| self.buckets.set(bucket, slot, new))
                .is_some()
        })
    }

    /// Frees a slot in one of two full buckets by the fewest moves. The search is breadth-first:
    /// it needs no randomness, and it has changed nothing if it fails.
    fn make_room(&mut self, pair: [u64; 2]) -> bool {
        let mut steps = Vec::with_capacity(64);
        steps.extend(pair.map(|bucket| Step { bucket, from: None }));
        for index in 0..MAX_SEARCH / SLOTS {
            let full = steps[index].bucket;
            for slot in 0..SLOTS {
                let bucket = self.partner(full, self.buckets.get(full, slot));
                let step = Step {
                    bucket,
                    from: Some((index, slot)),
                };
                if let Some(free) = self.buckets.find(bucket, EMPTY) {
                    self.shift_along(&steps, step, free);
                    return true;
                }
                steps.push(step);
            }
        }
        false
    }

    /// A shortest path visits no bucket twice, so no move disturbs a later one.
    fn shift_along(&mut self, steps: &[Step], mut step: Step, mut free: usize) {
        while let Some((index, slot)) = step.from {
            let fingerprint = self.buckets.get(steps[index].bucket, slot);
            self.buckets.set(step.bucket, free, fingerprint);
            (step, free) = (steps[index], slot);
        }
        self.buckets.set(step.bucket, free, EMPTY);
    }
}

/// Small tables fill less evenly, and need this many slots more.
fn slack(slots: f64) -> f64 {
    2.0 * sqrt(slots) + 8.0
}

/// A lookup compares with the occupied slots of two buckets.
fn comparisons(items: u64, buckets: u64) -> f64 {
    2.0 * items as f64 / buckets as f64
}

impl Layer for Cuckoo {
    const COUNTS_REPEATS: bool = true;

    fn size_for(mut capacity: u64, error: f64, older: &[Self]) -> LayerSize {
        let slots = capacity as f64 / MAX_LOAD;
        let mut cells = ceil((slots + slack(slots)) / SLOTS as f64) as u64;
        let mut min_width = MIN_WIDTH;
        if let Some(last) = older.last() {
            let doublings = round(log2(cells as f64 / last.bucket_count() as f64)) as u32;
            cells = last.bucket_count() << doublings;
            let slots = cells as f64 * SLOTS as f64;
            capacity = (((slots - slack(slots)) * MAX_LOAD) as u64).max(1);
            min_width = last.width();
        }
        // The margin covers the fingerprints that are never used, one in 2^MIN_WIDTH at most.
        let width = ceil(log2(1.004 * comparisons(capacity, cells) / error)) as u32;
        LayerSize {
            capacity,
            cells,
            bits: width.max(min_width),
        }
    }

    fn accepts(size: LayerSize, older: &[Self]) -> bool {
        let refines = |last: &Self| {
            size.bits >= last.width()
                && size.cells.is_multiple_of(last.bucket_count())
                && (size.cells / last.bucket_count()).is_power_of_two()
        };
        (MIN_WIDTH..=MAX_WIDTH).contains(&size.bits)
            && size.capacity <= size.cells * SLOTS as u64
            && older.last().is_none_or(refines)
    }

    fn empty_bytes(size: LayerSize) -> u64 {
        Buckets::bytes_for(size.cells, size.bits) + Repeats::empty_bytes(size.cells)
    }

    fn empty(size: LayerSize, older: &[Self]) -> Result<Self, NoRoom> {
        Self::new(size, older, Repeats::new(size.cells)?)
    }

    fn error(&self, items: u64) -> f64 {
        comparisons(items, self.bucket_count()) / self.fingerprint_count() as f64
    }

    #[inline]
    fn prefetch<M: Memory>(&self, digest: Digest) {
        for bucket in self.locate(digest).1 {
            self.buckets.prefetch::<M>(bucket);
        }
    }

    #[inline]
    fn contains(&self, digest: Digest) -> bool {
        let (fingerprint, [first, second]) = self.locate(digest);
        self.buckets.holds(first, fingerprint) | self.buckets.holds(second, fingerprint)
    }

    fn insert(&mut self, digest: Digest) -> bool {
        let (fingerprint, pair) = self.locate(digest);
        self.replace(pair, EMPTY, fingerprint)
            || (self.make_room(pair) && self.replace(pair, EMPTY, fingerprint))
    }

    fn repeat(&mut self, digest: Digest, admit: impl FnOnce(u64) -> bool) -> Result<(), NoRoom> {
        self.repeats.raise(self.entry(digest), admit)
    }

    fn repeat_bytes(&self) -> u64 {
        self.repeats.added_bytes()
    }

    fn encode(&self, out: &mut Writer) {
        self.repeats.encode(out);
    }

    fn decode(size: LayerSize, older: &[Self], input: &mut Reader) -> Result<Self, Corrupt> {
        Self::new(size, older, Repeats::decode(size.cells, input)?).map_err(|NoRoom| Corrupt)
    }

    fn table_count(&self) -> usize {
        1 + self.repeats.page_count()
    }

    fn table(&self, index: usize) -> &[u8] {
        match index {
            0 => &self.buckets.bytes,
            page => self.repeats.page(page - 1),
        }
    }

    fn edit_table<R>(&mut self, index: usize, edit: impl FnOnce(&mut [u8]) -> R) -> R {
        edit(match index {
            0 => &mut self.buckets.bytes,
            page => self.repeats.page_mut(page - 1),
        })
    }
}
