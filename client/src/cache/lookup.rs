//! Sends `CACHE.LOCKGET` for one key until it gives a value, "no such row" or a lease.

use bytes::Bytes;
use tokio::time::{Duration, Instant, sleep};

use super::Cache;
use super::flight::LogicalTime;
use super::lease::Lease;
use crate::connection::PooledSocket;
use crate::task::detached;
use crate::time::{left_until, millis, unix_millis};
use crate::{Error, Request, Result, slot};

/// Waits are short, so that a cancelled caller or a dead server is soon noticed.
const LONGEST_BLOCK: Duration = Duration::from_secs(1);

/// A read's reply: status, value and number.
pub type Reply = (String, Option<Vec<u8>>, i64);

/// What a read's status tells the caller to do.
pub enum LookupResult {
    Value(Bytes),
    NoRow,
    Load(Lease),
    Refresh(Bytes, Lease),
    Busy { retry_in: Duration },
}

/// One key to read, with its guard if it has one.
#[derive(Clone)]
pub struct Lookup {
    pub cache: Cache,
    pub key: Bytes,
    /// The filter and the item.
    pub guard: Option<(Vec<u8>, Vec<u8>)>,
}

impl Lookup {
    /// Returns `Busy` only at the deadline. The time is when the last request was sent.
    pub async fn run(&self, deadline: Instant) -> Result<(LookupResult, LogicalTime)> {
        let mut wait = Duration::ZERO;
        loop {
            let (asked, blocked_until) = (LogicalTime::now(), Instant::now() + wait);
            // Detached, so that a lease granted to a cancelled caller is still handed back.
            let found = detached(self.clone().ask(wait)).await?;
            let left = left_until(deadline);
            match found {
                LookupResult::Busy { .. } if left.is_zero() => return Ok((found, asked)),
                // The server doesn't block us during a back-off or over a budget, so sleep here.
                LookupResult::Busy { retry_in } => {
                    sleep(retry_in.min(left_until(blocked_until))).await
                }
                _ => return Ok((found, asked)),
            }
            wait = left_until(deadline).min(LONGEST_BLOCK);
        }
    }

    async fn ask(self, wait: Duration) -> Result<LookupResult> {
        let found = match self.cache.0.block_permits.try_acquire() {
            Ok(_permit) if !wait.is_zero() => self.ask_blocking(wait).await?,
            unused => {
                drop(unused);
                self.ask_at_once().await?
            }
        };
        match found {
            LookupResult::Load(lease) if self.cross_slot_guard_blocks().await => {
                lease.abort(None).await;
                Ok(LookupResult::NoRow)
            }
            found => Ok(found),
        }
    }

    async fn ask_at_once(&self) -> Result<LookupResult> {
        let request = self.request();
        if let Some(local) = &self.cache.0.local
            && let Some(reply) = local.read_through(&self.key, request.command()).await
        {
            return self.interpret(reply, None);
        }
        self.interpret(self.cache.connection().query(&request).await?, None)
    }

    async fn ask_blocking(&self, wait: Duration) -> Result<LookupResult> {
        let request = self.request().arg("WAIT").arg(millis(wait));
        let (reply, pooled) = self
            .cache
            .connection()
            .query_blocking(&request, wait)
            .await?;
        self.interpret(reply, Some(pooled))
    }

    fn request(&self) -> Request {
        let options = self.cache.options();
        let guard = self
            .guard
            .as_ref()
            .filter(|(filter, _)| self.can_share_command(filter));
        Request::keyed("CACHE.LOCKGET", &self.key)
            .option("LEASE", Some(millis(options.lease)))
            .option("GUARD", guard)
            .option("MINFRESH", options.min_fresh.map(millis))
            .option("NOTAFTER", options.not_after.map(|at| unix_millis(at())))
            .option("BUDGET", options.budget.as_ref())
            .arg(options.no_stale.then_some("NOSTALE"))
            .repeatable()
    }

    /// Whether one command may name both this filter and the key.
    fn can_share_command(&self, filter: &[u8]) -> bool {
        !self.cache.connection().is_cluster() || slot::of(filter) == slot::of(&self.key)
    }

    /// Checks a guard in another slot with a separate command. On an error the lookup passes, as it
    /// does with a missing guard.
    async fn cross_slot_guard_blocks(&self) -> bool {
        let Some((filter, item)) = self
            .guard
            .as_ref()
            .filter(|(filter, _)| !self.can_share_command(filter))
        else {
            return false;
        };
        let check = Request::keyed("GUARD.CHECK", filter).arg(item).repeatable();
        let verdict = self.cache.connection().query::<String>(&check).await;
        verdict
            .inspect_err(|error| log::warn!("cannot ask {}: {error}", filter.escape_ascii()))
            .is_ok_and(|verdict| verdict == "blocked")
    }

    fn interpret(
        &self,
        (status, value, number): Reply,
        pooled: Option<PooledSocket>,
    ) -> Result<LookupResult> {
        let number = number.unsigned_abs();
        let lease = || Lease::new(&self.cache, &self.key, number, pooled);
        Ok(match (status.as_str(), value) {
            ("hit" | "stale", Some(value)) => LookupResult::Value(value.into()),
            ("absent" | "blocked", _) => LookupResult::NoRow,
            ("load", _) => LookupResult::Load(lease()),
            ("refresh", Some(value)) => LookupResult::Refresh(value.into(), lease()),
            ("busy", _) => LookupResult::Busy {
                retry_in: Duration::from_millis(number.max(1)),
            },
            _ => return Err(Error::Reply(format!("a read with the status {status:?}"))),
        })
    }
}
