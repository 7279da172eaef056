//! Many clients at once, on servers with the features that production turns on.
//!
//! `SOAK_ROUNDS` sets the number of servers tried, and `CHAOS_SEED` their features.

mod disturbance;
mod idle;
mod memory;
mod setup;

use fastrand::Rng;
use testkit::{Cluster, ClusterClient, POLICIES, Server, setting};

use crate::check::assert_contract_kept;
use crate::faults::Fault;
use crate::world::{Safety, World};
use disturbance::Disturbance;
use idle::IdleObjects;
use setup::{Servers, Setup};

const CLIENTS: usize = 24;
const STEPS_BETWEEN_DISTURBANCES: u64 = 400;

fn rounds() -> usize {
    setting("SOAK_ROUNDS", POLICIES.len() as u64) as usize
}

/// Every third client speaks RESP3 and, if the setup says so, tracks its keys.
fn clients(connect: impl Fn() -> ClusterClient, tracking: bool) -> Vec<ClusterClient> {
    let client = |number| match (number % 3, tracking) {
        (0, true) => connect().greeting(&["HELLO 3", "CLIENT TRACKING ON"]),
        (0, false) => connect().greeting(&["HELLO 3"]),
        _ => connect(),
    };
    (0..CLIENTS).map(client).collect()
}

fn connect(server: &Server) -> ClusterClient {
    ClusterClient::new(vec![server.port()]).without_outages()
}

fn run(setup: &Setup, rng: &mut Rng) {
    let servers = Servers::start(setup);
    let primary = servers.primary();
    let mut world = World::create(connect(primary), Safety::Default);
    (world.outages, world.full) = (false, true);
    let mut idle = IdleObjects::create(primary);
    memory::limit(primary);

    let mut disturbances = Disturbance::ALL;
    rng.shuffle(&mut disturbances);
    let clients = clients(|| connect(primary), setup.tracking);
    world.work_during(clients, &mut rng.fork(), || {
        world.await_progress();
        servers.attach_replicas();
        for disturbance in disturbances {
            disturbance.strike(&servers, &mut idle);
            world.await_steps(STEPS_BETWEEN_DISTURBANCES);
        }
    });
    world.check_every_row(connect(primary));
    servers.assert_copies_agree();

    let heir = servers.fail_over_while_evicting();
    idle.assert_intact(heir);
    world.check_every_row(connect(heir));
    assert_contract_kept(&world.into_history());
}

#[test]
fn no_feature_of_the_server_breaks_the_contract() {
    let seed = setting("CHAOS_SEED", 1);
    let mut rng = Rng::with_seed(seed);
    for round in 0..rounds() {
        let setup = Setup::choose(round, &mut rng);
        println!("CHAOS_SEED={seed}, round {round}: {setup:?}");
        run(&setup, &mut rng.fork());
    }
}

/// Only in a cluster does Valkey look for a command's keys on an I/O thread.
#[test]
fn a_full_cluster_with_io_threads_keeps_the_contract() {
    let options = "--appendonly yes --appendfsync no --maxmemory-policy allkeys-lru";
    let options = Cluster::options().io_threads(2).args(options);
    let mut cluster = Cluster::new(options.args(memory::SMALL_BACKLOG), 1);
    let connect = || cluster.client().without_outages();
    let mut world = World::create(connect(), Safety::Default);
    world.full = true;
    cluster.nodes.iter().for_each(memory::limit);

    let mut rng = Rng::with_seed(setting("CHAOS_SEED", 1));
    let faults = [Fault::Reshard, Fault::FailOver].into_iter().cycle();
    world.work_during(clients(connect, true), &mut rng.fork(), || {
        for fault in faults.take(rounds().div_ceil(4)) {
            world.await_progress();
            memory::fill_cluster(&cluster);
            world.await_progress();
            fault.strike(&mut cluster, &world, &mut rng);
        }
        world.await_progress();
    });
    world.check_every_row(cluster.client());
    cluster.settle();
    cluster.assert_replicas_agree();
    assert_contract_kept(&world.into_history());
}
