//! Single-flight within a process: callers for one key queue on a mutex, and share an answer where
//! that is safe.
//!
//! A caller may reuse another's answer only if it was current at some time after that caller
//! arrived. Simply joining the load in flight is not safe, because the key may have been
//! invalidated since that load began. Late callers share the next answer instead.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use crate::{Error, Result};

/// A process-wide counter that orders events. Unlike two `Instant`s, two of these never tie.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct LogicalTime(u64);

impl LogicalTime {
    pub fn now() -> Self {
        static EVENTS: AtomicU64 = AtomicU64::new(1);
        Self(EVENTS.fetch_add(1, Ordering::SeqCst))
    }
}

/// The result of one read, kept for the callers queued behind it.
pub struct Answer {
    pub outcome: Result<Option<Bytes>>,
    /// The answer reflects every invalidation before this time.
    pub as_of: LogicalTime,
}

impl Answer {
    pub fn new(value: Option<Bytes>, as_of: LogicalTime) -> Self {
        let outcome = Ok(value);
        Self { outcome, as_of }
    }

    pub fn failed(error: Error) -> Self {
        let (outcome, as_of) = (Err(error), LogicalTime::now());
        Self { outcome, as_of }
    }
}

type Latest = Arc<tokio::sync::Mutex<Option<Answer>>>;

/// Held by the one caller that may query the server. It guards the key's latest answer.
pub type FlightLock = OwnedMutexGuard<Option<Answer>>;

/// The keys that are being read now.
#[derive(Default)]
pub struct Flights(Mutex<HashMap<Bytes, Flight, hashlink::DefaultHashBuilder>>);

#[derive(Default)]
struct Flight {
    latest: Latest,
    callers: usize,
}

impl Flights {
    /// Registers a caller for the key, until the guard is dropped.
    pub fn join(&self, key: &Bytes) -> FlightGuard<'_> {
        let mut flights = self.0.lock().unwrap();
        let flight = flights.entry(key.clone()).or_default();
        flight.callers += 1;
        FlightGuard {
            flights: self,
            key: key.clone(),
            latest: flight.latest.clone(),
        }
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// Makes later callers start a new flight, so they don't wait for an invalidated load.
    pub fn forget(&self, key: &[u8]) {
        self.0.lock().unwrap().remove(key);
    }
}

/// One caller's membership of a flight. The flight is removed when its last guard drops.
pub struct FlightGuard<'a> {
    flights: &'a Flights,
    key: Bytes,
    latest: Latest,
}

impl FlightGuard<'_> {
    /// Waits for the callers ahead in the queue.
    pub async fn lock(&self) -> FlightLock {
        self.latest.clone().lock_owned().await
    }
}

impl Drop for FlightGuard<'_> {
    fn drop(&mut self) {
        let mut flights = self.flights.0.lock().unwrap();
        let flight = flights.get_mut(&self.key);
        if let Some(flight) = flight.filter(|flight| Arc::ptr_eq(&flight.latest, &self.latest)) {
            flight.callers -= 1;
            if flight.callers == 0 {
                flights.remove(&self.key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flight_ends_when_its_own_last_guard_drops() {
        let (flights, key) = (Flights::default(), Bytes::from("k"));
        let forgotten = flights.join(&key);
        flights.forget(&key);
        let (first, second) = (flights.join(&key), flights.join(&key));
        drop((forgotten, first));
        assert_eq!(flights.count(), 1);
        drop(second);
        assert_eq!(flights.count(), 0);
    }
}
