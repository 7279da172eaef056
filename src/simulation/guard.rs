//! Rows are inserted and looked up while their guard is rebuilt, evicted and failed over. After an
//! unplanned failover, writers go on adding to the replaced primary for up to the margin.

use std::mem;

use fastrand::Rng;

use super::machine::{Machine, START};
use super::server::Word;
use super::{Verdict, assert_caught, assert_promises_hold, promise};

const STEPS: usize = 400;
const MARGIN_MS: u64 = 60_000;

const NO_ROW_BLOCKED: &str = "a guard never blocks a row that was added";
const STAYS_ARMED: &str = "only a recovery stops an armed guard from blocking";
const FINDS_OUT: &str = "a guard that keeps blocking a row that exists disarms itself";
const REPLICA: &str = "the replica holds what the primary held";

/// Planted between the clients and the module, to show that the promises can fail.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bug {
    SkipsTheRecovery,
    /// The replaced primary takes adds for longer than the margin.
    ShortMargin,
    EvictionIsADel,
    LoadersFindNoRow,
    ReplicaMissesAWrite,
}

struct World {
    rng: Rng,
    bug: Option<Bug>,
    primary: Machine,
    replica: Machine,
    /// The table holds the rows from 1 to this.
    rows: u64,
    /// Its token, and the rows that its scan has seen.
    rebuild: Option<(u64, Option<u64>)>,
    is_armed: bool,
    old_primary_until: u64,
}

impl World {
    fn new(seed: u64, bug: Option<Bug>) -> Self {
        let (mut rng, primary) = (Rng::with_seed(seed), Machine::primary(seed));
        let kind = ["BLOOM", "COMPACT", "CUCKOO"][rng.usize(..3)];
        let mut world = Self {
            rng,
            bug,
            replica: primary.replica(seed),
            primary,
            rows: 0,
            rebuild: None,
            is_armed: true,
            old_primary_until: START,
        };
        world.ask(&format!("GUARD.CREATE rows {kind} CAPACITY 20 ERROR 1e-9"));
        world.ask("GUARD.ARM rows MINITEMS 0");
        world
    }

    fn step(&mut self) -> Verdict {
        match self.rng.u8(..100) {
            0..25 => self.insert(),
            25..50 => self.look_up()?,
            50..70 => self.advance_the_rebuild(),
            70..76 => self.evict(),
            76..78 => self.fail_over()?,
            78..88 => self.replicate()?,
            _ => {
                _ = self
                    .primary
                    .set_clock(self.primary.now() + self.rng.u64(..30_000))
            }
        }
        Ok(())
    }

    fn insert(&mut self) {
        self.rows += 1;
        if self.old_primary_until <= self.primary.now() || self.rng.bool() {
            self.ask(&format!("GUARD.ADD rows {}", self.rows));
        }
    }

    fn look_up(&mut self) -> Verdict {
        let row = self.rows.saturating_sub(self.rng.u64(..10));
        let answer = self.ask(&format!("GUARD.CHECK rows {row}"));
        promise(row == 0 || answer != "blocked", NO_ROW_BLOCKED)?;
        promise(!self.is_armed || answer != "unguarded", STAYS_ARMED)
    }

    fn advance_the_rebuild(&mut self) {
        self.rebuild = match self.rebuild {
            None => {
                let token = self
                    .ask("GUARD.REBUILD rows CAPACITY 20 ERROR 1e-9")
                    .parse();
                token.ok().map(|token| (token, None))
            }
            Some((token, None)) => Some((token, Some(self.rows))),
            Some((token, Some(scanned))) => {
                let lines: String = (1..=scanned).map(|row| format!("{row}\n")).collect();
                let load = ["GUARD.LOAD", "rows", &token.to_string(), &lines];
                self.primary
                    .run(0, load.map(|word| Word(word.into())).into());
                let items = self.ask(&format!("GUARD.ARM rows TOKEN {token} MINITEMS 0"));
                self.is_armed |= items.parse::<u64>().is_ok();
                None
            }
        };
    }

    fn evict(&mut self) {
        if self.bug == Some(Bug::EvictionIsADel) {
            self.ask("DEL rows");
        } else {
            self.primary.evict("rows");
        }
    }

    fn fail_over(&mut self) -> Verdict {
        let is_planned = self.rng.bool();
        if is_planned {
            self.replicate()?;
        }
        let (now, next_replica) = (self.primary.now(), self.replica.replica(0));
        self.primary = mem::replace(&mut self.replica, next_replica);
        self.primary.set_clock(now);
        if is_planned || self.bug == Some(Bug::SkipsTheRecovery) {
            self.primary.take_over();
        } else {
            self.primary.promote();
        }
        if !is_planned {
            let factor = if self.bug == Some(Bug::ShortMargin) {
                3
            } else {
                1
            };
            (self.is_armed, self.old_primary_until) = (false, now + factor * MARGIN_MS);
        }
        Ok(())
    }

    fn replicate(&mut self) -> Verdict {
        for command in self.primary.take_replicated() {
            if self.bug != Some(Bug::ReplicaMissesAWrite) || !command[0].0.ends_with(b"ADD") {
                self.replica.follow(command);
            }
        }
        promise(self.replica.keyspace() == self.primary.keyspace(), REPLICA)
    }

    /// Someone inserts a row and tells nobody, and readers keep asking for it.
    fn forget_a_row(&mut self) -> Verdict {
        for _ in 0..200 {
            self.primary.set_clock(self.primary.now() + 10);
            let read = self.ask("CACHE.LOCKGET row GUARD rows forgotten");
            match (read.strip_prefix("load - "), self.bug) {
                (Some(token), Some(Bug::LoadersFindNoRow)) => {
                    self.ask(&format!("CACHE.ABSENT row {token} PX 1"))
                }
                (Some(token), _) => self.ask(&format!("CACHE.FILL row {token} found")),
                (None, _) => continue,
            };
        }
        promise(
            self.ask("GUARD.CHECK rows forgotten") == "unguarded",
            FINDS_OUT,
        )?;
        self.replicate()
    }

    fn ask(&mut self, line: &str) -> String {
        self.primary
            .call(0, line)
            .expect("nothing here blocks")
            .to_string()
    }
}

fn run(seed: u64, bug: Option<Bug>) -> Verdict {
    let mut world = World::new(seed, bug);
    (0..STEPS).try_for_each(|_| world.step())?;
    world.forget_a_row()
}

#[test]
fn the_promises_hold() {
    assert_promises_hold(|seed| run(seed, None));
}

#[test]
fn each_planted_bug_breaks_its_promise() {
    for (bug, promise) in [
        (Bug::SkipsTheRecovery, NO_ROW_BLOCKED),
        (Bug::ShortMargin, NO_ROW_BLOCKED),
        (Bug::EvictionIsADel, STAYS_ARMED),
        (Bug::LoadersFindNoRow, FINDS_OUT),
        (Bug::ReplicaMissesAWrite, REPLICA),
    ] {
        assert_caught(promise, |seed| run(seed, Some(bug)));
    }
}
