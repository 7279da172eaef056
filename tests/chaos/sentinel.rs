//! `SENTINEL FAILOVER`, after which some clients go on writing to the old primary.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use testkit::{Clock, Sentinels, Server, setting};

use crate::check::{Rule, assert_contract_kept, violations};
use crate::worker::LOCK_TTL_MS;
use crate::world::{Safety, World, clients, connect};

const MARGIN_MS: i64 = 60_000;
/// Enough for most keys to be loaded and then changed behind the new primary's back.
const STEPS: u64 = 3000;

#[test]
fn what_went_to_the_old_primary_does_no_harm_after_the_margin() {
    let rng = &mut Rng::with_seed(setting("CHAOS_SEED", 1));
    let clock = Clock::running();
    let mut servers = Sentinels::with(Server::builder().clock(&clock), "");
    let world = World::create(connect(&servers.primary), Safety::Default);
    // Keeps Sentinel from demoting it, as a partition would.
    let mut old_primary = servers.primary.client();
    old_primary.ok("ACL SETUSER default -slaveof -replicaof");
    world.work_during(clients(&servers.primary), rng, || world.await_progress());

    old_primary.ok("WAIT 1 0");
    let (split_at, strays) = (Instant::now(), vec![connect(&servers.primary)]);
    world.repeat_during(
        |worker| worker.write(),
        strays,
        &mut rng.fork(),
        || {
            servers.fail_over();
            world.work_during(clients(&servers.primary), rng, || world.await_steps(STEPS));
        },
    );
    // The step would cut short the holds that their owners still count on.
    sleep(Duration::from_millis(LOCK_TTL_MS));
    clock.step(MARGIN_MS);
    let split = split_at..Instant::now();
    world.work_during(clients(&servers.primary), rng, || world.await_steps(STEPS));
    world.check_every_row(connect(&servers.primary));

    let mut history = world.into_history();
    let found = violations(&history);
    let had_to_heal = found.iter().any(|it| it.rule == Rule::NoOldValueServed);
    assert!(had_to_heal, "no stray write left an old value");
    history.split = Some(split);
    assert_contract_kept(&history);
}
