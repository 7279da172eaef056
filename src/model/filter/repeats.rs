//! How often each entry of a cuckoo layer was added beyond the first time.
//!
//! An entry takes one slot however often it is added, and one counter here if that is more than
//! once. Counters are sorted within pages of neighbouring buckets, so none of this is ever rehashed.

use bytemuck::{Pod, Zeroable};

use super::NoRoom;
use super::buckets::SLOTS;
use super::layer::zeroed;
use crate::model::codec::{Corrupt, Reader, Writer};

/// What a counter's key has left for the fingerprint, after the bucket's place in its page.
pub const MAX_WIDTH: u32 = 52;
const PAGE_BUCKETS: u64 = 1 << (u64::BITS - MAX_WIDTH);

/// The first page names twice as many entries as it has slots. Only damage gets beyond that.
const MAX_PAGE_LEN: u64 = 4 * PAGE_BUCKETS * SLOTS as u64;

/// Memory is asked for this many counters at a time, and ahead of need.
const STEP: u64 = 64;
const STEP_BYTES: u64 = STEP * size_of::<Counter>() as u64;

/// A saturated counter is never decremented, so its entry is never deleted.
const STUCK: u32 = u32::MAX;

/// Both fields are little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Counter {
    key: [u8; 8],
    count: [u8; 4],
}

pub struct Repeats {
    pages: Vec<Vec<Counter>>,
    counters: u64,
}

/// A layer's name for an entry: its fingerprint, and the lower of its two buckets.
#[derive(Clone, Copy)]
pub struct Entry {
    pub bucket: u64,
    pub fingerprint: u64,
}

impl Entry {
    fn page(self) -> usize {
        (self.bucket / PAGE_BUCKETS) as usize
    }

    fn key(self) -> u64 {
        ((self.bucket % PAGE_BUCKETS) << MAX_WIDTH) | self.fingerprint
    }

    fn search(self, page: &[Counter]) -> Result<usize, usize> {
        page.binary_search_by_key(&self.key(), |counter| u64::from_le_bytes(counter.key))
    }
}

impl Repeats {
    pub fn empty_bytes(buckets: u64) -> u64 {
        buckets.div_ceil(PAGE_BUCKETS) * size_of::<Vec<Counter>>() as u64 + STEP_BYTES
    }

    pub fn new(buckets: u64) -> Result<Self, NoRoom> {
        let count = usize::try_from(buckets.div_ceil(PAGE_BUCKETS)).map_err(|_| NoRoom)?;
        let mut pages = Vec::new();
        pages.try_reserve_exact(count).map_err(|_| NoRoom)?;
        pages.resize_with(count, Vec::new);
        Ok(Self { pages, counters: 0 })
    }

    /// The bytes beyond [`empty_bytes`](Self::empty_bytes).
    pub fn added_bytes(&self) -> u64 {
        self.counters / STEP * STEP_BYTES
    }

    pub fn raise(&mut self, entry: Entry, admit: impl FnOnce(u64) -> bool) -> Result<(), NoRoom> {
        let page = &mut self.pages[entry.page()];
        match entry.search(page) {
            Ok(index) => {
                let count = &mut page[index].count;
                *count = u32::from_le_bytes(*count).saturating_add(1).to_le_bytes();
            }
            Err(index) => {
                let starts_step = (self.counters + 1).is_multiple_of(STEP);
                if page.len() as u64 >= MAX_PAGE_LEN || (starts_step && !admit(STEP_BYTES)) {
                    return Err(NoRoom);
                }
                page.try_reserve_exact(1).map_err(|_| NoRoom)?;
                page.insert(
                    index,
                    Counter {
                        key: entry.key().to_le_bytes(),
                        count: 1u32.to_le_bytes(),
                    },
                );
                self.counters += 1;
            }
        }
        Ok(())
    }

    /// Takes back one repeat. False if there is none.
    pub fn lower(&mut self, entry: Entry) -> bool {
        let page = &mut self.pages[entry.page()];
        let Ok(index) = entry.search(page) else {
            return false;
        };
        match u32::from_le_bytes(page[index].count) {
            STUCK => {}
            0 | 1 => {
                page.remove(index);
                page.shrink_to_fit();
                self.counters -= 1;
            }
            count => page[index].count = (count - 1).to_le_bytes(),
        }
        true
    }

    pub fn encode(&self, out: &mut Writer) {
        for page in &self.pages {
            out.varint(page.len() as u64);
        }
    }

    /// Pages are made as they are read, so a short input can't claim millions of them.
    pub fn decode(buckets: u64, input: &mut Reader) -> Result<Self, Corrupt> {
        let (mut pages, mut counters) = (Vec::new(), 0);
        for _ in 0..buckets.div_ceil(PAGE_BUCKETS) {
            let len = input.varint(0..=MAX_PAGE_LEN)?;
            pages.push(zeroed(len).map_err(|NoRoom| Corrupt)?);
            counters += len;
        }
        pages.shrink_to_fit();
        Ok(Self { pages, counters })
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub fn page(&self, index: usize) -> &[u8] {
        bytemuck::cast_slice(&self.pages[index])
    }

    pub fn page_mut(&mut self, index: usize) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.pages[index])
    }
}
