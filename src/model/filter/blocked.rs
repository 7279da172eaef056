//! The default Bloom layout: all of an item's bits are in one cache line.
//!
//! A block is eight little-endian words. Each probe takes nine bits of the digest's bits_hash, which
//! is remixed after every seven probes.

use std::cell::Cell;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use libm::{ceil, exp, log2, pow, sqrt};

use super::digest::{Digest, remix, scale};
use super::layer::{Layer, LayerSize, with_uncounted, zeroed};
use super::{Memory, NoRoom};

const BLOCK_BITS: u64 = 512;
const PROBE_BITS: u32 = BLOCK_BITS.ilog2();
const PROBES_PER_MARK: u32 = u64::BITS / PROBE_BITS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Block([u64; 8]);

pub struct Blocked {
    blocks: Vec<Block>,
    probes: u32,
}

impl Blocked {
    #[inline]
    fn block_of(&self, digest: Digest) -> usize {
        scale(digest.index_hash, self.blocks.len() as u64) as usize
    }
}

/// Visits the word and the bit of each probe, and tells whether `visit` always gave 1 in its
/// lowest bit. It branches only between marks: a branch on each bit would be mispredicted.
#[inline(always)]
fn all_probes(
    mut bits_hash: u64,
    mut probes: u32,
    mut visit: impl FnMut(usize, u32) -> u64,
) -> bool {
    loop {
        let mut all = 1;
        for probe in 0..PROBES_PER_MARK {
            if probe == probes {
                return all == 1;
            }
            let position = (bits_hash >> (probe * PROBE_BITS)) % BLOCK_BITS;
            all &= visit(position as usize / 64, position as u32 % 64);
        }
        probes -= PROBES_PER_MARK;
        if probes == 0 || all == 0 {
            return all == 1;
        }
        bits_hash = remix(bits_hash);
    }
}

impl Layer for Blocked {
    fn size_for(capacity: u64, error: f64, _: &[Self]) -> LayerSize {
        let known = RECENT_SIZINGS.get();
        let (_, probes, load) = (known.into_iter().find(|sizing| sizing.0 == error))
            .unwrap_or_else(|| {
                let (probes, load) = best_probes_and_load(error);
                RECENT_SIZINGS.set([(error, probes, load), known[0]]);
                (error, probes, load)
            });
        let cells = ceil(with_uncounted(capacity, error) / load) as u64;
        LayerSize {
            capacity,
            cells,
            bits: probes,
        }
    }

    fn accepts(size: LayerSize, _: &[Self]) -> bool {
        size.capacity <= size.cells * BLOCK_BITS
    }

    fn empty_bytes(size: LayerSize) -> u64 {
        size.cells * size_of::<Block>() as u64
    }

    fn empty(size: LayerSize, _: &[Self]) -> Result<Self, NoRoom> {
        Ok(Self {
            blocks: zeroed(size.cells)?,
            probes: size.bits,
        })
    }

    fn error(&self, items: u64) -> f64 {
        let load = items as f64 / self.blocks.len() as f64;
        mean_error(block_errors(self.probes, load), load)
    }

    #[inline]
    fn prefetch<M: Memory>(&self, digest: Digest) {
        M::prefetch(&self.blocks[self.block_of(digest)]);
    }

    #[inline(always)]
    fn contains(&self, digest: Digest) -> bool {
        let Block(words) = &self.blocks[self.block_of(digest)];
        all_probes(digest.bits_hash, self.probes, |word, bit| {
            u64::from_le(words[word]) >> bit
        })
    }

    #[inline]
    fn insert(&mut self, digest: Digest) -> bool {
        let block = self.block_of(digest);
        let Block(words) = &mut self.blocks[block];
        all_probes(digest.bits_hash, self.probes, |word, bit| {
            words[word] |= (1u64 << bit).to_le();
            1
        })
    }

    fn table_count(&self) -> usize {
        1
    }

    fn table(&self, _: usize) -> &[u8] {
        bytemuck::cast_slice(&self.blocks)
    }

    fn edit_table<R>(&mut self, _: usize, edit: impl FnOnce(&mut [u8]) -> R) -> R {
        edit(bytemuck::cast_slice_mut(&mut self.blocks))
    }
}

thread_local! {
    /// Error, probes and load. A sharded guard is 16,384 filters of one error, each with a stand-in.
    static RECENT_SIZINGS: Cell<[(f64, u32, f64); 2]> = const { Cell::new([(0.0, 0, 0.0); 2]) };
}

fn best_probes_and_load(error: f64) -> (u32, f64) {
    // Uneven blocks favour fewer probes than the classic layout's optimum.
    let mut probes = ceil(-log2(error)) as u32;
    let mut load = highest_load(probes, error);
    while probes > 1
        && let with_fewer = highest_load(probes - 1, error)
        && with_fewer >= load
    {
        (probes, load) = (probes - 1, with_fewer);
    }
    (probes, load)
}

/// The most items a block may hold on average, found by bisection.
fn highest_load(probes: u32, error: f64) -> f64 {
    let (mut low, mut high) = (0.0, BLOCK_BITS as f64 / f64::from(probes));
    let errors = block_errors(probes, high);
    for _ in 0..16 {
        let load = (low + high) / 2.0;
        if mean_error(errors, load) <= error {
            low = load;
        } else {
            high = load;
        }
    }
    low
}

/// Averages over the Poisson distribution of items to blocks. At low rates the few crowded
/// blocks cause nearly all the errors, which the classic formula misses.
fn mean_error(block_errors: &[f64], load: f64) -> f64 {
    let mut share_of_blocks = exp(-load);
    let mut error = 0.0;
    for (items, block_error) in block_errors.iter().enumerate() {
        error += share_of_blocks * block_error;
        share_of_blocks *= load / (items + 1) as f64;
    }
    error
}

/// Reaches past `most_items` of the highest load.
type BlockErrors = [f64; BLOCK_BITS as usize * 7 / 5];

/// The error of a block with 0, 1, 2... items, as far as matters up to an average of `load`.
fn block_errors(probes: u32, load: f64) -> &'static [f64] {
    // Not on the heap, where it would count towards `maxmemory` for good.
    static BY_PROBES: [OnceLock<BlockErrors>; 64] = [const { OnceLock::new() }; 64];
    let errors = BY_PROBES[probes as usize - 1].get_or_init(|| all_block_errors(probes));
    &errors[..=most_items(load.min(BLOCK_BITS as f64))]
}

/// Fuller blocks are too rare to count.
fn most_items(load: f64) -> usize {
    (load + 8.0 * sqrt(load)) as usize + 16
}

fn all_block_errors(probes: u32) -> BlockErrors {
    let (bits, probes) = (BLOCK_BITS as f64, f64::from(probes));
    // The chances that an item leaves one given bit clear, and two.
    let spares = [1.0, 2.0].map(|given| pow(1.0 - given / bits, probes));
    let (mut clear, mut both_clear) = (1.0, 1.0);
    let mut errors: BlockErrors = [0.0; _];
    for error in &mut errors[1..] {
        clear *= spares[0];
        both_clear *= spares[1];
        let fill = 1.0 - clear;
        // Blocks with equally many items still differ in fill, and the fuller weigh more.
        let variance = (clear - both_clear) / bits + both_clear - clear * clear;
        let spread = exp(probes * (probes - 1.0) / 2.0 * variance / (fill * fill));
        *error = (pow(fill, probes) * spread).min(1.0);
    }
    errors
}
