//! The numbers that clients have been given, and whether each new answer fits the contract.

use std::collections::BTreeMap;

use crate::simulation::machine::START;
use crate::simulation::server::Replied;
use crate::simulation::{Verdict, promise};

pub type Ms = u64;

pub const UNIQUE: &str = "a number is above every earlier one of its period, lost ones included";
pub const GAP: &str = "only a recovery leaves a gap, and none larger than the manual says";
pub const PERIOD: &str = "a number belongs to the present day, or to a later one that is open";
pub const RATE: &str = "no more is issued than RATE allows";
pub const AVAILABLE: &str = "a draw within RATE is served";
pub const FLOOR: &str = "ADVANCE raises the counter to its floor, and never lowers it";

pub const DAY: Ms = 86_400_000;
pub const MARGIN: Ms = 60_000;
const SECOND: Ms = 1_000;
/// The day of `START`. A run ends within its month.
const FIRST_DAY: u64 = 20_400_101;

/// What the sequence has done, as far as one stored state knows.
#[derive(Clone, Copy, Default)]
pub struct Past {
    /// Counted from `START`; always zero without a period.
    day: u64,
    pub counter: u64,
    drawn_at: Ms,
    /// Recoveries may have skipped what the rate allows up to this moment.
    skipped_until: Ms,
    just_recovered: bool,
}

pub struct Oracle {
    pub rate: u64,
    pub daily: bool,
    pub now: Ms,
    pub latest_moment: Ms,
    pub past: Past,
    highest_by_day: BTreeMap<u64, u64>,
    /// Bounds on the allowance, in thousandths of a number. Clock steps and recoveries part them.
    least: u64,
    most: u64,
}

impl Oracle {
    pub fn new(rate: u64, daily: bool) -> Self {
        Self {
            rate,
            daily,
            now: START,
            latest_moment: START,
            past: Past {
                drawn_at: START,
                ..Past::default()
            },
            highest_by_day: BTreeMap::new(),
            least: rate * SECOND,
            most: rate * SECOND,
        }
    }

    pub fn set_clock(&mut self, moment: Ms) {
        let refill = |level: u64, since: Ms| {
            (level + self.rate * moment.saturating_sub(since)).min(self.rate * SECOND)
        };
        (self.least, self.most) = (
            refill(self.least, self.latest_moment),
            refill(self.most, self.now),
        );
        if moment < self.now {
            self.forget_allowance();
        }
        (self.now, self.latest_moment) = (moment, self.latest_moment.max(moment));
    }

    pub fn recovered(&mut self, past: Past) {
        self.past = Past {
            skipped_until: self.latest_moment + SECOND + MARGIN,
            drawn_at: past.drawn_at.min(self.now),
            just_recovered: true,
            ..past
        };
        self.forget_allowance();
    }

    /// The answer to a draw of `count` numbers.
    pub fn drew(&mut self, count: u64, reply: &Replied) -> Verdict {
        // The module rounds its allowance to whole numbers.
        let cost = count * SECOND;
        if reply.0[0].starts_with("RATELIMIT ") || reply.0[0].starts_with("ERR ") {
            return promise(self.least < cost + SECOND, AVAILABLE);
        }
        promise(cost < self.most + SECOND, RATE)?;
        (self.least, self.most) = (
            self.least.saturating_sub(cost),
            self.most.saturating_sub(cost),
        );

        let (day, first) = self.parse(&reply.0[0]);
        let last = first + count - 1;
        promise(day == self.today().max(self.past.day), PERIOD)?;
        promise(
            reply.0.last().map(|it| self.parse(it)) == Some((day, last)),
            "a range has n numbers",
        )?;
        promise(self.highest_by_day.insert(day, last) < Some(first), UNIQUE)?;
        promise(first <= self.highest_counter(day) + 1, GAP)?;
        self.past = Past {
            day,
            counter: last,
            drawn_at: self.now,
            just_recovered: false,
            ..self.past
        };
        Ok(())
    }

    /// Whether the counter is known exactly, with no skip or new period still to show.
    pub fn is_settled(&self) -> bool {
        !self.past.just_recovered && self.today() <= self.past.day
    }

    pub fn advanced(&mut self, floor: u64, reply: &Replied) -> Verdict {
        self.past.counter = self.past.counter.max(floor);
        self.highest_by_day.insert(self.past.day, self.past.counter);
        promise(reply.number(0) == self.past.counter, FLOOR)
    }

    fn highest_counter(&self, day: u64) -> u64 {
        let skip_since =
            |moment| (self.rate * self.past.skipped_until.saturating_sub(moment)).div_ceil(SECOND);
        match self.past {
            past if day > past.day => skip_since(START + day * DAY),
            past if past.just_recovered => past.counter + skip_since(past.drawn_at),
            past => past.counter,
        }
    }

    fn forget_allowance(&mut self) {
        (self.least, self.most) = (0, self.rate * SECOND);
    }

    fn today(&self) -> u64 {
        if self.daily {
            self.now.saturating_sub(START) / DAY
        } else {
            0
        }
    }

    /// The day and the counter.
    fn parse(&self, text: &str) -> (u64, u64) {
        let (day, counter) = text.split_at(if self.daily { "yyyymmdd".len() } else { 0 });
        let day = day.parse().map_or(0, |day: u64| day - FIRST_DAY);
        (day, counter.parse().expect("a counter"))
    }
}
