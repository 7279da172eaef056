//! What the clients were told, and when there were two primaries.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

/// From before a request to after its reply.
pub type Span = Range<Instant>;

/// A hash tag: one guard, one sequence, two locks and some cache keys.
pub type Group = usize;

#[derive(Clone, Debug)]
pub enum Fact {
    /// The row is in the database, and the guard has been told.
    Committed {
        row: u64,
    },
    Blocked {
        row: u64,
    },
    Number(i64),
    /// The database had reached this version before the invalidation began.
    Invalidated {
        key: usize,
        version: u64,
    },
    Hit {
        key: usize,
        version: u64,
    },
    /// A fill was stored, under a lease that had been granted by then.
    Filled {
        key: usize,
        leased_by: Instant,
    },
    /// The lock was granted, and its holder counted on it until then.
    Held {
        lock: usize,
        shared: bool,
        fence: i64,
        until: Instant,
    },
    Unexpected(#[expect(dead_code, reason = "read in a failure's message")] String),
}

#[derive(Clone, Debug)]
pub struct Event {
    pub span: Span,
    pub group: Group,
    pub fact: Fact,
}

#[derive(Debug, Default)]
pub struct History {
    pub events: Vec<Event>,
    /// From a promotion that left the old primary taking writes, to the end of the margin.
    pub split: Option<Span>,
}

impl History {
    /// Whether the old primary may have got this instead of the new one.
    pub fn may_have_strayed(&self, event: &Event) -> bool {
        let overlaps =
            |split: &Span| split.start <= event.span.end && event.span.start <= split.end;
        self.split.as_ref().is_some_and(overlaps)
    }

    pub fn tally(&self) -> BTreeMap<String, usize> {
        let mut tally = BTreeMap::new();
        for event in &self.events {
            let fact = format!("{:?}", event.fact).to_lowercase();
            let kind = fact.split([' ', '(']).next().unwrap();
            *tally.entry(kind.into()).or_default() += 1;
        }
        tally
    }
}
