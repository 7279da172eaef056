//! The contract, as checks on what clients see. It knows only what was sent and replied.

mod reads;
mod writes;

use super::requests::{Ms, Row, TAGS, TagSet};
use crate::simulation::{Verdict, promise};

pub const KEYS: usize = 3;
const NEVER: Ms = Ms::MAX;
const MARGIN_MS: Ms = 60_000;

pub const RACED: &str = "a lease granted before an invalidation stores nothing after it";
pub const PURGED: &str = "a lease granted before a purge stores nothing with that tag";
pub const DROPPED: &str = "what was dropped is never served";
pub const ONE_LEASE: &str = "a key has one live lease";
pub const SLOW_FILL: &str = "a lease that nothing voided may fill, even late";
pub const DEADLINE: &str = "a fill after NOTAFTER or a settle window is refused";
pub const OUTLIVED: &str = "nothing is served past its lifetime, NOTAFTER or settle window";
pub const OVER_BUDGET: &str = "a budget is never exceeded";
pub const MARKED: &str = "a marked key has no value, takes none and grants no lease";
pub const FLOOR: &str = "a store below the version floor is refused";
pub const BACKOFF: &str = "no lease is granted during a back-off";
pub const WAKE_UP: &str = "a waiter is woken once its obstacle or its wait ends";
pub const OLD_ROW: &str = "no fresh read returns a row that a finished write replaced";
pub const REPLICA: &str = "the replica holds what the primary does";

#[derive(Default)]
pub struct Oracle {
    clock: Clock,
    keys: [Known; KEYS],
    /// Those whose holder has not reported, void ones included.
    leases: Vec<Lease>,
    last_token: u64,
    /// For each tag, the end of its last settle window.
    tags_settle_until: [Ms; TAGS],
    /// The end of the last recovery's margin.
    pub margin_ends_at: Ms,
}

/// Once the clock has stepped back, what had ended may or may not be seen to stand again.
#[derive(Default, Clone, Copy)]
struct Clock {
    now: Ms,
    latest: Ms,
    has_stepped_back: bool,
}

impl Clock {
    fn surely_before(self, moment: Ms) -> bool {
        self.latest < moment
    }

    /// For promises that something does happen, which only a steady clock lets us check.
    fn owes(self, kept: bool, what: &'static str) -> Verdict {
        promise(kept || self.has_stepped_back, what)
    }
}

#[derive(Default)]
struct Known {
    value: Option<Value>,
    marks: Vec<Mark>,
    backoff_until: Ms,
    settle_until: Ms,
    /// The end of every settle window, including those that a `DEL` may or may not have removed.
    settle_ends: Vec<Ms>,
    floors: Vec<Floor>,
    /// No floor that still stands can be above this.
    highest_version: Option<u64>,
    /// The row's version as of the last finished write.
    promised: u64,
}

/// Jitter and `IDLE` leave the exact ends open, so these are bounds.
#[derive(Clone, Copy)]
struct Value {
    row: Row,
    version: Option<u64>,
    surely_fresh_until: Ms,
    fresh_until: Ms,
    gone_at: Ms,
    idle_ms: Option<Ms>,
    last_read: Ms,
    tags: TagSet,
}

struct Mark {
    token: u64,
    until: Ms,
}

struct Floor {
    version: u64,
    until: Ms,
}

struct Lease {
    token: u64,
    key: usize,
    holder: Option<u64>,
    until: Ms,
    granted_at: Ms,
    /// Overlapping settle windows leave the exact deadline open, so these are bounds.
    surely_until: Ms,
    not_after: Ms,
    budgeted: bool,
    void: bool,
    /// The tags that have been purged since its grant.
    purged: TagSet,
    /// It has been sent to a replica after some purge, so it may be refused any tag.
    is_sealed: bool,
}

impl Oracle {
    pub fn set_clock(&mut self, now: Ms) {
        self.clock = Clock {
            now,
            latest: self.clock.latest.max(now),
            has_stepped_back: self.clock.has_stepped_back || now < self.clock.now,
        };
    }

    pub fn purged_since(&self, token: u64) -> TagSet {
        self.leases
            .iter()
            .find(|lease| lease.token == token)
            .map_or(0, |lease| lease.purged)
    }

    fn is_marked(&self, key: usize) -> bool {
        let mut marks = self.keys[key].marks.iter();
        marks.any(|mark| self.clock.surely_before(mark.until))
    }

    /// The leases that are in their time, void or not.
    fn running(&self) -> impl Iterator<Item = &Lease> {
        (self.leases.iter()).filter(|lease| self.clock.surely_before(lease.until))
    }

    fn live(&self) -> impl Iterator<Item = &Lease> {
        self.running().filter(|lease| !lease.void)
    }

    fn is_leased(&self, key: usize) -> bool {
        self.live().any(|lease| lease.key == key)
    }

    fn void_leases(&mut self, key: usize) {
        for lease in &mut self.leases {
            lease.void |= lease.key == key;
        }
    }

    fn issued(&mut self, token: u64) -> Verdict {
        let rises = token > self.last_token && token >= self.clock.now * 1_000;
        self.last_token = token;
        promise(rises, "tokens rise, and aren't below the clock")
    }
}
