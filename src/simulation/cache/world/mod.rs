//! A primary, its replica, a database and their clients. A step is one thing that one of them does.

mod readers;
mod writers;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::bugs::Bug;
use super::oracle::{KEYS, Oracle, REPLICA};
use super::requests::{Ms, Row, Storing, own_tag};
use crate::simulation::machine::{Machine, START};
use crate::simulation::server::Replied;
use crate::simulation::{Verdict, promise};
use readers::{Load, Waiter};
use writers::Write;

const CLIENTS: u64 = 8;
/// Sends everything but reads, and so is never parked.
const BYSTANDER: u64 = CLIENTS;

pub struct World {
    rng: Rng,
    bug: Option<Bug>,
    /// Whether stores and invalidations carry `VERSION`.
    versioned: bool,
    /// Whether stores carry `TAGS`, so that a writer may purge instead of invalidating.
    tagged: bool,
    clock_steps_back: bool,
    primary: Machine,
    replica: Machine,
    oracle: Oracle,
    rows: [Row; KEYS],
    waiters: BTreeMap<u64, Waiter>,
    loads: Vec<Load>,
    writes: Vec<Write>,
    /// Keys and row versions whose invalidation went to a replaced primary.
    misdirected: Vec<(usize, u64)>,
    /// Each command with the first word of a reply that it got.
    pub outcomes: BTreeSet<String>,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let (mut rng, primary) = (Rng::with_seed(seed), Machine::primary(seed));
        let mut oracle = Oracle::default();
        oracle.set_clock(START);
        Self {
            versioned: rng.bool(),
            tagged: rng.bool(),
            clock_steps_back: rng.u8(..3) == 0,
            replica: primary.replica(seed),
            rng,
            bug,
            primary,
            oracle,
            rows: Default::default(),
            waiters: BTreeMap::new(),
            loads: Vec::new(),
            writes: Vec::new(),
            misdirected: Vec::new(),
            outcomes: BTreeSet::new(),
        }
    }

    pub fn step(&mut self) -> Verdict {
        let key = self.rng.usize(..KEYS);
        match self.rng.u16(..1_000) {
            0..330 => self.lockget(key)?,
            330..370 => self.mlockget()?,
            370..420 => self.get(key)?,
            420..620 => self.advance_a_load()?,
            620..660 => self.start_write(key)?,
            660..740 => self.advance_a_write()?,
            740..750 => self.delete(key),
            750..760 => self.disconnect_a_waiter(),
            760..762 => self.flush(),
            762..764 => self.fail_over(key),
            764..790 => self.evict(key),
            790..795 => self.write_to_the_old_primary(key),
            795..805 if self.tagged => self.purge(key + 1),
            _ => self.move_clock(),
        }
        self.deliver()?;
        // Commands can get in between a deadline and the timer for it.
        if self.rng.u8(..4) > 0 {
            self.fire_timer()?;
        }
        self.replicate()
    }

    /// Everyone stops where they are, and time passes.
    pub fn wind_down(&mut self) -> Verdict {
        // The first step may give a waiter its lease.
        for _ in 0..2 {
            self.set_clock(self.primary.now() + 3_600_000);
            self.fire_timer()?;
        }
        let keyspace = self.primary.keyspace();
        let only_plain_strings = keyspace.values().all(|slot| slot.kind.is_none());
        let gauges = [
            "waiters",
            "queues",
            "leases",
            "budgets",
            "budget_waiters",
            "recovery_loads",
        ]
        .map(|it| self.primary.gauge(it));
        promise(
            only_plain_strings && gauges == [0; 6],
            "nothing is left behind",
        )
    }

    fn send(&mut self, client: u64, line: &str) -> Option<Replied> {
        let line = self.bug.map_or(line.into(), |bug| bug.distort(line, self));
        let reply = self.primary.call(client, &line)?;
        let command = line.split(' ').next()?;
        self.outcomes.insert(format!("{command} {}", reply.0[0]));
        Some(reply)
    }

    fn ask(&mut self, line: &str) -> Replied {
        self.send(BYSTANDER, line).expect("only a read can park")
    }

    fn is_accepted(&mut self, line: &str) -> bool {
        self.ask(line).number(0) == 1
    }

    pub(super) fn fire_timer(&mut self) -> Verdict {
        if self.bug != Some(Bug::TimerNeverFires) {
            self.primary.fire_timer();
        }
        self.deliver()?;
        let mut waiters = self.waiters.values();
        waiters.try_for_each(|waiter| {
            self.oracle
                .still_waits(waiter.key, &waiter.how, waiter.deadline)
        })
    }

    fn replicate(&mut self) -> Verdict {
        for command in self.primary.take_replicated() {
            if self.bug != Some(Bug::ReplicaMissesAWrite) || self.rng.u8(..100) > 0 {
                self.replica.follow(command);
            }
        }
        promise(self.replica.keyspace() == self.primary.keyspace(), REPLICA)
    }

    fn move_clock(&mut self) {
        let now = self.primary.now();
        let moment = match self.rng.u8(..100) {
            0 => now + self.rng.u64(29_900..30_100),
            1 => now + self.rng.u64(..1_500),
            5 => now.max(self.oracle.margin_ends_at.saturating_sub(100)),
            2..5 if self.clock_steps_back => now - self.rng.u64(..100),
            _ => now + self.rng.u64(..25),
        };
        self.set_clock(moment);
    }

    fn set_clock(&mut self, moment: Ms) {
        self.oracle.set_clock(moment);
        if self.oracle.margin_ends_at <= moment {
            for (key, version) in std::mem::take(&mut self.misdirected) {
                self.promise_unless_plain(key, version);
            }
        }
        for expired in self.primary.set_clock(moment) {
            self.vanished(expired.parse().unwrap());
        }
    }

    fn evict(&mut self, key: usize) {
        if self.bug == Some(Bug::EvictionIsADel) {
            self.ask(&format!("DEL {key}"));
        } else {
            self.primary.evict(&key.to_string());
        }
        if !self.oracle.evicted(key) {
            self.vanished(key);
        }
    }

    fn delete(&mut self, key: usize) {
        self.ask(&format!("DEL {key}"));
        self.removed(key, None);
    }

    fn flush(&mut self) {
        self.ask("FLUSHALL");
        (0..KEYS).for_each(|key| self.removed(key, None));
    }

    fn removed(&mut self, key: usize, replacement: Option<Row>) {
        self.oracle.removed(key, replacement);
        self.vanished(key);
    }

    /// Loaders go on with the old primary's tokens. An unplanned one loses an invalidation of `key`.
    fn fail_over(&mut self, key: usize) {
        let next_replica = self.replica.replica(self.rng.u64(..));
        let promoted = std::mem::replace(&mut self.replica, next_replica);
        let now = std::mem::replace(&mut self.primary, promoted).now();
        self.primary.set_clock(now);
        self.waiters.clear();
        let is_planned = self.rng.bool();
        if is_planned || self.bug == Some(Bug::SkipsTheRecovery) {
            self.primary.take_over();
        } else {
            self.primary.promote();
        }
        if is_planned {
            return self.oracle.handed_over();
        }
        self.oracle.recovered();
        let version = self.commit(key);
        self.promise_unless_plain(key, version);
    }

    fn write_to_the_old_primary(&mut self, key: usize) {
        if self.now() < self.oracle.margin_ends_at && !self.clock_steps_back {
            let version = self.commit(key);
            self.misdirected.push((key, version));
        }
    }

    fn promise_unless_plain(&mut self, key: usize, version: u64) {
        if !self.oracle.is_plain(key) {
            self.oracle.promised(key, version);
        }
    }

    /// The token of the key's newest lease that hasn't been reported on.
    pub fn newest_lease(&self, key: &str) -> Option<u64> {
        let loads = self.loads.iter().filter(|load| load.key.to_string() == key);
        loads.map(|load| load.token).max()
    }

    /// Whether any tag has been purged since this lease was granted.
    pub fn is_raced(&self, token: &str) -> bool {
        self.oracle.purged_since(token.parse().unwrap()) != 0
    }

    fn draw_store(&mut self, key: usize, row: Row) -> Storing {
        Storing::draw(
            &mut self.rng,
            row,
            self.versioned,
            self.tagged.then_some(own_tag(key)),
        )
    }

    pub fn now(&self) -> Ms {
        self.primary.now()
    }
}

/// Removes an element at random.
fn pick<T>(rng: &mut Rng, from: &mut Vec<T>) -> Option<T> {
    rng.choice(0..from.len())
        .map(|index| from.swap_remove(index))
}
