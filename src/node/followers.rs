//! The heartbeats of the followers that feed guards. One covers all of a follower's guards here.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::time::Millis;

pub const MAX_FOLLOWERS: usize = 1_024;

/// A follower that is further behind than this no longer vouches for its guards.
pub const MAX_BEHIND: Duration = Duration::from_millis(2_500);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(86_400);

pub struct Heartbeat {
    /// By the monotonic clock.
    pub at: Duration,
    pub lag_ms: Millis,
}

#[derive(Default)]
pub struct Followers(BTreeMap<Box<[u8]>, Heartbeat>);

impl Followers {
    /// False if there are too many already.
    pub fn beat(&mut self, name: &[u8], heartbeat: Heartbeat) -> bool {
        self.0
            .retain(|_, last| heartbeat.at < last.at + FORGOTTEN_AFTER);
        let fits = self.0.len() < MAX_FOLLOWERS || self.0.contains_key(name);
        if fits {
            self.0.insert(name.into(), heartbeat);
        }
        fits
    }

    pub fn retire(&mut self, name: &[u8]) {
        self.0.remove(name);
    }

    pub fn is_caught_up(&self, name: &[u8], now: Duration) -> bool {
        let behind = |last: &Heartbeat| now - last.at + Duration::from_millis(last.lag_ms);
        self.0
            .get(name)
            .is_some_and(|last| behind(last) < MAX_BEHIND)
    }

    pub fn iter(&self, now: Duration) -> impl Iterator<Item = (&[u8], &Heartbeat)> {
        let known = self
            .0
            .iter()
            .filter(move |(_, last)| now < last.at + FORGOTTEN_AFTER);
        known.map(|(name, last)| (&**name, last))
    }
}
