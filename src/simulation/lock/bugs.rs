//! Bugs planted between the clients and the module, to show that the oracle can fail.

use super::{oracle, run, world};
use crate::simulation::assert_caught;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// The module hears the second text in place of the first.
    Mishears(&'static str, &'static str),
    /// A retry on another connection counts as a stranger.
    OwnerIsPerConnection,
    /// As with a plain `DEL`.
    AnyoneReleases,
    LastComeFirstServed,
    TimerNeverFires,
    NeverSweeps,
    HeirsClockLags,
    ReplicaMissesAWrite,
    EvictionIsADel,
    /// A failover that has lost writes passes for a planned one.
    SkipsTheRecovery,
    /// A grant that never reached its waiter isn't handed on.
    TakesRepliesForSent,
}

impl Bug {
    /// The line that makes the real module behave as one with this bug would.
    pub fn distort(self, client: u64, line: &str) -> String {
        match (self, &Vec::from_iter(line.split_whitespace())[..]) {
            (Self::Mishears(said, heard), _) => line.replace(said, heard),
            (Self::OwnerIsPerConnection, _) => line.replace(" o", &format!(" {client}-o")),
            (Self::AnyoneReleases, ["LOCK.RELEASE", key, _]) => format!("DEL {key}"),
            _ => line.into(),
        }
    }
}

#[test]
fn each_planted_bug_breaks_its_promise() {
    for (bug, promise) in [
        (Bug::Mishears("PERMITS 2", "PERMITS 4"), oracle::EXCLUSION),
        (Bug::Mishears("SHARED", "PERMITS 1"), oracle::AVAILABLE),
        (Bug::Mishears("PERMITS 3", "PERMITS 2"), oracle::MISMATCH),
        (Bug::Mishears("BOUND", ""), oracle::WAKE_UP),
        (Bug::Mishears("WAIT 2", "WAIT 1"), oracle::WAIT),
        (
            Bug::Mishears("QUARANTINE 300", "QUARANTINE 0"),
            oracle::QUARANTINE,
        ),
        (Bug::Mishears("RENEW", "ACQUIRE"), oracle::HOLDER),
        (Bug::Mishears("INFO 1", "INFO 2"), oracle::INFO),
        (Bug::OwnerIsPerConnection, oracle::RETRY),
        (Bug::AnyoneReleases, oracle::HOLDER),
        (Bug::LastComeFirstServed, oracle::ORDER),
        (Bug::TimerNeverFires, oracle::WAKE_UP),
        (Bug::NeverSweeps, world::CLEANUP),
        (Bug::HeirsClockLags, oracle::FENCE),
        (Bug::ReplicaMissesAWrite, world::REPLICA),
        (Bug::EvictionIsADel, oracle::EXCLUSION),
        (Bug::SkipsTheRecovery, oracle::DEFAULT_QUARANTINE),
        (Bug::TakesRepliesForSent, oracle::WAKE_UP),
    ] {
        assert_caught(promise, |seed| run(seed, Some(bug)));
    }
}
