//! Steps that take locks, hold them a moment, and let go in every way there is.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::Worker;
use crate::history::Fact;

pub const TTL_MS: u64 = 200;
/// A holder stops this much early, since deadlines are in whole milliseconds.
const ROUNDING_MS: u64 = 5;
const WORK: Duration = Duration::from_millis(2);

impl Worker<'_> {
    pub(super) fn hold_lock(&mut self) -> Option<()> {
        let (lock, owner) = (self.rng.usize(..2), self.rng.u64(..));
        let options = self.pick(&["", "", "BOUND", "SHARED", "SHARED BOUND"]);
        let line = format!("LOCK.ACQUIRE @lock{lock} {owner} {TTL_MS} WAIT 20 {options}");
        self.hold(line, &[lock], owner)
    }

    pub(super) fn hold_both_locks(&mut self) -> Option<()> {
        let (owner, options) = (self.rng.u64(..), self.pick(&["", "BOUND"]));
        let line = format!("LOCK.MACQUIRE 2 @lock0 @lock1 {owner} {TTL_MS} {options}");
        self.hold(line, &[0, 1], owner)
    }

    fn hold(&mut self, acquire: String, locks: &[usize], owner: u64) -> Option<()> {
        let (shared, bound) = (acquire.contains("SHARED"), acquire.contains("BOUND"));
        let grant = self.call(acquire)?;
        let fence = (!grant.is_nil()).then(|| grant.int())?;
        let mut until = self.span.start + Duration::from_millis(TTL_MS - ROUNDING_MS);
        let waits_for_ttl = !bound && self.rng.u8(..40) == 0;
        if !waits_for_ttl {
            sleep(WORK);
            until = until.min(Instant::now());
        }
        for &lock in locks {
            self.record(Fact::Held {
                lock,
                shared,
                fence,
                until,
            });
        }
        if bound && self.rng.u8(..4) == 0 {
            self.client.disconnect();
        } else if !waits_for_ttl {
            for lock in locks {
                self.call(format!("LOCK.RELEASE @lock{lock} {owner}"));
            }
        }
        Some(())
    }
}
