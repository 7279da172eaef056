//! A circuit breaker for each server, so that reads go to the database at once while it is down.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use redis::Value;
use tokio::time::{Duration, sleep};

use super::{Cache, Shared};
use crate::connection::Address;
use crate::{Error, Request, Result, slot};

const PROBE_PAUSE: Duration = Duration::from_millis(100);

/// The servers that are down, each with the error that showed it.
pub type Outages = Mutex<HashMap<Address, Error>>;

impl Cache {
    /// Whether a read that got this error should use the database without a lease.
    pub(super) fn loads_despite(&self, error: &Error) -> bool {
        self.options().outage_loads > 0 && (error.is_transient() || error.code() == Some("OOM"))
    }

    /// Sends a read, or fails at once if the key's server is known to be down.
    pub(super) async fn query_unless_down(
        &self,
        key: &[u8],
        request: &Request,
        wait: Option<Duration>,
    ) -> Result<Value> {
        let address = || {
            self.connection()
                .primary_of(slot::of(key))
                .address()
                .clone()
        };
        let outages = || self.0.outages.lock().unwrap();
        if !outages().is_empty()
            && let Some(error) = outages().get(&address())
        {
            return Err(error.clone());
        }
        let reply = self.connection().send(request, wait).await;
        if let Err(error) = &reply
            && error.is_transient()
            && self.loads_despite(error)
            && let address = address()
            && outages().insert(address.clone(), error.clone()).is_none()
        {
            log::warn!("reading from the database until {address} is back: {error}");
            // A write, which only a working primary takes. No lease has this token.
            let probe = Request::keyed("CACHE.ABORT", key).arg(1).repeatable();
            tokio::spawn(await_recovery(Arc::downgrade(&self.0), address, probe));
        }
        reply
    }
}

async fn await_recovery(cache: Weak<Shared>, address: Address, probe: Request) {
    while let Some(cache) = cache.upgrade() {
        let reply = cache.connection.send(&probe, None).await;
        if !reply.is_err_and(|error| error.is_transient()) {
            cache.outages.lock().unwrap().remove(&address);
            return;
        }
        sleep(PROBE_PAUSE).await;
    }
}
