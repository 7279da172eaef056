//! When each lock is next worth a look, and under which name it was last seen.
//!
//! A lock owns its reminder, so the reminder goes however the lock does. `RENAME`, `MOVE` and
//! `SWAPDB` move a lock without telling us: its reminder is then *lost* until a scan finds it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::place::Place;
use crate::model::time::Millis;

/// Behind a mutex, since a lazy flush drops locks on another thread.
static CALENDAR: Mutex<Calendar> = Mutex::new(Calendar {
    places: BTreeMap::new(),
    alive: 0,
    last_id: 0,
});

struct Calendar {
    places: BTreeMap<(Millis, u64), Place>,
    alive: usize,
    last_id: u64,
}

fn calendar() -> MutexGuard<'static, Calendar> {
    CALENDAR.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Reminder {
    due: Millis,
    id: u64,
}

impl Reminder {
    /// Without a place it starts out lost.
    pub fn new(due: Millis, place: Option<Place>) -> Self {
        let mut calendar = calendar();
        calendar.alive += 1;
        calendar.last_id += 1;
        let id = calendar.last_id;
        calendar
            .places
            .extend(place.map(|place| ((due, id), place)));
        Self { due, id }
    }

    /// `None` if it is lost.
    pub fn due(&self) -> Option<Millis> {
        calendar()
            .places
            .contains_key(&(self.due, self.id))
            .then_some(self.due)
    }
}

impl Drop for Reminder {
    fn drop(&mut self) {
        let mut calendar = calendar();
        calendar.alive -= 1;
        calendar.places.remove(&(self.due, self.id));
    }
}

/// The reminder counts as lost until its lock is dropped or given a new one.
pub fn take_due(now: Millis) -> Option<Place> {
    let mut calendar = calendar();
    let first = calendar.places.first_entry()?;
    (first.key().0 <= now).then(|| first.remove())
}

pub fn locks() -> usize {
    calendar().alive
}

pub fn any_lost() -> bool {
    let calendar = calendar();
    calendar.alive > calendar.places.len()
}
