//! A primary, its replica and the states that it could be recovered from.
//!
//! The faults go up to the limits that the manual states, and no further.

use fastrand::Rng;

use super::Bug;
use super::oracle::{DAY, MARGIN, Ms, Oracle, Past};
use crate::simulation::machine::{Machine, START};
use crate::simulation::server::Replied;
use crate::simulation::{Verdict, promise};

pub const REPLICA: &str = "the replica holds what the primary holds";

const LAST_MIDNIGHT: Ms = START + 28 * DAY;

pub struct World {
    rng: Rng,
    bug: Option<Bug>,
    primary: Machine,
    replica: Machine,
    /// Oldest first. Each is an ancestor of the primary's state.
    backups: Vec<(Machine, Past)>,
    /// How much clock error the margin still covers.
    slack: Ms,
    /// Since the margin was last whole.
    clock_has_erred: bool,
    oracle: Oracle,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let (mut rng, primary) = (Rng::with_seed(seed), Machine::primary(seed));
        let rate = [1, 3, 70, 1_000, 1_000_000, 100_000_000][rng.usize(..6)];
        let mut world = Self {
            oracle: Oracle::new(rate, rng.u8(..3) > 0),
            rng,
            bug,
            replica: primary.replica(seed),
            primary,
            backups: Vec::new(),
            slack: MARGIN,
            clock_has_erred: false,
        };
        world.create();
        world
    }

    pub fn step(&mut self) -> Verdict {
        let rate = self.oracle.rate;
        match self.rng.u16(..1_000) {
            0..250 => self.draw(1)?,
            250..550 => {
                let count = self.rng.u64(1..=rate);
                self.draw(count)?;
            }
            550..580 => self.draw_flat_out()?,
            580..590 => self.advance()?,
            590..630 => self.recover(),
            630..650 => self.step_back_a_little(),
            650..655 if self.slack > 0 => self.step_back_far()?,
            655..675 => self.rest()?,
            675..685 => self.approach_midnight(),
            685..705 => self.primary.evict("serial"),
            _ => {
                let pause = self.rng.u64(..700);
                self.set_clock(self.oracle.now + pause);
            }
        }
        self.back_up()
    }

    fn create(&mut self) {
        let period = if self.oracle.daily {
            "PERIOD day TZ UTC"
        } else {
            ""
        };
        self.ask(&format!(
            "SEQ.CREATE serial RATE {} {period}",
            self.oracle.rate
        ));
    }

    fn draw(&mut self, count: u64) -> Verdict {
        let reply = match count {
            1 => self.ask("SEQ.NEXT serial"),
            _ => self.ask(&format!("SEQ.RANGE serial {count}")),
        };
        self.oracle.drew(count, &reply)
    }

    /// The worst case for a skip, if these draws are lost.
    fn draw_flat_out(&mut self) -> Verdict {
        (0..self.rng.u8(1..80)).try_for_each(|_| {
            self.set_clock(self.oracle.now + 1_000);
            self.draw(self.oracle.rate)
        })
    }

    /// A recovery can lose an `ADVANCE`, so this one is made durable.
    fn advance(&mut self) -> Verdict {
        if !self.oracle.is_settled() {
            return Ok(());
        }
        let floor = self.rng.u64(..=self.oracle.past.counter + 1_000_000);
        let reply = self.ask(&format!("SEQ.ADVANCE serial {floor}"));
        self.backups.clear();
        self.oracle.advanced(floor, &reply)
    }

    fn recover(&mut self) {
        let depth = if self.rng.bool() {
            5
        } else {
            self.backups.len()
        };
        let oldest = self.backups.len().saturating_sub(depth);
        let Some(index) = self.rng.choice(oldest..self.backups.len()) else {
            return;
        };
        self.backups.truncate(index + 1);
        let (backup, past) = &self.backups[index];
        let (promoted, past) = (backup.replica(0), *past);
        (self.replica, self.primary) = (promoted.replica(0), promoted);

        self.take_replicas_clock();
        self.promote();
        self.oracle.recovered(past);
        // The clock error has used up the margin. Going back before it would need a second one.
        if self.clock_has_erred {
            self.backups.clear();
        }
        self.slack = 0;
    }

    /// An old primary that went on answering is the same as a promoted replica whose clock is that far behind.
    fn take_replicas_clock(&mut self) {
        let extra = if self.bug == Some(Bug::ShortMargin) {
            5_000
        } else {
            0
        };
        let behind = [0, self.rng.u64(..=self.slack), self.slack + extra][self.rng.usize(..3)];
        // With the margin used up, a second's downtime must cover a burst across midnight.
        let downtime = if self.clock_has_erred && self.slack == 0 {
            1_000
        } else {
            0
        };
        self.set_clock(START.max(self.oracle.now + downtime - behind));
    }

    fn promote(&mut self) {
        match self.bug {
            Some(Bug::NoSkip) => return self.primary.take_over(),
            Some(Bug::SkipsTooFar) => _ = self.primary.set_clock(self.oracle.now + DAY),
            _ => {}
        }
        self.primary.promote();
        self.primary.set_clock(self.oracle.now);
    }

    /// It costs the margin the step, and the burst that the step may earn.
    fn step_back_a_little(&mut self) {
        let step = self.rng.u64(1..5_000);
        if self.slack > step + 1_000 {
            self.slack -= step + 1_000;
            self.set_clock(START.max(self.oracle.now - step));
        }
    }

    /// No margin covers this, so nothing from before the next draw may be recovered.
    fn step_back_far(&mut self) -> Verdict {
        let step = self.rng.u64(2_000..DAY);
        self.set_clock(START.max(self.oracle.now - step));
        if self.bug == Some(Bug::StepBackReopensTheDay) {
            self.ask("DEL serial");
            self.create();
        }
        self.backups.clear();
        self.draw(1)
    }

    /// Unused allowance brings the margin back.
    fn rest(&mut self) -> Verdict {
        self.set_clock(self.oracle.latest_moment + MARGIN + 2_000);
        self.backups.clear();
        (self.slack, self.clock_has_erred) = (MARGIN, false);
        self.draw(1)
    }

    fn approach_midnight(&mut self) {
        let midnight = (self.oracle.now + 1)
            .next_multiple_of(DAY)
            .min(LAST_MIDNIGHT);
        let moment = midnight - self.rng.u64(..10_000);
        self.set_clock(moment.max(self.oracle.now));
    }

    fn set_clock(&mut self, moment: Ms) {
        self.clock_has_erred |= moment < self.oracle.now;
        self.oracle.set_clock(moment);
        self.primary.set_clock(moment);
    }

    fn back_up(&mut self) -> Verdict {
        for command in self.primary.take_replicated() {
            if self.bug != Some(Bug::ReplicaMissesAWrite) || self.rng.u8(..100) > 0 {
                self.replica.follow(command);
            }
        }
        self.backups
            .push((self.replica.replica(0), self.oracle.past));
        promise(self.replica.keyspace() == self.primary.keyspace(), REPLICA)
    }

    fn ask(&mut self, line: &str) -> Replied {
        let line = match self.bug {
            Some(Bug::Mishears(said, heard)) => &line.replace(said, heard),
            _ => line,
        };
        self.primary.call(0, line).expect("no SEQ command parks")
    }
}
