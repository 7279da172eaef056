//! Owners take, await, retry, renew and release three locks in every mode, while connections
//! close, replies are dropped, keys are deleted and evicted, the clock steps and failovers lose writes.

mod bugs;
mod oracle;
mod request;
mod world;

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
