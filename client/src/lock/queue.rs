//! Taking a lock on one deployment, in the server's own queue.

use tokio::time::{Duration, Instant, sleep, timeout};

use super::claim::{Claim, Servers};
use super::{LockGuard, LockOptions};
use crate::time::{deadline, left_until, millis};
use crate::{Connection, Request, Result};

/// A long wait is repeated this often, in case its connection has died in silence. The new call
/// is made while the old one is still parked, and so inherits its place in the queue.
const REPEAT: Duration = Duration::from_secs(5);
/// Between tries that the server didn't park: in an outage, or in quarantine.
const PAUSE: Duration = Duration::from_millis(100);

impl Connection {
    /// Takes a lock, or gives `None` if [`LockOptions::wait`] runs out. Waiters are served in order.
    pub async fn lock(
        &self,
        key: impl AsRef<[u8]>,
        options: &LockOptions,
    ) -> Result<Option<LockGuard>> {
        options.check()?;
        let deadline = deadline(options.wait);
        let claim = Claim::new(Servers::One(self.clone()), key.as_ref(), options.ttl);
        loop {
            match self.try_claim(&claim, options, deadline).await {
                Ok(Some((token, until))) => return Ok(Some(LockGuard::new(claim, token, until))),
                Err(error) if !error.is_transient() || left_until(deadline).is_zero() => {
                    return Err(error);
                }
                Ok(None) if left_until(deadline).is_zero() => {
                    claim.abandon();
                    return Ok(None);
                }
                _ => sleep(PAUSE.min(left_until(deadline))).await,
            }
        }
    }

    /// The token and the end of its validity.
    async fn try_claim(
        &self,
        claim: &Claim,
        options: &LockOptions,
        deadline: Instant,
    ) -> Result<Option<(u64, Instant)>> {
        let acquire = claim.acquisition(options);
        let asked = Instant::now();
        let mut token: Option<u64> = self.query(&acquire).await?;
        if token.is_none() && Instant::now() < deadline {
            token = self.wait_in_queue(&acquire, deadline).await?;
        }
        let Some(token) = token else {
            return Ok(None);
        };
        if asked.elapsed() < claim.ttl / 3 {
            return Ok(Some((token, claim.valid_until(asked))));
        }
        // The grant came at some unknown point of a long wait.
        let renewed = claim.renew().await?;
        if renewed.is_none_or(|until| until <= Instant::now()) {
            return Err(crate::Error::no_reply(
                "the server",
                "the grant came after the lock's ttl",
            ));
        }
        Ok(renewed.map(|until| (token, until)))
    }

    async fn wait_in_queue(&self, acquire: &Request, deadline: Instant) -> Result<Option<u64>> {
        let mut _still_parked = None;
        loop {
            let wait = left_until(deadline).min(2 * REPEAT);
            let request = acquire.clone().arg("WAIT").arg(millis(wait));
            let mut call =
                Box::pin(async move { Ok(self.query_blocking(&request, wait).await?.0) });
            if wait <= REPEAT {
                return call.await;
            }
            match timeout(REPEAT, &mut call).await {
                Ok(answer) => return answer,
                Err(_) => _still_parked = Some(call),
            }
        }
    }
}
