//! When each lock is next worth a look, and under which name it was last seen.
//!
//! A lock owns its reminder, so the reminder goes however the lock does. `RENAME`, `MOVE` and
//! `SWAPDB` move a lock without telling us: its reminder is then *lost* until a scan finds it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use slab::Slab;

use crate::model::place::Place;
use crate::model::time::Millis;

/// Reminders this close together share a page, so that filing one searches almost nothing.
const PAGE_MS: Millis = 128;

/// Behind a mutex, since a lazy flush drops locks on another thread.
static CALENDAR: Mutex<Calendar> = Mutex::new(Calendar {
    pages: BTreeMap::new(),
    torn_off: None,
    alive: 0,
    filed: 0,
    last_page_id: 0,
});

struct Calendar {
    pages: BTreeMap<Millis, Page>,
    /// What is left of the page that fell due last.
    torn_off: Option<slab::IntoIter<Place>>,
    alive: usize,
    filed: usize,
    last_page_id: u64,
}

struct Page {
    /// Tells it from an earlier page for the same moment.
    id: u64,
    places: Slab<Place>,
}

fn calendar() -> MutexGuard<'static, Calendar> {
    CALENDAR.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Reminder {
    due: Millis,
    /// Zero, which no page has, if it was never filed.
    page_id: u64,
    line: usize,
}

impl Reminder {
    /// Without a place it starts out lost.
    pub fn new(moment: Millis, place: Option<Place>) -> Self {
        let due = moment.next_multiple_of(PAGE_MS);
        let calendar = &mut *calendar();
        calendar.alive += 1;
        let (page_id, line) = place.map_or((0, 0), |place| {
            calendar.filed += 1;
            let page = calendar.pages.entry(due).or_insert_with(|| {
                calendar.last_page_id += 1;
                let (id, places) = (calendar.last_page_id, Slab::new());
                Page { id, places }
            });
            (page.id, page.places.insert(place))
        });
        Self { due, page_id, line }
    }

    /// Whether it is filed, and falls due no later than a reminder for that moment would.
    pub fn covers(&self, moment: Millis) -> bool {
        self.due <= moment.next_multiple_of(PAGE_MS) && self.page(&mut calendar()).is_some()
    }

    fn page<'a>(&self, calendar: &'a mut Calendar) -> Option<&'a mut Page> {
        calendar
            .pages
            .get_mut(&self.due)
            .filter(|page| page.id == self.page_id)
    }
}

impl Drop for Reminder {
    fn drop(&mut self) {
        let calendar = &mut *calendar();
        calendar.alive -= 1;
        let Some(page) = self.page(calendar) else {
            return;
        };
        page.places.try_remove(self.line);
        if page.places.is_empty() {
            calendar.pages.remove(&self.due);
        }
        calendar.filed -= 1;
    }
}

/// The reminder counts as lost until its lock is dropped or given a new one.
pub fn take_due(now: Millis) -> Option<Place> {
    let calendar = &mut *calendar();
    loop {
        if let Some((_, place)) = calendar.torn_off.as_mut().and_then(Iterator::next) {
            return Some(place);
        }
        calendar.torn_off = None;
        let page = calendar
            .pages
            .first_entry()
            .filter(|page| *page.key() <= now)?
            .remove();
        calendar.filed -= page.places.len();
        calendar.torn_off = Some(page.places.into_iter());
    }
}

pub fn locks() -> usize {
    calendar().alive
}

pub fn any_lost() -> bool {
    let calendar = calendar();
    calendar.alive > calendar.filed
}
