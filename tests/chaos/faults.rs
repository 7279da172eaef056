//! What is done to the cluster. Each fault leaves it whole again.

use fastrand::Rng;
use testkit::{Cluster, Migration, eventually};

use crate::world::{GROUPS, World, slot_of_group};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// A primary is killed, and restarts from its AOF.
    Crash,
    CrashReplica,
    /// A planned one, which must be no recovery.
    FailOver,
    /// A primary is killed after its replica has been cut off for a while.
    FailOverWithLoss,
    Reshard,
    /// Classic, on a server that has nothing else.
    ReshardAtomically,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::Crash,
        Self::CrashReplica,
        Self::FailOver,
        Self::FailOverWithLoss,
        Self::Reshard,
        Self::ReshardAtomically,
    ];

    pub fn strike(self, cluster: &mut Cluster, world: &World, rng: &mut Rng) {
        let slot = slot_of_group(rng.usize(..GROUPS));
        let primary = cluster.owner(slot);
        println!("{self:?}: slot {slot} on node {primary}");
        let mut others = cluster.primaries();
        others.retain(|&node| node != primary);
        let other = rng.choice(others).unwrap();
        match self {
            Self::Crash => cluster.restart(primary),
            Self::CrashReplica => cluster.restart(cluster.replica_of(primary)),
            Self::FailOver => fail_over_for_free(cluster, primary),
            Self::FailOverWithLoss => fail_over_with_loss(cluster, world, primary),
            Self::Reshard => cluster.migrate(slot..=slot, other, Migration::Classic),
            Self::ReshardAtomically => {
                cluster.migrate(slot..=slot, other, cluster.migrations().pop().unwrap())
            }
        }
    }
}

fn fail_over_for_free(cluster: &Cluster, primary: usize) {
    let mut heir = cluster.nodes[cluster.replica_of(primary)].client();
    let mut handovers = || heir.info("cacheguard").int("cacheguard_handovers");
    let before = handovers();
    cluster.fail_over(primary);
    eventually("the failover proves free", || handovers() == before + 1);
}

fn fail_over_with_loss(cluster: &mut Cluster, world: &World, primary: usize) {
    let mut replica = cluster.nodes[cluster.replica_of(primary)].client();
    cluster.settle();
    // The primary has no password, so it turns this replica away.
    replica.ok("CONFIG SET masterauth wrong");
    replica.ok("CLIENT KILL TYPE master");
    world.await_progress();
    cluster.kill(primary);
    replica.ok("CONFIG SET masterauth ''");
    cluster.fail_over(primary);
    cluster.restart(primary);
}
