//! A cuckoo layer's table: buckets of four fingerprints, packed with no gaps, low bit first.

use bitvec::field::BitField;
use bitvec::order::Lsb0;
use bitvec::view::BitView;

use super::layer::zeroed;
use super::{Memory, NoRoom};

pub const SLOTS: usize = 4;

/// No fingerprint has this value.
pub const EMPTY: u64 = 0;

/// A slot is read as the word that starts in its first byte, so the table is that much longer.
const WORD_BYTES: u64 = 8;

pub struct Buckets {
    pub bytes: Vec<u8>,
    width: u32,
}

impl Buckets {
    pub fn bytes_for(count: u64, width: u32) -> u64 {
        count * SLOTS as u64 * u64::from(width) / 8 + WORD_BYTES
    }

    /// `width` is at most 57, so that a slot lies within one word.
    pub fn new(count: u64, width: u32) -> Result<Self, NoRoom> {
        Ok(Self {
            bytes: zeroed(Self::bytes_for(count, width))?,
            width,
        })
    }

    #[inline]
    fn first_bit(&self, bucket: u64, slot: usize) -> u64 {
        (bucket * SLOTS as u64 + slot as u64) * u64::from(self.width)
    }

    /// A bucket may straddle two cache lines.
    #[inline]
    pub fn prefetch<M: Memory>(&self, bucket: u64) {
        M::prefetch(&self.bytes[(self.first_bit(bucket, 0) / 8) as usize]);
        M::prefetch(&self.bytes[(self.first_bit(bucket, SLOTS - 1) / 8 + WORD_BYTES - 1) as usize]);
    }

    /// Lookups do little else, so this is one unaligned load and not `bitvec`'s loop over bytes.
    #[inline]
    pub fn get(&self, bucket: u64, slot: usize) -> u64 {
        let bit = self.first_bit(bucket, slot);
        let word = &self.bytes[(bit / 8) as usize..][..WORD_BYTES as usize];
        let word = u64::from_le(bytemuck::pod_read_unaligned(word));
        (word >> (bit % 8)) & ((1 << self.width) - 1)
    }

    pub fn set(&mut self, bucket: u64, slot: usize, fingerprint: u64) {
        let bit = self.first_bit(bucket, slot);
        let word = &mut self.bytes[(bit / 8) as usize..][..WORD_BYTES as usize];
        word.view_bits_mut::<Lsb0>()[(bit % 8) as usize..][..self.width as usize]
            .store_le(fingerprint);
    }

    /// Looks at every slot, since a branch on each would be mispredicted.
    #[inline]
    pub fn holds(&self, bucket: u64, fingerprint: u64) -> bool {
        (0..SLOTS).fold(false, |found, slot| {
            found | (self.get(bucket, slot) == fingerprint)
        })
    }

    #[inline]
    pub fn find(&self, bucket: u64, fingerprint: u64) -> Option<usize> {
        (0..SLOTS).find(|&slot| self.get(bucket, slot) == fingerprint)
    }
}
