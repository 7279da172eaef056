//! Steps that read through the cache and invalidate it. A value is its row's version.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use testkit::Read;

use super::Worker;
use crate::history::{Fact, Group};
use crate::world::KEYS;

const MOST_SLOW_LOADS: usize = 50;

pub struct Load {
    group: Group,
    key: usize,
    token: i64,
    leased_by: Instant,
    version: u64,
}

impl Worker<'_> {
    pub(super) fn update_row(&mut self) -> Option<()> {
        let key = self.rng.usize(..KEYS);
        let version = self.commit(key);
        let command = self.pick(&[
            "CACHE.INVALIDATE #",
            "CACHE.INVALIDATE # STALE 50",
            "CACHE.INVALIDATE # SETTLE 20",
            "DEL #",
            "UNLINK #",
        ]);
        if self.world.is_upgrading || self.rng.u8(..4) > 0 {
            self.call(command.replace('#', &format!("@{key}")))?;
        } else {
            let option = self.pick(&["", "STALE 50", "SETTLE 20"]);
            self.call(format!("CACHE.PURGE @{key} {option}"))?;
        }
        self.record(Fact::Invalidated { key, version })
    }

    pub(super) fn update_row_under_mark(&mut self) -> Option<()> {
        let key = self.rng.usize(..KEYS);
        let token = self.call(format!("CACHE.BEGINWRITE @{key} 50"))?.int();
        let version = self.commit(key);
        self.call(format!("CACHE.ENDWRITE @{key} {token}"))?;
        self.record(Fact::Invalidated { key, version })
    }

    pub(super) fn read_through(&mut self) -> Option<()> {
        let key = self.rng.usize(..KEYS);
        let row = self.recent_row().filter(|_| self.rng.bool());
        let guard = row.map_or(String::new(), |row| format!("GUARD @rows {row}"));
        let option = self.pick(&["", "", "NOSTALE", "BUDGET db 8"]);
        let line = format!("CACHE.LOCKGET @{key} LEASE 20 WAIT 30 {guard} {option}");
        let read = self.call(line)?.read();
        let load = self.take_in(key, row, &read)?;
        self.finish(load)
    }

    pub(super) fn read_several(&mut self) -> Option<()> {
        let first = self.rng.usize(..KEYS - 1);
        let (keys, rows) = ([first, first + 1], [self.recent_row()?, self.recent_row()?]);
        let reply = self.call(format!(
            "CACHE.MLOCKGET 2 @{} @{} LEASE 20 GUARD @rows {} {}",
            keys[0], keys[1], rows[0], rows[1]
        ))?;
        let loads = [0, 1].map(|n| self.take_in(keys[n], Some(rows[n]), &reply.array()[n].read()));
        let mut loads = loads.into_iter().flatten();
        loads.try_for_each(|load| self.finish(load))
    }

    /// A guard may let a missing row through: by chance, to check itself, or while it isn't armed.
    pub(super) fn read_missing_row(&mut self) -> Option<()> {
        let row = self.rng.u64(..100);
        let line = format!("CACHE.LOCKGET @missing:{row} LEASE 20 GUARD @rows {row}");
        let read = self.call(line)?.read();
        match &*read.status {
            "blocked" => self.record(Fact::Blocked { row }),
            "absent" | "busy" => None,
            _ => {
                let line = format!("CACHE.ABSENT @missing:{row} {} PX 50", read.token());
                self.call(line).map(drop)
            }
        }
    }

    /// The read-only commands, which are the ones that a client can track.
    pub(super) fn peek(&mut self) -> Option<()> {
        let (key, row) = (self.rng.usize(..KEYS), self.recent_row()?);
        let line = match self.rng.bool() {
            true => format!("CACHE.GET @{key}"),
            false => format!("GUARD.GET @rows @{key} {row}"),
        };
        let read = self.call(line)?.read();
        self.take_in(key, Some(row), &read).map(drop)
    }

    fn commit(&self, key: usize) -> u64 {
        self.table().versions[key].fetch_add(1, SeqCst) + 1
    }

    /// Records what a read claims, and queries the database if it came with a lease.
    fn take_in(&self, key: usize, row: Option<u64>, read: &Read) -> Option<Load> {
        let fact = match (&*read.status, &read.value, row) {
            ("load" | "refresh", ..) => {
                return Some(Load {
                    group: self.group,
                    key,
                    token: read.token(),
                    leased_by: self.span.end,
                    version: self.table().versions[key].load(SeqCst),
                });
            }
            ("stale" | "busy" | "miss" | "unguarded", ..) => return None,
            ("hit", Some(value), _) => Fact::Hit {
                key,
                version: value.parse().unwrap(),
            },
            ("blocked", _, Some(row)) => Fact::Blocked { row },
            _ => Fact::Unexpected(format!("key {key}: {read:?}")),
        };
        self.record(fact);
        None
    }

    fn finish(&mut self, load: Load) -> Option<()> {
        if self.rng.bool() {
            return self.report(load);
        }
        // Some loads take long enough to span invalidations and faults.
        self.slow_loads.push(load);
        let done = self.rng.usize(..MOST_SLOW_LOADS);
        let load = (done < self.slow_loads.len()).then(|| self.slow_loads.swap_remove(done))?;
        self.report(load)
    }

    fn report(&mut self, load: Load) -> Option<()> {
        self.group = load.group;
        let (key, token, leased_by) = (load.key, load.token, load.leased_by);
        if self.rng.u8(..10) == 0 {
            return self.call(format!("CACHE.ABORT @{key} {token}")).map(drop);
        }
        // A value's tag is its key's name. The release has no tags.
        let tags = if self.world.is_upgrading {
            String::new()
        } else {
            format!("TAGS 1 @{key}")
        };
        let stored = self.call(format!("CACHE.FILL @{key} {token} {} {tags}", load.version))? == 1;
        stored.then(|| self.record(Fact::Filled { key, leased_by }))?
    }
}
