//! One attempt to hold a lock: its random owner name, and its acquire, renew and release commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redis::{Value, from_redis_value_ref};
use tokio::time::{Duration, Instant};

use super::{LockMode, LockOptions, Redlock};
use crate::task::spawn_cleanup;
use crate::time::millis;
use crate::{Connection, Error, Request, Result};

/// Where the lock lives.
#[derive(Clone)]
pub enum Servers {
    One(Connection),
    Majority(Redlock),
}

/// Sends a release when dropped, since a cancelled caller may have been granted the lock.
pub struct Claim {
    servers: Servers,
    key: Vec<u8>,
    owner: String,
    pub ttl: Duration,
    released: AtomicBool,
}

impl Claim {
    pub fn new(servers: Servers, key: &[u8], ttl: Duration) -> Arc<Self> {
        Arc::new(Self {
            servers,
            key: key.into(),
            owner: format!("{:032x}", rand::random::<u128>()),
            ttl,
            released: AtomicBool::new(false),
        })
    }

    /// The `LOCK.ACQUIRE` request, without `WAIT`.
    pub fn acquisition(&self, options: &LockOptions) -> Request {
        let acquire = self.request("LOCK.ACQUIRE").arg(millis(self.ttl));
        let acquire = match options.mode {
            LockMode::Exclusive => acquire,
            LockMode::Shared => acquire.arg("SHARED"),
            LockMode::Permits(permits) => acquire.arg("PERMITS").arg(permits),
        };
        acquire
            .option("QUARANTINE", options.quarantine.map(millis))
            .repeatable()
    }

    /// One try without waiting, as a pipeline for [`read_attempt`]. An explicit quarantine answers
    /// nil, as a held lock does, so `LOCK.INFO` follows to tell them apart.
    pub fn attempt(&self, options: &LockOptions) -> Vec<Request> {
        let info = options.quarantine.filter(|time| !time.is_zero());
        let info = info.map(|_| Request::keyed("LOCK.INFO", &self.key).repeatable());
        [self.acquisition(options)]
            .into_iter()
            .chain(info)
            .collect()
    }

    /// How long a grant or a renewal can be relied on: from when it was asked for, less an
    /// allowance for clocks that run at different speeds and for the server's rounding.
    pub fn valid_until(&self, asked: Instant) -> Instant {
        asked + (self.ttl - self.ttl / 100 - Duration::from_millis(2))
    }

    /// The new end of validity, or `None` if the lock is lost.
    pub async fn renew(&self) -> Result<Option<Instant>> {
        let asked = Instant::now();
        let held = self.hold_for(self.ttl).await?;
        Ok(held.then(|| self.valid_until(asked)))
    }

    /// Makes the lock end this long from now. False if it is lost.
    pub async fn hold_for(&self, time: Duration) -> Result<bool> {
        let renew = self.request("LOCK.RENEW").arg(millis(time)).repeatable();
        match &self.servers {
            Servers::One(connection) => connection.query(&renew).await,
            Servers::Majority(redlock) => redlock.confirm(&renew).await,
        }
    }

    /// False if the servers say that it was not held.
    pub async fn release(&self) -> Result<bool> {
        let held = release(self.servers.clone(), self.request("LOCK.RELEASE")).await;
        self.mark_released();
        held
    }

    /// Skips the release on drop.
    pub fn mark_released(&self) {
        self.released.store(true, Ordering::Relaxed);
    }

    fn request(&self, name: &str) -> Request {
        Request::keyed(name, &self.key).arg(&self.owner)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if *self.released.get_mut() {
            return;
        }
        let releasing = release(self.servers.clone(), self.request("LOCK.RELEASE"));
        spawn_cleanup(async {
            if let Err(error) = releasing.await {
                log::warn!("a lock is left to run out: {error}");
            }
        });
    }
}

/// The token, or `None` if the lock is held.
pub fn read_attempt(replies: &[Result<Value>]) -> Result<Option<u64>> {
    match replies {
        [Ok(Value::Nil), Ok(Value::Nil)] => Err(Error::Quarantined),
        [Ok(token), ..] => Ok(from_redis_value_ref(token)?),
        [Err(error), ..] => Err(name_quarantine(error.clone())),
        [] => Err(Error::Reply("too few replies".into())),
    }
}

/// Recognises the server's own quarantine in an error from `LOCK.ACQUIRE`.
pub fn name_quarantine(error: Error) -> Error {
    error.retry_after().map_or(error, |_| Error::Quarantined)
}

async fn release(servers: Servers, request: Request) -> Result<bool> {
    match servers {
        Servers::Majority(redlock) => redlock.confirm(&request).await,
        Servers::One(connection) => match connection.query(&request).await {
            // Ignore the retry's result: the first attempt may have released the lock.
            Err(Error::NoReply { .. }) => {
                connection.query(&request.repeatable()).await.map(|()| true)
            }
            answer => answer,
        },
    }
}
