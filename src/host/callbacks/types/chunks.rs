//! Cuts an object's tables into pieces that are small enough to hand to the server.

use crate::model::stored::Stored;

pub const CHUNK_BYTES: usize = 1 << 20;

/// Each chunk with its table and its offset.
pub fn chunks_of(object: &impl Stored) -> impl Iterator<Item = (usize, usize, &[u8])> {
    object.tables().enumerate().flat_map(|(table, bytes)| {
        let chunks = bytes.chunks(CHUNK_BYTES).enumerate();
        chunks.map(move |(index, chunk)| (table, index * CHUNK_BYTES, chunk))
    })
}

/// A new table is zero already, and writing zeros to it would only make its pages resident.
pub fn is_blank(chunk: &[u8]) -> bool {
    chunk
        .chunks(256)
        .all(|part| part.iter().fold(0, |any, byte| any | byte) == 0)
}

pub fn filled_chunks(object: &impl Stored) -> impl Iterator<Item = (usize, usize, &[u8])> {
    chunks_of(object).filter(|(_, _, chunk)| !is_blank(chunk))
}
