//! Hashing an item once, and hashing a batch ahead of its use.

use std::iter::Fuse;

use siphasher::sip128::SipHasher13;

/// An item's keyed hash, from which every layer derives all it needs.
#[derive(Clone, Copy, Default)]
pub struct Digest {
    /// Chooses the block or bucket.
    pub place: u64,
    /// Chooses what is written there.
    pub mark: u64,
}

impl Digest {
    #[inline]
    pub fn of(item: &[u8], hasher: &SipHasher13) -> Self {
        let (place, mark) = hasher.hash(item).as_u64();
        Self { place, mark }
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

/// Hashing this many items takes about as long as a miss of both the TLB and the cache.
const AHEAD: usize = 32;

/// Yields the digests of a batch in order, each some time after it was announced.
pub struct Lookahead<I> {
    items: Fuse<I>,
    hasher: SipHasher13,
    ring: [Digest; AHEAD],
    hashed: usize,
    yielded: usize,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Lookahead<I> {
    pub fn new(items: I, hasher: SipHasher13) -> Self {
        Self {
            items: items.fuse(),
            hasher,
            ring: [Digest::default(); AHEAD],
            hashed: 0,
            yielded: 0,
        }
    }

    #[inline]
    pub fn next(&mut self, announce: impl Fn(Digest)) -> Option<Digest> {
        while self.hashed - self.yielded < AHEAD
            && let Some(item) = self.items.next()
        {
            let digest = Digest::of(item, &self.hasher);
            announce(digest);
            self.ring[self.hashed % AHEAD] = digest;
            self.hashed += 1;
        }
        (self.yielded < self.hashed).then(|| {
            self.yielded += 1;
            self.ring[(self.yielded - 1) % AHEAD]
        })
    }
}
