//! Adds the ids that an auto-increment or identity column will give out next, so that a new row is
//! in its guard before it is in the log.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use cacheguard_client::Request;

use crate::follow::changes::Changes;
use crate::follow::schema::{Entry, Guard};
use crate::follow::session::Shared;
use crate::follow::source::Database;
use crate::follow::template::ShownRow;

/// Ten times what was used since the last refresh, within these bounds.
const FEWEST_AHEAD: i128 = 1000;
const MOST_AHEAD: i128 = 100_000;
const REFRESHES_AHEAD: i128 = 10;
/// Enough that a false positive seldom hides their loss.
const IDS_TO_SPOT_CHECK: usize = 3;

/// The ids that have been added ahead of time, by place in `Schema::guards`.
#[derive(Default)]
pub struct NextIds(RefCell<HashMap<usize, Range<i128>>>);

impl NextIds {
    /// Reads each counter, and adds the ids that have come within reach.
    pub async fn refresh(
        &self,
        database: &mut impl Database,
        shared: &Shared<'_>,
    ) -> anyhow::Result<()> {
        for (at, (table, guard)) in shared.schema().guards().enumerate() {
            let Some(counter) = guard.only_field().and_then(|field| field.counter.as_ref()) else {
                continue;
            };
            let Some(next) = database.next_id(table, counter).await? else {
                continue;
            };
            // A counter may also have been set back.
            let before = self.0.borrow().get(&at).cloned();
            let before = before.filter(|ids| ids.start <= next).unwrap_or(next..next);
            let ahead = ((next - before.start) * REFRESHES_AHEAD).clamp(FEWEST_AHEAD, MOST_AHEAD);
            let ids = next..before.end.max(next + ahead);
            self.0.borrow_mut().insert(at, ids.clone());
            let first_missing = match are_present(shared, guard, before.clone()).await? {
                true => before.end.max(next),
                false => next,
            };
            add(shared, guard, first_missing..ids.end).await?;
        }
        Ok(())
    }

    /// Call once a rebuild has begun, since the scan won't find them.
    pub async fn add_again(&self, shared: &Shared<'_>, filter: &str) -> anyhow::Result<()> {
        for (at, (_, guard)) in shared.schema().guards().enumerate() {
            let ids = self.0.borrow().get(&at).cloned();
            if let Some(ids) = ids.filter(|_| guard.filter == filter) {
                add(shared, guard, ids).await?;
            }
        }
        Ok(())
    }
}

/// A `cacheguard load` leaves them out.
async fn are_present(shared: &Shared<'_>, guard: &Guard, ids: Range<i128>) -> anyhow::Result<bool> {
    let last = ids.rev().take(IDS_TO_SPOT_CHECK);
    for [filter, item] in last.filter_map(|id| entry(guard, id)) {
        let exists = Request::keyed("GUARD.EXISTS", filter).arg(item);
        if !shared.cache.connection.query::<bool>(&exists).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn add(shared: &Shared<'_>, guard: &Guard, ids: Range<i128>) -> anyhow::Result<()> {
    let mut changes = Changes::default();
    for entry in ids.filter_map(|id| entry(guard, id)) {
        changes.add_item(guard, entry);
    }
    Ok(shared.cache.apply(&changes).await?)
}

fn entry(guard: &Guard, id: i128) -> Option<Entry> {
    let id = id.to_string();
    let row = ShownRow(vec![(&guard.only_field()?.name, Some(id.as_bytes()))]);
    guard.entry(&row).ok()?
}
