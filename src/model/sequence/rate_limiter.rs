//! The rate limit, and what it lets a recovery conclude about numbers that were issued and lost.
//!
//! Time is measured in numbers: a *position* is how many the rate allows from the epoch to a
//! moment. Each number issued moves `spent` on by one, and `spent` never passes the position one
//! second from now. So whatever happened after any stored state, no more numbers were issued
//! than lie between that state's `spent` and the present *reach*.
//!
//! A recovery skips to the reach plus a margin. It leaves no burst, and remembers in `skipped`
//! what it has skipped already. Thus no line of recoveries runs ahead of a later recovery from an
//! older state, such as a backup.

use std::ops::RangeInclusive;

use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::recovery::Recovery;
use crate::model::time::{Micros, Millis};

pub const RATES: RangeInclusive<u64> = 1..=100_000_000;

const MICROS_PER_SECOND: u64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RateLimiter {
    /// Numbers a second, and the size of a burst.
    rate: u64,
    spent: u64,
    /// The position that the counter has accounted for; at least `spent`.
    skipped: u64,
    /// How far a node that we replaced may have got.
    horizon: u64,
}

impl RateLimiter {
    pub fn new(rate: u64, now: Micros) -> Self {
        let spent = position(rate, now);
        Self {
            rate,
            spent,
            skipped: spent,
            horizon: 0,
        }
    }

    pub fn rate(&self) -> u64 {
        self.rate
    }

    /// `None` if that many would pass the rate.
    pub fn after_issuing(mut self, count: u64, now: Micros) -> Option<Self> {
        let present = position(self.rate, now);
        let reach = present.saturating_add(self.rate);
        if self.spent > reach {
            // The clock stepped back. Waiting for it would stop the sequence for that long.
            // It leaves room for a burst, but a tiny step earns only a tiny one.
            let excess = self.spent - reach;
            self.step_back(excess + excess.min(self.rate));
        }
        self.spent = self.spent.max(present).saturating_add(count);
        self.skipped = self.skipped.saturating_add(count).max(self.spent);
        (self.spent <= reach).then_some(self)
    }

    /// How many numbers to skip.
    pub fn recover(&mut self, recovery: &Recovery) -> u64 {
        let reach = self.position_at(recovery.at).saturating_add(self.rate);
        self.spent = self.spent.max(reach);
        let horizon = self
            .spent
            .saturating_add(self.position_at(recovery.margin_ms));
        let skip = horizon.saturating_sub(self.skipped);
        self.skipped = self.skipped.max(horizon);
        self.horizon = self.horizon.max(horizon);
        // Our clock may be behind the old primary's, and the next recovery counts from ours.
        self.step_back(self.spent - reach);
        skip
    }

    fn step_back(&mut self, positions: u64) {
        self.spent = self.spent.saturating_sub(positions);
        self.skipped = self.skipped.saturating_sub(positions);
    }

    /// How many numbers a node that we replaced may have issued in a period that starts then.
    pub fn lost_since(&self, period_start: Millis) -> u64 {
        self.horizon.saturating_sub(self.position_at(period_start))
    }

    fn position_at(&self, moment: Millis) -> u64 {
        position(self.rate, moment * 1_000)
    }

    pub fn encode(&self, out: &mut Writer) {
        out.varint(self.rate);
        out.u64(self.spent);
        out.u64(self.skipped);
        out.varint(self.horizon);
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            rate: input.varint(RATES)?,
            spent: input.u64(0..=u64::MAX)?,
            skipped: input.u64(0..=u64::MAX)?,
            horizon: input.varint(0..=u64::MAX)?,
        })
    }
}

fn position(rate: u64, moment: Micros) -> u64 {
    let (seconds, rest) = (moment / MICROS_PER_SECOND, moment % MICROS_PER_SECOND);
    seconds
        .saturating_mul(rate)
        .saturating_add(rest * rate / MICROS_PER_SECOND)
}
