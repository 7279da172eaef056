//! Locks with fencing tokens, on one deployment or on a majority of independent servers.

mod claim;
mod guard;
mod queue;
mod redlock;

use std::time::Duration;

pub use guard::LockGuard;
pub use redlock::Redlock;

use crate::{Error, Result};

/// Shorter locks could not be renewed in time over any network.
const SHORTEST_TTL: Duration = Duration::from_millis(10);
/// The server's limit on any duration.
const LONGEST_TTL: Duration = Duration::from_secs(3650 * 86_400);

/// How to take and hold a lock.
#[derive(Clone, Debug)]
pub struct LockOptions {
    /// How long the lock outlives a dead holder. Renewed at a third. 30 s by default.
    pub ttl: Duration,
    /// How long to wait for it: not at all by default, for ever with `Duration::MAX`.
    pub wait: Duration,
    /// Exclusive by default.
    pub mode: LockMode,
    /// No grant from a server that has been a primary for less than this, since it may have lost a
    /// lock that is still held. Zero turns it off. By default the server waits, after a recovery
    /// only, for the `ttl` or its recovery margin; a [`Redlock`] uses the `ttl`.
    pub quarantine: Option<Duration>,
}

/// Who else may hold the lock at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LockMode {
    /// Nobody else.
    #[default]
    Exclusive,
    /// Together with other shared holders.
    Shared,
    /// As one of at most this many holders.
    Permits(u32),
}

impl Default for LockOptions {
    fn default() -> Self {
        Self {
            ttl: Duration::from_secs(30),
            wait: Duration::ZERO,
            mode: LockMode::Exclusive,
            quarantine: None,
        }
    }
}

impl LockOptions {
    fn check(&self) -> Result<()> {
        if !(SHORTEST_TTL..=LONGEST_TTL).contains(&self.ttl) {
            return Err(Error::Config(
                "a lock's ttl must be from 10 ms to 10 years".into(),
            ));
        }
        Ok(())
    }
}
