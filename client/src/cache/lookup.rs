//! Asking the server about one key, until it gives a value, "no such row" or a lease.

use bytes::Bytes;
use tokio::time::{Duration, Instant, sleep};

use super::Cache;
use super::flight::Moment;
use super::lease::Lease;
use crate::connection::Loan;
use crate::task::detached;
use crate::time::{left_until, millis, unix_millis};
use crate::{Error, Request, Result, slot};

/// Waits are short, so that a cancelled caller or a dead server is soon noticed.
const LONGEST_PARK: Duration = Duration::from_secs(1);

/// A read's reply: status, value and number.
pub type Reply = (String, Option<Vec<u8>>, i64);

pub enum Found {
    Value(Bytes),
    NoRow,
    Load(Lease),
    Refresh(Bytes, Lease),
    Busy { retry_in: Duration },
}

#[derive(Clone)]
pub struct Lookup {
    pub cache: Cache,
    pub key: Bytes,
    /// The filter and the item.
    pub guard: Option<(Vec<u8>, Vec<u8>)>,
}

impl Lookup {
    /// Gives `Busy` only at the deadline. The moment is when the last question was asked.
    pub async fn run(&self, deadline: Instant) -> Result<(Found, Moment)> {
        let mut wait = Duration::ZERO;
        loop {
            let (asked, parked_until) = (Moment::now(), Instant::now() + wait);
            // Detached, so that a lease granted to a cancelled caller is still handed back.
            let found = detached(self.clone().ask(wait)).await?;
            let left = left_until(deadline);
            match found {
                Found::Busy { .. } if left.is_zero() => return Ok((found, asked)),
                // The server declines to park us during a back-off or over a budget.
                Found::Busy { retry_in } => sleep(retry_in.min(left_until(parked_until))).await,
                _ => return Ok((found, asked)),
            }
            wait = left_until(deadline).min(LONGEST_PARK);
        }
    }

    async fn ask(self, wait: Duration) -> Result<Found> {
        let found = match self.cache.0.parking.try_acquire() {
            Ok(_place) if !wait.is_zero() => self.ask_parked(wait).await?,
            unused => {
                drop(unused);
                self.ask_at_once().await?
            }
        };
        match found {
            Found::Load(lease) if self.distant_guard_blocks().await => {
                lease.abort(None).await;
                Ok(Found::NoRow)
            }
            found => Ok(found),
        }
    }

    async fn ask_at_once(&self) -> Result<Found> {
        let request = self.request();
        if let Some(local) = &self.cache.0.local
            && let Some(reply) = local.read_through(&self.key, request.command()).await
        {
            return self.interpret(reply, None);
        }
        self.interpret(self.cache.connection().query(&request).await?, None)
    }

    async fn ask_parked(&self, wait: Duration) -> Result<Found> {
        let request = self.request().arg("WAIT").arg(millis(wait));
        let (reply, loan) = self
            .cache
            .connection()
            .query_blocking(&request, wait)
            .await?;
        self.interpret(reply, Some(loan))
    }

    fn request(&self) -> Request {
        let options = self.cache.options();
        let guard = self
            .guard
            .as_ref()
            .filter(|(filter, _)| self.is_near(filter));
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
    fn is_near(&self, filter: &[u8]) -> bool {
        !self.cache.connection().is_cluster() || slot::of(filter) == slot::of(&self.key)
    }

    /// A guard that can't be asked lets the lookup through, as a missing one does.
    async fn distant_guard_blocks(&self) -> bool {
        let Some((filter, item)) = self
            .guard
            .as_ref()
            .filter(|(filter, _)| !self.is_near(filter))
        else {
            return false;
        };
        let check = Request::keyed("GUARD.CHECK", filter).arg(item).repeatable();
        let verdict = self.cache.connection().query::<String>(&check).await;
        verdict
            .inspect_err(|error| log::warn!("cannot ask {}: {error}", filter.escape_ascii()))
            .is_ok_and(|verdict| verdict == "blocked")
    }

    fn interpret(&self, (status, value, number): Reply, loan: Option<Loan>) -> Result<Found> {
        let number = number.unsigned_abs();
        let lease = || Lease::new(&self.cache, &self.key, number, loan);
        Ok(match (status.as_str(), value) {
            ("hit" | "stale", Some(value)) => Found::Value(value.into()),
            ("absent" | "blocked", _) => Found::NoRow,
            ("load", _) => Found::Load(lease()),
            ("refresh", Some(value)) => Found::Refresh(value.into(), lease()),
            ("busy", _) => Found::Busy {
                retry_in: Duration::from_millis(number.max(1)),
            },
            _ => return Err(Error::Reply(format!("a read with the status {status:?}"))),
        })
    }
}
