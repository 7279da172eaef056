//! A transaction reaches the log before readers can see it: a moment before, or for as long as its
//! commit waits for a replica. A reader may cache the old row meanwhile, so such changes are kept,
//! and applied again once they are visible.

use std::collections::VecDeque;

use super::changes::Changes;
use super::position::{Position, ResumePoint};

/// Bounds the memory. Past it, the follower stops reading until some of them are visible.
const MOST_ROWS_KEPT: u64 = 100_000;

/// Which transactions readers could see at one moment.
#[derive(Default)]
pub struct Snapshot {
    /// None that ends after this is visible.
    pub through: Option<Position>,
    /// Nor is one with this id or a later one.
    pub first_unfinished: Option<u32>,
    /// Nor is one of these.
    pub running: Vec<u32>,
}

/// Changes, with the transactions that made them.
#[derive(Default)]
pub struct Batch {
    pub changes: Changes,
    /// Reading from here would give them all again.
    pub start: Option<ResumePoint>,
    /// Just past the last event that changed something.
    pub end: Position,
    pub transactions: Vec<u32>,
}

/// The batches that were applied before they were visible, oldest first.
#[derive(Default)]
pub struct Invisible(VecDeque<Batch>);

impl Snapshot {
    pub fn shows(&self, batch: &Batch) -> bool {
        // Ids wrap around.
        let is_before = |id: u32, limit: u32| (id.wrapping_sub(limit) as i32) < 0;
        let is_visible = |id: &u32| {
            self.first_unfinished
                .is_none_or(|first| is_before(*id, first))
                && !self.running.contains(id)
        };
        self.through.as_ref().is_none_or(|end| batch.end <= *end)
            && batch.transactions.iter().all(is_visible)
    }
}

impl Invisible {
    pub fn push(&mut self, batch: Batch) {
        self.0.push_back(batch);
    }

    pub fn oldest(&self) -> Option<&Batch> {
        self.0.front()
    }

    pub fn is_full(&self) -> bool {
        self.0.iter().map(|batch| batch.changes.rows).sum::<u64>() >= MOST_ROWS_KEPT
    }

    /// Removes the batches that have become visible, and returns their changes.
    pub fn take_visible(&mut self, snapshot: &Snapshot) -> Changes {
        let mut visible = Changes::default();
        for batch in std::mem::take(&mut self.0) {
            match snapshot.shows(&batch) {
                true => visible.merge(batch.changes),
                false => self.push(batch),
            }
        }
        visible
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transaction_ids_compare_across_a_wraparound() {
        let snapshot = Snapshot {
            through: None,
            first_unfinished: Some(5),
            running: vec![u32::MAX - 1],
        };
        let shows = |id| {
            snapshot.shows(&Batch {
                transactions: vec![id],
                ..Batch::default()
            })
        };
        let ids = [u32::MAX - 1, u32::MAX, 4, 5, 6];
        assert_eq!(ids.map(shows), [false, true, true, false, false]);
    }
}
