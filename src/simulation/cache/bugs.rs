//! Bugs planted between the clients and the module, to show that the oracle can fail.

use super::world::World;
use super::{oracle, run};
use crate::simulation::assert_caught;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// As with a lock that has no token: whoever holds the key's lease, a fill gets in.
    AnyTokenFills,
    /// A fill is refused if its load took over 50 ms.
    SlowFillsAreRefused,
    /// The option, with this many values, has no effect.
    Ignores(&'static str, usize),
    /// The command's last argument, a duration, is taken as 1 ms.
    CutsShort(&'static str),
    InvalidateDoesNothing,
    PurgeDoesNothing,
    /// A load that a purge raced stores its value without the tag.
    PurgeMissesLoads,
    TimerNeverFires,
    ReplicaMissesAWrite,
    EvictionIsADel,
    /// A failover that has lost writes passes for a planned one.
    SkipsTheRecovery,
    /// A lease that never reached its waiter isn't handed on.
    TakesRepliesForSent,
}

impl Bug {
    /// The line that makes the real module behave as one with this bug would.
    pub fn distort(self, line: &str, world: &World) -> String {
        let mut words: Vec<String> = line.split_whitespace().map(String::from).collect();
        let age_ms = |token: &str| {
            world
                .now()
                .saturating_sub(token.parse::<u64>().unwrap() / 1_000)
        };
        match (self, &mut words[..]) {
            (Self::AnyTokenFills, [command, key, token, ..]) if command == "CACHE.FILL" => {
                *token = (world.newest_lease(key)).map_or(token.clone(), |it| it.to_string());
            }
            (Self::SlowFillsAreRefused, [command, _, token, ..])
                if command == "CACHE.FILL" && age_ms(token) > 50 =>
            {
                *token = "1".into();
            }
            (Self::CutsShort(name), [command, .., ms]) if command == name => *ms = "1".into(),
            (Self::InvalidateDoesNothing, [command, key, ..]) if command == "CACHE.INVALIDATE" => {
                return format!("CACHE.GET {key}");
            }
            (Self::PurgeDoesNothing, [command, tag, ..]) if command == "CACHE.PURGE" => {
                *tag = "none".into()
            }
            (Self::PurgeMissesLoads, [command, _, token, ..])
                if command == "CACHE.FILL" && world.is_raced(token) =>
            {
                words.truncate(
                    words
                        .iter()
                        .position(|word| word == "TAGS")
                        .unwrap_or(words.len()),
                );
            }
            (Self::Ignores(option, values), _) => {
                if let Some(index) = words.iter().position(|word| word == option) {
                    words.drain(index..=index + values);
                }
            }
            _ => {}
        }
        words.join(" ")
    }
}

#[test]
fn each_planted_bug_breaks_its_promise() {
    for (bug, promise) in [
        (Bug::AnyTokenFills, oracle::RACED),
        (Bug::InvalidateDoesNothing, oracle::RACED),
        (Bug::PurgeDoesNothing, oracle::DROPPED),
        (Bug::PurgeMissesLoads, oracle::PURGED),
        (Bug::SlowFillsAreRefused, oracle::SLOW_FILL),
        (Bug::Ignores("NOTAFTER", 1), oracle::DEADLINE),
        (Bug::Ignores("NOTAFTER", 1), oracle::OUTLIVED),
        (Bug::Ignores("SETTLE", 1), oracle::OUTLIVED),
        (Bug::Ignores("IDLE", 1), oracle::OUTLIVED),
        (Bug::Ignores("NOSTALE", 0), oracle::OLD_ROW),
        (Bug::Ignores("BUDGET", 2), oracle::OVER_BUDGET),
        (Bug::Ignores("BACKOFF", 1), oracle::BACKOFF),
        (Bug::Ignores("VERSION", 1), oracle::FLOOR),
        (Bug::CutsShort("CACHE.RENEW"), oracle::ONE_LEASE),
        (Bug::CutsShort("CACHE.BEGINWRITE"), oracle::MARKED),
        (Bug::TimerNeverFires, oracle::WAKE_UP),
        (Bug::ReplicaMissesAWrite, oracle::REPLICA),
        (Bug::EvictionIsADel, oracle::ONE_LEASE),
        (Bug::EvictionIsADel, oracle::MARKED),
        (Bug::EvictionIsADel, oracle::FLOOR),
        (Bug::SkipsTheRecovery, oracle::OLD_ROW),
        (Bug::TakesRepliesForSent, oracle::WAKE_UP),
    ] {
        assert_caught(promise, |seed| run(seed, Some(bug)));
    }
}
