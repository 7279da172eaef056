//! What a reader sees in an entry, and what it is to do. Nothing here changes the entry.

use super::{Content, Entry, Lease};
use crate::model::time::Millis;

/// How one `LOCKGET` wants to be served.
#[derive(Debug, Clone, Copy)]
pub struct ReadOptions {
    pub lease_ms: Millis,
    pub no_stale: bool,
    pub min_fresh_ms: Millis,
    pub not_after: Millis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryState {
    Writing { until: Millis },
    Fresh { until: Millis },
    Stale,
    Absent,
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Hit {
        until: Millis,
    },
    Absent,
    Blocked,
    Stale,
    /// Grant a lease; the reader may use the value meanwhile.
    Refresh,
    /// Grant a lease.
    Load,
    /// A loader or a writer is at work until then at the latest: worth waiting for.
    Wait {
        until: Millis,
    },
    BackOff {
        until: Millis,
    },
    OverBudget,
}

impl Entry {
    #[inline]
    pub fn state(&self, no_stale: bool, now: Millis) -> EntryState {
        if let Some(until) = self.marks(now).max() {
            return EntryState::Writing { until };
        }
        match self.content(now) {
            Some(content) if !content.found => EntryState::Absent,
            Some(content) if now < content.fresh_until() => EntryState::Fresh {
                until: content.fresh_until(),
            },
            Some(_) if !no_stale => EntryState::Stale,
            _ => EntryState::Nothing,
        }
    }

    /// `blocked`: the guard lacks the item. The budget is asked only if a lease would be granted.
    #[inline]
    pub fn decide(
        &self,
        options: &ReadOptions,
        blocked: bool,
        has_budget: impl FnOnce() -> bool,
        now: Millis,
    ) -> Decision {
        let early = |content: &Content| content.wants_refresh(options.min_fresh_ms, now);
        let without_lease = match self.state(options.no_stale, now) {
            EntryState::Writing { until } => return Decision::Wait { until },
            EntryState::Absent => return Decision::Absent,
            EntryState::Nothing if blocked => return Decision::Blocked,
            EntryState::Nothing => return self.obstacle(has_budget, now).unwrap_or(Decision::Load),
            EntryState::Fresh { until } if self.content.as_ref().is_some_and(early) => {
                Decision::Hit { until }
            }
            EntryState::Fresh { until } => return Decision::Hit { until },
            EntryState::Stale => Decision::Stale,
        };
        match self.obstacle(has_budget, now) {
            Some(_) => without_lease,
            None => Decision::Refresh,
        }
    }

    /// Why no lease can be granted now.
    fn obstacle(&self, has_budget: impl FnOnce() -> bool, now: Millis) -> Option<Decision> {
        if let Some(until) = self.backoff_until(now) {
            Some(Decision::BackOff { until })
        } else if let Some(&Lease { until, .. }) = self.live_lease(now) {
            Some(Decision::Wait { until })
        } else {
            (!has_budget()).then_some(Decision::OverBudget)
        }
    }

    /// Whether it has content that nothing has called into doubt, however old that is.
    pub fn is_trusted(&self, now: Millis) -> bool {
        self.content(now)
            .is_some_and(|content| !content.is_outdated())
    }

    pub fn wants_touch(&self, now: Millis) -> bool {
        self.content.is_some_and(|content| content.wants_touch(now))
    }

    pub fn content(&self, now: Millis) -> Option<&Content> {
        self.content
            .as_ref()
            .filter(|content| now < content.gone_at())
    }

    pub fn live_lease(&self, now: Millis) -> Option<&Lease> {
        self.leases.last().filter(|lease| now < lease.until)
    }

    /// The deadlines of the write marks that stand.
    pub fn marks(&self, now: Millis) -> impl Iterator<Item = Millis> {
        let deadlines = self.marks.iter().map(|mark| mark.until);
        deadlines.filter(move |&until| now < until)
    }

    pub fn backoff_until(&self, now: Millis) -> Option<Millis> {
        (now < self.backoff_until).then_some(self.backoff_until)
    }

    pub fn settle_until(&self, now: Millis) -> Option<Millis> {
        (now < self.settle_until).then_some(self.settle_until)
    }

    pub fn lowest_version(&self) -> Option<u64> {
        self.floor.map(|floor| floor.version)
    }
}
