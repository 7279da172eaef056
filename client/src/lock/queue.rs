//! Acquires a lock on one deployment, waiting in the server's FIFO queue.

use std::pin::pin;
use std::sync::Arc;

use redis::from_redis_value;
use tokio::sync::oneshot;
use tokio::time::{Duration, Instant, sleep, timeout};

use super::claim::{Claim, Servers, name_quarantine, read_attempt};
use super::{LockGuard, LockOptions};
use crate::task::detached;
use crate::time::{deadline, left_until, millis};
use crate::{Connection, Error, Request, Result};

/// A long wait is sent again this often, in case its connection has died silently. The new call is
/// made while the old one is still blocked, and so inherits its place in the queue.
const REPEAT: Duration = Duration::from_secs(5);
/// The pause between attempts that the server didn't block: in an outage, or in an explicit
/// quarantine.
const PAUSE: Duration = Duration::from_millis(100);

impl Connection {
    /// Takes a lock, or gives `None` if [`LockOptions::wait`] runs out. Waiters are served in order.
    /// If it runs out in a quarantine, the error is [`Error::Quarantined`].
    pub async fn lock(
        &self,
        key: impl AsRef<[u8]>,
        options: &LockOptions,
    ) -> Result<Option<LockGuard>> {
        options.check()?;
        let deadline = deadline(options.wait);
        let key = self.prefixed(key.as_ref().to_vec());
        let claim = Claim::new(Servers::One(self.clone()), &key, options.ttl);
        loop {
            match self.try_claim(&claim, options, deadline).await {
                Ok(Some((token, until))) => return Ok(Some(LockGuard::new(claim, token, until))),
                Err(error) if !error.is_transient() || left_until(deadline).is_zero() => {
                    return Err(error);
                }
                Ok(None) if left_until(deadline).is_zero() => {
                    claim.mark_released();
                    return Ok(None);
                }
                _ => sleep(PAUSE.min(left_until(deadline))).await,
            }
        }
    }

    /// The token and the end of its validity.
    async fn try_claim(
        &self,
        claim: &Arc<Claim>,
        options: &LockOptions,
        deadline: Instant,
    ) -> Result<Option<(u64, Instant)>> {
        let acquire = claim.acquisition(options);
        let asked = Instant::now();
        let mut outcome = read_attempt(&self.pipeline(&claim.attempt(options)).await);
        let can_queue = match outcome {
            // `WAIT` waits out the server's own quarantine, but not an explicit one.
            Err(Error::Quarantined) => options.quarantine.is_none(),
            _ => matches!(outcome, Ok(None)),
        };
        if can_queue && Instant::now() < deadline {
            let (_caller, caller_gone) = oneshot::channel();
            outcome = detached(self.clone().wait_or_withdraw(
                claim.clone(),
                acquire,
                deadline,
                caller_gone,
            ))
            .await
            .map_err(name_quarantine);
        }
        let Some(token) = outcome? else {
            return Ok(None);
        };
        if asked.elapsed() < claim.ttl / 3 {
            return Ok(Some((token, claim.valid_until(asked))));
        }
        // The grant came at some unknown point of a long wait.
        let renewed = claim.renew().await?;
        if renewed.is_none_or(|until| until <= Instant::now()) {
            return Err(Error::no_reply(
                "the server",
                "the grant came after the lock's ttl",
            ));
        }
        Ok(renewed.map(|until| (token, until)))
    }

    /// Keeps the claim alive until the server has answered. If a cancelled caller just
    /// disconnected, its release could arrive before the grant, and the lock would stay held for a
    /// whole ttl.
    async fn wait_or_withdraw(
        self,
        _claim: Arc<Claim>,
        acquire: Request,
        deadline: Instant,
        caller_gone: oneshot::Receiver<()>,
    ) -> Result<Option<u64>> {
        let mut waiting = pin!(self.wait_in_queue(&acquire, deadline));
        tokio::select! {
            answer = &mut waiting => return answer,
            _ = caller_gone => {}
        }
        // A repeated call takes over the place in the queue, and this one times out at once.
        let withdrawal = self.wait_in_queue(&acquire, Instant::now());
        tokio::join!(waiting, withdrawal).0
    }

    async fn wait_in_queue(&self, acquire: &Request, deadline: Instant) -> Result<Option<u64>> {
        let mut _still_blocked = None;
        loop {
            let wait = left_until(deadline).clamp(Duration::from_millis(1), 2 * REPEAT);
            let request = acquire.clone().arg("WAIT").arg(millis(wait));
            let mut call =
                Box::pin(
                    async move { Ok(from_redis_value(self.send(&request, Some(wait)).await?)?) },
                );
            if wait <= REPEAT {
                return call.await;
            }
            match timeout(REPEAT, &mut call).await {
                Ok(answer) => return answer,
                Err(_) => _still_blocked = Some(call),
            }
        }
    }
}
