//! Writers, with each of the protocols. Any of them may die between two steps.

use super::{World, pick};
use crate::simulation::Verdict;
use crate::simulation::cache::requests::{Invalidating, Row, own_tag};

pub enum Write {
    /// Has yet to invalidate.
    Committed { key: usize, version: u64 },
    /// Has yet to commit.
    Marked { key: usize, token: u64 },
    /// Has yet to remove its mark.
    MarkedAndCommitted {
        key: usize,
        token: u64,
        version: u64,
    },
}

impl World {
    pub(super) fn start_write(&mut self, key: usize) -> Verdict {
        match self.rng.u8(..10) {
            0..5 => {
                let version = self.commit(key);
                self.writes.push(Write::Committed { key, version });
                Ok(())
            }
            5..8 => self.begin_write(key),
            _ => self.write_through(key),
        }
    }

    pub(super) fn advance_a_write(&mut self) -> Verdict {
        let survives = self.rng.u8(..10) > 0;
        match pick(&mut self.rng, &mut self.writes).filter(|_| survives) {
            Some(Write::Committed { key, version }) => self.invalidate(key, version),
            Some(Write::Marked { key, token }) => {
                let version = self.commit(key);
                if self.oracle.mark_stands(key, token) {
                    self.oracle.promised(key, version);
                }
                (self.writes).push(Write::MarkedAndCommitted {
                    key,
                    token,
                    version,
                });
            }
            Some(Write::MarkedAndCommitted {
                key,
                token,
                version,
            }) => {
                self.end_write(key, token)?;
                self.oracle.promised(key, version);
            }
            None => {}
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, key: usize) -> u64 {
        self.rows[key] = Row {
            version: self.rows[key].version + 1,
            deleted: self.rng.u8(..5) == 0,
        };
        self.rows[key].version
    }

    fn invalidate(&mut self, key: usize, version: u64) {
        if self.rng.u8(..5) == 0 {
            self.delete(key);
        } else if self.tagged && !self.oracle.is_plain(key) && self.rng.bool() {
            self.purge(own_tag(key));
        } else {
            let how = Invalidating::draw(&mut self.rng, self.versioned.then_some(version));
            self.ask(&format!("CACHE.INVALIDATE {key} {how}"));
            self.oracle.invalidated(key, &how);
        }
        self.oracle.promised(key, version);
    }

    pub(super) fn purge(&mut self, tag: usize) {
        let how = Invalidating::draw(&mut self.rng, None);
        self.ask(&format!("CACHE.PURGE t{tag} {how}"));
        self.oracle.purged(tag, &how);
    }

    fn begin_write(&mut self, key: usize) -> Verdict {
        let mark_ms = self.rng.u64(1..200);
        let token = self
            .ask(&format!("CACHE.BEGINWRITE {key} {mark_ms}"))
            .number(0);
        self.writes.push(Write::Marked { key, token });
        self.oracle.began_write(key, token, mark_ms)
    }

    fn end_write(&mut self, key: usize, token: u64) -> Verdict {
        let how = Invalidating {
            stale_ms: None,
            ..Invalidating::draw(&mut self.rng, None)
        };
        let stood = self.is_accepted(&format!("CACHE.ENDWRITE {key} {token} {how}"));
        self.oracle.ended_write(key, token, &how, stood)
    }

    /// Stores the row as it is now: only `VERSION` could make an older one safe.
    fn write_through(&mut self, key: usize) -> Verdict {
        let version = self.commit(key);
        self.rows[key].deleted = false;
        let row = self.rows[key];
        if self.rng.u8(..4) == 0 {
            self.ask(&format!("SET {key} {version}"));
            self.removed(key, Some(row));
            return Ok(());
        }
        let how = self.draw_store(key, row);
        let accepted = self.is_accepted(&format!("CACHE.SET {key} {how}"));
        self.oracle.set(key, &how, accepted)
    }
}
