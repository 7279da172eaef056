//! Readers, slow and dying loaders and writers share three keys and their tags, while keys are deleted and evicted,
//! replies are dropped, the clock steps, and the primary fails over with and without lost writes.

mod bugs;
mod oracle;
mod requests;
mod world;

use std::collections::BTreeSet;

use super::{Verdict, assert_promises_hold};
use bugs::Bug;
use world::World;

const STEPS: usize = 1_000;

fn run(seed: u64, bug: Option<Bug>) -> Verdict {
    let mut world = World::new(seed, bug);
    (0..STEPS).try_for_each(|_| world.step())?;
    world.wind_down()
}

#[test]
fn the_promises_hold() {
    assert_promises_hold(|seed| run(seed, None));
}

#[test]
fn the_load_reaches_every_outcome() {
    let mut seen = BTreeSet::new();
    for seed in 0..10 {
        let mut world = World::new(seed, None);
        (0..STEPS).for_each(|_| world.step().unwrap());
        seen.append(&mut world.outcomes);
    }
    let reads = ["hit", "absent", "load", "refresh", "stale", "busy"];
    let wanted = (reads
        .map(|status| format!("CACHE.LOCKGET {status}"))
        .into_iter())
    .chain(["hit", "absent", "load", "busy"].map(|status| format!("woken {status}")))
    .chain(
        ["FILL", "ABSENT", "ABORT", "RENEW", "SET", "ENDWRITE"]
            .into_iter()
            .flat_map(|command| [0, 1].map(|reply| format!("CACHE.{command} {reply}"))),
    );
    for outcome in wanted {
        assert!(seen.contains(&outcome), "never saw {outcome}");
    }
}
