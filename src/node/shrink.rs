//! Gives back the memory that a hash table needed for a burst.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// A table this much too large is not just between two ordinary peaks.
const OVERSIZE: usize = 8;

/// A busy node's tables are never empty, so this can't wait until they are.
pub fn shrink<K: Hash + Eq, V>(table: &mut HashMap<K, V, impl BuildHasher>) {
    if table.capacity() > OVERSIZE * table.len() {
        table.shrink_to(2 * table.len());
    }
}
