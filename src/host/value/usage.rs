//! How much memory our values take, by kind, so that what can't be evicted can be limited.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::model::stored::Kind;

/// What a key costs the server beside its name and its value, with our entry in the expiry index.
const KEY_OVERHEAD: usize = 200;

/// Atomic, since a lazy flush frees values on another thread.
static BYTES: [AtomicU64; Kind::ALL.len()] = [const { AtomicU64::new(0) }; Kind::ALL.len()];
static LOCKS: AtomicU64 = AtomicU64::new(0);

pub fn bytes_of(kind: Kind) -> u64 {
    BYTES[kind as usize].load(Relaxed)
}

pub fn locks() -> u64 {
    LOCKS.load(Relaxed)
}

/// Counts a new value. `bytes` includes its key's name.
#[inline]
pub fn add(kind: Kind, bytes: usize) {
    BYTES[kind as usize].fetch_add((KEY_OVERHEAD + bytes) as u64, Relaxed);
    if kind == Kind::Lock {
        LOCKS.fetch_add(1, Relaxed);
    }
}

/// Undoes an `add`.
#[inline]
pub fn subtract(kind: Kind, bytes: usize) {
    BYTES[kind as usize].fetch_sub((KEY_OVERHEAD + bytes) as u64, Relaxed);
    if kind == Kind::Lock {
        LOCKS.fetch_sub(1, Relaxed);
    }
}

/// Counts a value for as long as it lives.
pub struct Usage {
    kind: Kind,
    name_bytes: u32,
    value_bytes: usize,
}

impl Usage {
    pub fn new(kind: Kind, name_bytes: usize, value_bytes: usize) -> Self {
        let name_bytes = name_bytes as u32;
        add(kind, name_bytes as usize + value_bytes);
        Self {
            kind,
            name_bytes,
            value_bytes,
        }
    }

    pub fn resize(&mut self, value_bytes: usize) {
        if value_bytes != self.value_bytes {
            *self = Self::new(self.kind, self.name_bytes as usize, value_bytes);
        }
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        subtract(self.kind, self.name_bytes as usize + self.value_bytes);
    }
}
