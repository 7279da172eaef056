//! The classic Bloom layout, on the `bloomfilter` crate.
//!
//! The crate derives all its probes from two hashes. About one item in `bits * probes` then gets
//! only a few distinct probes, which puts a floor under the error: 1e-8 or so for 10,000 items.
//! So a layer with many probes is split into parts, each with its own seed and far above its floor.
//! An item is in every part, and the errors multiply.

use std::hash::{Hash, Hasher};

use bloomfilter::Bloom;
use libm::{ceil, exp, log, log2, pow, round};

use super::digest::Digest;
use super::layer::{Layer, LayerSize, with_uncounted, zeroed};
use super::{Memory, NoRoom};

const MAX_PART_PROBES: u32 = 10;
const MIN_PART_BYTES: u64 = 512;

/// The crate keeps a version, the length, the probe count and the seed in front of the bits.
const HEADER_BYTES: usize = 1 + 8 + 4 + 32;

impl Hash for Digest {
    /// Bytes, because the crate would hash integers in the machine's byte order.
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(
            [self.index_hash, self.bits_hash]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
    }
}

pub struct Compact {
    parts: Vec<Bloom<Digest>>,
}

fn part_count(probes: u32) -> u32 {
    probes.div_ceil(MAX_PART_PROBES)
}

/// The crate's constructors abort when memory runs out, so this builds its serialized form.
fn empty_part(index: u8, bytes: u64, probes: u32) -> Result<Bloom<Digest>, NoRoom> {
    // The digest is keyed already. The seeds need only differ.
    let seeds = [[2 * index; 16], [2 * index + 1; 16]];
    let header = [
        &[1][..],
        &bytes.to_le_bytes(),
        &probes.to_le_bytes(),
        seeds.as_flattened(),
    ];
    let mut serialized = zeroed(HEADER_BYTES as u64 + bytes)?;
    serialized[..HEADER_BYTES].copy_from_slice(&header.concat());
    Ok(from_serialized(serialized))
}

fn from_serialized(serialized: Vec<u8>) -> Bloom<Digest> {
    Bloom::from_bytes(serialized).expect("only empty_part writes a header")
}

impl Layer for Compact {
    /// `cells` is the bytes of one part, and `bits` the probes of all parts together.
    fn size_for(capacity: u64, error: f64, _: &[Self]) -> LayerSize {
        let ideal_probes = round(-log2(error)) as u32;
        let parts = part_count(ideal_probes);
        let part_probes = ideal_probes.div_ceil(parts);
        let probes = parts * part_probes;
        let fill = pow(error, 1.0 / f64::from(probes));
        let part_bits = f64::from(part_probes) * with_uncounted(capacity, error) / -log(1.0 - fill);
        let cells = (ceil(part_bits / 8.0) as u64).max(MIN_PART_BYTES);
        LayerSize {
            capacity,
            cells,
            bits: probes,
        }
    }

    fn accepts(size: LayerSize, _: &[Self]) -> bool {
        size.bits.is_multiple_of(part_count(size.bits)) && size.capacity <= size.cells * 8
    }

    fn empty_bytes(size: LayerSize) -> u64 {
        let overhead = (size_of::<Bloom<Digest>>() + HEADER_BYTES) as u64;
        u64::from(part_count(size.bits)) * (overhead + size.cells)
    }

    fn empty(size: LayerSize, _: &[Self]) -> Result<Self, NoRoom> {
        let count = part_count(size.bits);
        let mut parts = Vec::with_capacity(count as usize);
        for index in 0..count {
            parts.push(empty_part(index as u8, size.cells, size.bits / count)?);
        }
        Ok(Self { parts })
    }

    fn error(&self, items: u64) -> f64 {
        let errors = self.parts.iter().map(|part| {
            let probes = f64::from(part.number_of_hash_functions());
            pow(
                1.0 - exp(-probes * items as f64 / part.len() as f64),
                probes,
            )
        });
        errors.product()
    }

    /// The crate doesn't tell where it will look.
    fn prefetch<M: Memory>(&self, _: Digest) {}

    fn contains(&self, digest: Digest) -> bool {
        self.parts.iter().all(|part| part.check(&digest))
    }

    fn insert(&mut self, digest: Digest) -> bool {
        self.parts.iter_mut().for_each(|part| part.set(&digest));
        true
    }

    fn table_count(&self) -> usize {
        self.parts.len()
    }

    fn table(&self, index: usize) -> &[u8] {
        &self.parts[index].as_slice()[HEADER_BYTES..]
    }

    /// The crate lends its bits only for reading, but gives and takes them without a copy.
    fn edit_table<R>(&mut self, index: usize, edit: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut serialized = self.parts.remove(index).into_bytes();
        let result = edit(&mut serialized[HEADER_BYTES..]);
        self.parts.insert(index, from_serialized(serialized));
        result
    }
}
