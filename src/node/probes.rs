//! The blocked reads that are let through now and then, to see whether their guard is right.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::db_key::DbKey;

use super::settings::GUARD_PROBES_PER_SECOND;
use crate::model::name::Name;
use crate::model::time::Millis;
use crate::model::token::Token;

/// About one blocked read in this many is a probe.
const ONE_IN: u32 = 100;
/// A load that is still running after this many later probes is no longer watched.
const MAX_PENDING: usize = 256;
/// Longer names and items are never probed, which bounds what is kept.
const MAX_BYTES: usize = 4_096;

/// The guard that said there is no such row, and the item.
pub struct Probe {
    pub filter: Name,
    pub item: Name,
}

pub struct Probes {
    /// Blocked reads to go until the next probe.
    countdown: u32,
    last_at: Millis,
    pending: BTreeMap<Token, Probe>,
    /// Guards and items whose row was found, and when a follower must have added it. Oldest first.
    deferred: VecDeque<(Duration, DbKey, Name)>,
}

impl Default for Probes {
    fn default() -> Self {
        Self {
            countdown: ONE_IN,
            last_at: 0,
            pending: BTreeMap::new(),
            deferred: VecDeque::new(),
        }
    }
}

impl Probes {
    /// Counts a blocked read, and tells whether it should be a probe.
    pub fn is_due(&mut self, filter: &[u8], item: &[u8], now: Millis) -> bool {
        self.countdown = self.countdown.saturating_sub(1);
        self.countdown == 0
            && now
                .abs_diff(self.last_at)
                .saturating_mul(GUARD_PROBES_PER_SECOND.get())
                >= 1_000
            && filter.len() + item.len() <= MAX_BYTES
    }

    pub fn begin(&mut self, token: Token, probe: Probe, rng: &mut fastrand::Rng, now: Millis) {
        // Varied, so that traffic with a rhythm can't keep one item from being probed.
        self.countdown = rng.u32(ONE_IN * 3 / 4..=ONE_IN * 5 / 4);
        self.last_at = now;
        if self.pending.len() == MAX_PENDING {
            self.pending.pop_first();
        }
        self.pending.insert(token, probe);
    }

    /// `until` is monotonic.
    pub fn defer(&mut self, until: Duration, filter: DbKey, item: Name) {
        if self.deferred.len() < MAX_PENDING {
            self.deferred.push_back((until, filter, item));
        }
    }

    pub fn pop_deferred(&mut self, now: Duration) -> Option<(DbKey, Name)> {
        self.deferred.front().filter(|(until, ..)| *until <= now)?;
        let (_, filter, item) = self.deferred.pop_front()?;
        Some((filter, item))
    }

    /// The probe that this lease was granted for, if it was.
    pub fn end(&mut self, token: Token) -> Option<Probe> {
        self.pending.remove(&token)
    }
}
