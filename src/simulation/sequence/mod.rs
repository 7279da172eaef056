//! Clients draw from one sequence, often at its full rate, while midnights pass, the clock steps,
//! and recoveries go back to states a moment or many recoveries old.

mod oracle;
mod world;

use super::{Verdict, assert_caught, assert_promises_hold};
use world::World;

const STEPS: usize = 500;

/// Planted between the clients and the module, to show that the oracle can fail.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bug {
    /// The module hears the second text in place of the first.
    Mishears(&'static str, &'static str),
    NoSkip,
    /// The margin is too short for the clock error.
    ShortMargin,
    /// It skips by a clock that is a day ahead.
    SkipsTooFar,
    StepBackReopensTheDay,
    ReplicaMissesAWrite,
}

fn run(seed: u64, bug: Option<Bug>) -> Verdict {
    let mut world = World::new(seed, bug);
    (0..STEPS).try_for_each(|_| world.step())
}

#[test]
fn the_promises_hold() {
    assert_promises_hold(|seed| run(seed, None));
}

#[test]
fn each_planted_bug_breaks_its_promise() {
    for (bug, promise) in [
        (Bug::NoSkip, oracle::UNIQUE),
        (Bug::ShortMargin, oracle::UNIQUE),
        (Bug::SkipsTooFar, oracle::GAP),
        (Bug::StepBackReopensTheDay, oracle::PERIOD),
        (Bug::Mishears("UTC", "Europe/Berlin"), oracle::PERIOD),
        (Bug::Mishears("RATE 1000", "RATE 1100"), oracle::RATE),
        (Bug::Mishears("RATE 1000", "RATE 900"), oracle::AVAILABLE),
        (
            Bug::Mishears("ADVANCE serial ", "ADVANCE serial 1"),
            oracle::FLOOR,
        ),
        (Bug::ReplicaMissesAWrite, world::REPLICA),
    ] {
        assert_caught(promise, |seed| run(seed, Some(bug)));
    }
}
