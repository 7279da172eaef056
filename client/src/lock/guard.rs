//! A held lock, and the watchdog task that renews it.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Duration, Instant, sleep_until, timeout_at};

use super::claim::Claim;
use crate::Result;
use crate::time::left_until;

/// A held lock. It is renewed at a third of its ttl until it is released, dropped or lost.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    token: u64,
    /// Once the lock is lost, this stays in the past.
    valid_until: watch::Receiver<Instant>,
    /// Stops its task when dropped.
    watchdog: JoinSet<()>,
    claim: Arc<Claim>,
}

impl LockGuard {
    pub(super) fn new(claim: Arc<Claim>, token: u64, valid_until: Instant) -> Self {
        let (validity, valid_until) = watch::channel(valid_until);
        let mut watchdog = JoinSet::new();
        watchdog.spawn(run_watchdog(claim.clone(), validity));
        Self {
            token,
            valid_until,
            watchdog,
            claim,
        }
    }

    /// The fencing token. Send it with every write, and have the resource refuse one lower than it
    /// has seen.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// How long the lock lasts if no further renewal gets through. Zero once it is lost.
    pub fn validity(&self) -> Duration {
        left_until(*self.valid_until.borrow())
    }

    /// False once the lock is lost.
    pub fn is_held(&self) -> bool {
        !self.validity().is_zero()
    }

    /// Returns when a renewal has been refused, or none has got through in time.
    pub async fn lost(&self) {
        self.ending_within(Duration::ZERO).await;
    }

    /// As [`lost`](Self::lost), but `notice` earlier if renewals are failing: time to wind down.
    /// Keep `notice` well below two thirds of the ttl.
    pub async fn ending_within(&self, notice: Duration) {
        let mut valid_until = self.valid_until.clone();
        while self.validity() > notice {
            tokio::select! {
                () = tokio::time::sleep(self.validity().saturating_sub(notice)) => {}
                Ok(()) = valid_until.changed() => {}
            }
        }
    }

    /// True if the lock was held up to now, false if it had been lost.
    pub async fn release(mut self) -> Result<bool> {
        self.watchdog.shutdown().await;
        let valid = self.is_held();
        match self.claim.release().await {
            _ if !valid => Ok(false),
            held => held,
        }
    }

    /// Leaves the lock held for `time` from now, as the record that a job is done. It outlives this
    /// process, and can't be released. False if it had been lost.
    pub async fn keep_for(mut self, time: Duration) -> Result<bool> {
        // First, or its next renewal would shorten the lock again.
        self.watchdog.shutdown().await;
        if !self.is_held() {
            return self.release().await;
        }
        self.claim.mark_released();
        self.claim.hold_for(time).await
    }
}

async fn run_watchdog(claim: Arc<Claim>, validity: watch::Sender<Instant>) {
    let due = |valid_until: Instant| {
        Instant::now() + left_until(valid_until).saturating_sub(claim.ttl * 2 / 3)
    };
    let mut valid_until = *validity.borrow();
    let mut next_try = due(valid_until);
    while next_try < valid_until {
        sleep_until(next_try).await;
        match timeout_at(valid_until, claim.renew()).await {
            Ok(Ok(Some(renewed))) if extend(&validity, renewed) => {
                (valid_until, next_try) = (renewed, due(renewed));
            }
            Ok(Err(error)) => {
                log::warn!("cannot renew a lock: {error}");
                next_try = Instant::now() + claim.ttl / 20;
            }
            _ => {
                validity.send_replace(Instant::now().min(valid_until));
                return;
            }
        }
    }
}

/// Refuses once validity has run out: the holder may have been told that the lock is lost.
fn extend(validity: &watch::Sender<Instant>, renewed: Instant) -> bool {
    validity.send_if_modified(|valid_until| {
        let in_time = Instant::now() < *valid_until;
        if in_time {
            *valid_until = renewed;
        }
        in_time
    })
}
