//! Hashing an item once.

use siphasher::sip128::SipHasher13;

/// An item's keyed hash, from which every layer derives all it needs.
#[derive(Clone, Copy)]
pub struct Digest {
    /// Chooses the block or bucket.
    pub index_hash: u64,
    /// Chooses what is written there.
    pub bits_hash: u64,
}

impl Digest {
    #[inline]
    pub fn of(item: &[u8], hasher: &SipHasher13) -> Self {
        let (index_hash, bits_hash) = hasher.hash(item).as_u64();
        Self {
            index_hash,
            bits_hash,
        }
    }
}

/// Maps a hash evenly onto `0..range`. Doubling the range appends one bit to the result.
#[inline]
pub fn scale(hash: u64, range: u64) -> u64 {
    ((u128::from(hash) * u128::from(range)) >> 64) as u64
}

/// One step of SplitMix64: further well-mixed bits from those at hand.
#[inline]
pub fn remix(bits: u64) -> u64 {
    let bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
