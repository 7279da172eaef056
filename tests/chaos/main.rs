//! A mixed workload on a cluster that is killed, failed over and resharded, and a check of
//! everything its clients were told. `soak` puts the same clients on busy, full servers,
//! `sentinel` on two primaries, and `upgrade` on the released module and then this one.
//!
//! `CHAOS_FAULTS` sets the number of faults. `CHAOS_SEED` sets their order and the clients'
//! choices, though not how they interleave. `make chaos` is the long run.

mod check;
mod faults;
mod history;
mod sentinel;
mod soak;
mod upgrade;
mod worker;
mod world;

use std::collections::BTreeSet;

use fastrand::Rng;
use testkit::{Cluster, setting};

use check::{Rule, assert_contract_kept, violations};
use faults::Fault;
use history::History;
use world::{Safety, WORKERS, World};

fn run(faults: &[Fault], safety: Safety, seed: u64) -> History {
    // The margin covers the locks' ttl, and ends soon enough for guards to be rebuilt.
    let options = "--appendonly yes --appendfsync no --cacheguard.recovery-margin-ms 1000";
    let mut cluster = Cluster::new(Cluster::options().args(options), 1);
    let world = World::create(cluster.client(), safety);
    cluster.settle();
    let mut rng = Rng::with_seed(seed);
    let clients = (0..WORKERS).map(|_| cluster.client()).collect();
    world.work_during(clients, &mut rng.fork(), || {
        for fault in faults {
            world.await_progress();
            fault.strike(&mut cluster, &world, &mut rng);
        }
        world.await_progress();
    });
    world.check_every_row(cluster.client());
    cluster.settle();
    cluster.assert_replicas_agree();
    world.into_history()
}

#[test]
fn no_fault_breaks_the_contract() {
    let count = setting("CHAOS_FAULTS", Fault::ALL.len() as u64) as usize;
    let seed = setting("CHAOS_SEED", 1);
    let mut faults: Vec<_> = Fault::ALL.into_iter().cycle().take(count).collect();
    Rng::with_seed(seed).shuffle(&mut faults);

    println!("CHAOS_SEED={seed}: {count} faults");
    assert_contract_kept(&run(&faults, Safety::Default, seed));
}

#[test]
fn the_check_catches_what_a_failover_does_without_recovery() {
    let history = run(&[Fault::FailOverWithLoss], Safety::Off, 1);
    let broken: BTreeSet<_> = violations(&history)
        .iter()
        .map(|found| found.rule)
        .collect();
    assert_eq!(broken, [Rule::NoRowBlocked, Rule::NoNumberRepeats].into());
}
