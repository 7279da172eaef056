//! Single-flight: callers for one key take turns, and share an answer where that is safe.
//!
//! A caller may use another's answer only if it was known to be current at a moment after that
//! caller arrived. Joining whatever is in flight would not do: an invalidation may have come
//! between the start of that load and the call. Latecomers share the next turn's answer.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use crate::Result;

/// A point in this process's order of events. Two `Instant`s can be equal; these cannot.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct LogicalTime(u64);

impl LogicalTime {
    pub fn now() -> Self {
        static EVENTS: AtomicU64 = AtomicU64::new(0);
        Self(EVENTS.fetch_add(1, Ordering::SeqCst))
    }
}

pub struct Answer {
    pub outcome: Result<Option<Bytes>>,
    /// It reflects every invalidation before this moment.
    pub as_of: LogicalTime,
}

type Latest = Arc<tokio::sync::Mutex<Option<Answer>>>;

/// The right to ask the server, and the last answer to the key.
pub type FlightLock = OwnedMutexGuard<Option<Answer>>;

#[derive(Default)]
pub struct Flights(Mutex<HashMap<Bytes, Flight>>);

#[derive(Default)]
struct Flight {
    latest: Latest,
    callers: usize,
}

impl Flights {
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

    /// Spares later callers the wait for a load that is known to be void.
    pub fn forget(&self, key: &[u8]) {
        self.0.lock().unwrap().remove(key);
    }
}

/// One caller's place. The flight ends with its last seat.
pub struct FlightGuard<'a> {
    flights: &'a Flights,
    key: Bytes,
    latest: Latest,
}

impl FlightGuard<'_> {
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
        let count = || flights.0.lock().unwrap().len();
        let forgotten = flights.join(&key);
        flights.forget(&key);
        let (first, second) = (flights.join(&key), flights.join(&key));
        drop((forgotten, first));
        assert_eq!(count(), 1);
        drop(second);
        assert_eq!(count(), 0);
    }
}
