//! The settle windows and version floors of keys that have no entry, in bounded memory.
//!
//! They are kept by a hash of the key. Once the table is full, new ones are merged into a fixed
//! number of shared cells. Sharing can shorten another key's lifetime or refuse its versioned store.
//! It never lets a row below its floor in, nor one loaded in a settle window live longer than
//! that window is long.

use std::collections::BTreeMap;
use std::hash::Hasher;

use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use super::BATCH;
use super::db_key::Db;
use crate::model::entry::Window;
use crate::model::slot::{Slot, slot_of};
use crate::model::time::Millis;

/// What one window takes in the table, with its share of the B-tree's spare room.
pub const BYTES_PER_WINDOW: u64 = 72;

const CELLS: u64 = 4_096;
/// How many entries each insert checks for expiry. It keeps the table at least three quarters live.
const SWEEP_PER_INSERT: usize = 4;

/// Which keys a window is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The key with this [`key_hash`].
    Key(u64),
    /// The keys whose hashes fall in this cell.
    Cell(u16),
    /// All the keys of a slot, as another node of the cluster has told us.
    Slot(Slot),
}

/// The same on every node and in every release, since it is replicated and saved.
pub fn key_hash(db: Db, name: &[u8]) -> u64 {
    let mut hasher = SipHasher13::new_with_keys(db as u64, 0);
    hasher.write(name);
    hasher.finish()
}

#[derive(Default)]
pub struct Windows {
    by_key: BTreeMap<u64, Window>,
    shared: BTreeMap<Scope, Window>,
    /// Where the sweep for ended windows has got to.
    cursor: u64,
    /// When the last window ends.
    ends_at: Millis,
}

/// The windows over one key.
#[derive(Default)]
pub struct KeyWindows {
    own: Window,
    shared: Window,
}

impl KeyWindows {
    pub fn settle_until(&self, now: Millis) -> Option<Millis> {
        let ends = [
            self.own.settle_until(now),
            self.shared.shared_settle_until(now),
        ];
        ends.into_iter().flatten().min()
    }

    /// Only a key's own floor refuses a store without a version: other keys may not use them.
    pub fn floor(&self, has_version: bool, now: Millis) -> Option<u64> {
        self.own
            .floor(now)
            .max(self.shared.floor(now).filter(|_| has_version))
    }

    pub fn own(&self) -> Window {
        self.own
    }
}

impl Windows {
    pub fn len(&self) -> usize {
        self.by_key.len() + self.shared.len()
    }

    /// `capacity` is how many keys may have a window of their own.
    pub fn insert(&mut self, mut scope: Scope, window: Window, capacity: usize, now: Millis) {
        if window.ends_at() <= now {
            return;
        }
        self.sweep(SWEEP_PER_INSERT, now);
        self.ends_at = self.ends_at.max(window.ends_at());
        if let Scope::Key(hash) = scope
            && self.by_key.len() >= capacity
            && !self.by_key.contains_key(&hash)
        {
            scope = cell_of(hash);
        }
        let merged = match scope {
            Scope::Key(hash) => self.by_key.entry(hash).or_default(),
            Scope::Cell(_) | Scope::Slot(_) => self.shared.entry(scope).or_default(),
        };
        *merged = merged.merge(window, now);
    }

    #[inline]
    pub fn of_key(&self, db: Db, name: &[u8], now: Millis) -> KeyWindows {
        if self.ends_at <= now {
            return KeyWindows::default();
        }
        let hash = key_hash(db, name);
        let own = self.by_key.get(&hash).copied().unwrap_or_default();
        let scopes = (!self.shared.is_empty()).then(|| [cell_of(hash), Scope::Slot(slot_of(name))]);
        let shared = scopes
            .iter()
            .flatten()
            .filter_map(|scope| self.shared.get(scope));
        let shared = shared.fold(Window::default(), |all, window| all.merge(*window, now));
        KeyWindows { own, shared }
    }

    /// The windows in order of scope, from `from` on.
    pub fn iter(&self, from: Scope) -> impl Iterator<Item = (Scope, Window)> {
        let own = match from {
            Scope::Key(hash) => Some(self.by_key.range(hash..)),
            Scope::Cell(_) | Scope::Slot(_) => None,
        };
        let own = own
            .into_iter()
            .flatten()
            .map(|(hash, window)| (Scope::Key(*hash), *window));
        own.chain(
            self.shared
                .range(from..)
                .map(|(scope, window)| (*scope, *window)),
        )
    }

    /// Drops some of the windows that have ended, or all of them once the last has.
    pub fn expire(&mut self, now: Millis) {
        if self.ends_at <= now {
            *self = Self::default();
        }
        self.sweep(BATCH, now);
        self.shared.retain(|_, window| now < window.ends_at());
    }

    fn sweep(&mut self, count: usize, now: Millis) {
        let mut ended = SmallVec::<[u64; SWEEP_PER_INSERT]>::new();
        let mut next = self.by_key.range(self.cursor..);
        for (hash, window) in next.by_ref().take(count) {
            ended.extend((window.ends_at() <= now).then_some(*hash));
        }
        self.cursor = next.next().map_or(0, |(hash, _)| *hash);
        for hash in ended {
            self.by_key.remove(&hash);
        }
    }
}

fn cell_of(hash: u64) -> Scope {
    Scope::Cell((hash % CELLS) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_stays_bounded_and_loosens_no_window() {
        let (mut windows, mut rng) = (Windows::default(), fastrand::Rng::with_seed(1));
        let mut promised = BTreeMap::<u32, Window>::new();
        for now in 0..30_000 {
            let key = rng.u32(..20_000);
            let settle_ms = rng.u32(1..9_000);
            let window = Window {
                settle_until: now + u64::from(settle_ms),
                settle_ms,
                floor_until: now + rng.u64(..9_000),
                version: rng.u64(..100),
            };
            windows.insert(
                Scope::Key(key_hash(0, &key.to_le_bytes())),
                window,
                100,
                now,
            );
            promised.insert(key, window);

            let (asked, window) = promised.range(rng.u32(..=key)..).next().unwrap();
            let found = windows.of_key(0, &asked.to_le_bytes(), now);
            if window.settle_until(now).is_some() {
                let ends_at = found.settle_until(now).expect("the window is known");
                assert!(
                    ends_at <= now + u64::from(window.settle_ms)
                        || found.own().settle_until == ends_at
                );
            }
            assert!(found.floor(true, now) >= window.floor(now));
            assert!(windows.len() <= 100 + CELLS as usize);
        }
        assert_eq!(windows.iter(Scope::Key(0)).count(), windows.len());
        windows.expire(39_000);
        assert_eq!(windows.len(), 0);
    }
}
