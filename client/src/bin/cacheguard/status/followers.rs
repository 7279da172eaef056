//! Sums up each follower's heartbeats over the primaries.

use std::collections::BTreeMap;

use crate::followers::{Heartbeat, LAG_LIMIT};

/// One follower's row of the report, from the primary that has the worst news of it.
#[derive(serde::Serialize)]
pub struct Follower {
    pub name: String,
    pub state: State,
    /// At its last heartbeat.
    pub lag_ms: u64,
    /// Since then.
    pub age_ms: u64,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Following,
    Behind,
    /// Stopped, hung, or cut off from its database.
    Down,
}

pub fn sum_up<'a>(heartbeats: impl Iterator<Item = &'a Heartbeat>) -> Vec<Follower> {
    let mut heartbeats: Vec<_> = heartbeats.collect();
    heartbeats.sort_by_key(|last| (last.age >= LAG_LIMIT, last.lag + last.age));
    // The last of each name stays.
    let worst: BTreeMap<_, _> = heartbeats.iter().map(|&last| (&last.name, last)).collect();
    worst.into_values().map(Follower::from).collect()
}

impl From<&Heartbeat> for Follower {
    fn from(last: &Heartbeat) -> Self {
        Self {
            name: last.name.clone(),
            state: match last.is_caught_up() {
                true => State::Following,
                false if last.age < LAG_LIMIT => State::Behind,
                false => State::Down,
            },
            lag_ms: last.lag.as_millis() as u64,
            age_ms: last.age.as_millis() as u64,
        }
    }
}
