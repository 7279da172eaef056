//! What a reader may be told.

use super::{
    BACKOFF, Lease, MARKED, NEVER, OLD_ROW, ONE_LEASE, OUTLIVED, OVER_BUDGET, Oracle, Value,
    WAKE_UP,
};
use crate::simulation::cache::requests::{BUDGET, Ms, Reading};
use crate::simulation::{Verdict, promise};

impl Value {
    /// An `IDLE` value may last a tenth longer than asked.
    fn is_idle(&self, now: Ms) -> bool {
        (self.idle_ms).is_some_and(|idle_ms| now >= self.last_read + idle_ms + idle_ms / 10)
    }
}

impl Oracle {
    /// The reply to a `LOCKGET`, at once or after a wait. `has_line`: others may be waiting for its budget.
    pub fn read(
        &mut self,
        key: usize,
        client: u64,
        how: &Reading,
        has_line: bool,
        reply: &[String],
    ) -> Verdict {
        let status = reply[0].as_str();
        self.check_content(key, how.no_stale, reply)?;
        if let Some(value) = self.keys[key].value.as_mut().filter(|_| reply[1] != "-") {
            value.last_read = value.last_read.max(self.clock.now);
        }
        match status {
            "load" | "refresh" => self.granted(key, client, how, reply[2].parse().unwrap()),
            "stale" | "busy" => (self.clock).owes(
                has_line || self.has_obstacle(key, how),
                "a reader gets the lease unless something is in the way",
            ),
            _ => Ok(()),
        }
    }

    /// The part of a read that `CACHE.GET` shares.
    pub fn check_content(&self, key: usize, no_stale: bool, reply: &[String]) -> Verdict {
        let (status, known, now) = (reply[0].as_str(), &self.keys[key], self.clock.now);
        promise(status == "busy" || !self.is_marked(key), MARKED)?;
        if matches!(status, "load" | "busy" | "miss") {
            let is_fresh = (known.value).is_some_and(|value| now < value.surely_fresh_until);
            return self.clock.owes(!is_fresh, "a fresh value is served");
        }
        let value = known.value.ok_or(super::DROPPED)?;
        let stored = match value.row.deleted {
            true => status == "absent",
            false => reply[1] == value.row.version.to_string(),
        };
        promise(stored, "a read returns what was last stored")?;
        let as_fresh = no_stale || matches!(status, "hit" | "absent");
        promise(!as_fresh || value.row.version >= known.promised, OLD_ROW)?;
        let end = if as_fresh {
            value.fresh_until
        } else {
            value.gone_at
        };
        promise(now < end && !value.is_idle(now), OUTLIVED)
    }

    fn granted(&mut self, key: usize, holder: u64, how: &Reading, token: u64) -> Verdict {
        promise(!self.is_leased(key), ONE_LEASE)?;
        promise(!self.is_backing_off(key), BACKOFF)?;
        promise(!self.is_over_budget(how), OVER_BUDGET)?;
        let (known, now) = (&self.keys[key], self.clock.now);
        let open_windows = || known.settle_ends.iter().copied().filter(|&end| now < end);
        let settle_until = open_windows()
            .max()
            .filter(|_| self.clock.surely_before(known.settle_until));
        self.leases.push(Lease {
            granted_at: now,
            surely_until: open_windows().chain(how.not_after).min().unwrap_or(NEVER),
            token,
            key,
            holder: Some(holder),
            until: self.clock.now + how.lease_ms,
            not_after: (how.not_after.unwrap_or(NEVER)).min(settle_until.unwrap_or(NEVER)),
            budgeted: how.budgeted,
            void: false,
            purged: 0,
            is_sealed: false,
        });
        self.issued(token)
    }

    pub fn parked(&self, client: u64) -> Verdict {
        let holds_a_lease = self.live().any(|lease| lease.holder == Some(client));
        promise(!holds_a_lease, "the holder of a live lease is never parked")
    }

    /// To be asked once the module has had its timer.
    pub fn still_waits(&self, key: usize, how: &Reading, deadline: Ms) -> Verdict {
        promise(self.clock.now < deadline, WAKE_UP)?;
        (self.clock).owes(
            self.is_marked(key) || self.is_leased(key) || self.is_over_budget(how),
            WAKE_UP,
        )
    }

    fn is_backing_off(&self, key: usize) -> bool {
        self.clock.surely_before(self.keys[key].backoff_until)
    }

    fn is_over_budget(&self, how: &Reading) -> bool {
        how.budgeted && self.running().filter(|lease| lease.budgeted).count() >= BUDGET
    }

    fn has_obstacle(&self, key: usize, how: &Reading) -> bool {
        self.is_marked(key)
            || self.is_leased(key)
            || self.is_backing_off(key)
            || self.is_over_budget(how)
    }
}
