//! Which writes may be accepted, which must be, and what follows from them.

use super::{
    DEADLINE, FLOOR, Floor, KEYS, Known, Lease, MARGIN_MS, MARKED, Mark, NEVER, Oracle, RACED,
    SLOW_FILL, Value,
};
use crate::simulation::cache::requests::{Invalidating, Ms, Row, Storing, TagSet, tags_in};
use crate::simulation::{Verdict, promise};

const LATE_FILL_MS: Ms = 60_000;
const FLOOR_MS: Ms = 60_000;

impl Known {
    fn outdate(&mut self, stale_ms: Option<Ms>, now: Ms) {
        self.value = self.value.zip(stale_ms).map(|(old, stale_ms)| Value {
            surely_fresh_until: 0,
            fresh_until: 0,
            gone_at: old.gone_at.min(now + stale_ms),
            ..old
        });
    }
}

impl Oracle {
    pub fn filled(&mut self, token: u64, how: &Storing, accepted: bool) -> Verdict {
        let (mut lease, now) = (self.reported(token), self.clock.now);
        if let Some(lease) = &mut lease {
            let settle_ends = tags_in(how.tags).map(|tag| self.tags_settle_until[tag]);
            let end = settle_ends
                .filter(|&end| lease.granted_at < end)
                .min()
                .unwrap_or(NEVER);
            (lease.surely_until, lease.not_after) =
                (lease.surely_until.min(end), lease.not_after.min(end));
        }
        let is_valid = |lease: &Lease| !lease.void && now < lease.until + LATE_FILL_MS;
        if !accepted {
            let had_to = lease.is_some_and(|lease| {
                let may_be_purged = how.tags
                    & if lease.is_sealed {
                        TagSet::MAX
                    } else {
                        lease.purged
                    };
                is_valid(&lease)
                    && may_be_purged == 0
                    && now < lease.surely_until
                    && !self.may_be_too_old(lease.key, how)
            });
            return self.clock.owes(!had_to, SLOW_FILL);
        }
        let lease = lease.filter(is_valid).ok_or(RACED)?;
        promise(lease.purged & how.tags == 0, super::PURGED)?;
        promise(now < lease.not_after, DEADLINE)?;
        self.stored(
            lease.key,
            how,
            lease.granted_at,
            lease.surely_until..=lease.not_after,
        )
    }

    pub fn set(&mut self, key: usize, how: &Storing, accepted: bool) -> Verdict {
        if accepted {
            return self.stored(key, how, self.clock.now, NEVER..=NEVER);
        }
        let has_cause = self.is_marked(key) || self.may_be_too_old(key, how);
        (self.clock).owes(has_cause, "only a mark or a floor refuses a SET")
    }

    pub fn aborted(&mut self, token: u64, backoff_ms: Ms, accepted: bool) -> Verdict {
        self.check_needs_live_lease(token, accepted)?;
        if let Some(lease) = self.reported(token).filter(|_| accepted) {
            self.keys[lease.key].backoff_until = self.clock.now + backoff_ms;
        }
        Ok(())
    }

    pub fn renewed(&mut self, token: u64, lease_ms: Ms, accepted: bool) -> Verdict {
        self.check_needs_live_lease(token, accepted)?;
        let lease = self.leases.iter_mut().find(|lease| lease.token == token);
        if let Some(lease) = lease.filter(|_| accepted) {
            // It ran out, and lives again as the clock has stepped back. The node has let it go.
            if !self.clock.surely_before(lease.until) {
                (lease.holder, lease.budgeted) = (None, false);
            }
            lease.until = self.clock.now + lease_ms;
        }
        Ok(())
    }

    pub fn invalidated(&mut self, key: usize, how: &Invalidating) {
        self.void_leases(key);
        let (known, clock) = (&mut self.keys[key], self.clock);
        let until = clock.now + FLOOR_MS;
        let old = known
            .value
            .filter(|it| clock.surely_before(it.surely_fresh_until));
        let versions = [how.version, old.and_then(|old| old.version)].into_iter();
        (known.floors).extend(versions.flatten().map(|version| Floor { version, until }));
        for floor in &mut known.floors {
            floor.until = floor.until.min(until);
        }
        known.highest_version = known.highest_version.max(how.version);
        known.outdate(how.stale_ms, clock.now);
        if let Some(settle_ms) = how.settle_ms {
            known.settle_until = known.settle_until.max(clock.now + settle_ms);
            known.settle_ends.push(clock.now + settle_ms);
        }
    }

    pub fn purged(&mut self, tag: usize, how: &Invalidating) {
        let now = self.clock.now;
        self.leases
            .iter_mut()
            .for_each(|lease| lease.purged |= 1 << tag);
        for known in &mut self.keys {
            if let Some(old) = known.value.filter(|old| old.tags >> tag & 1 == 1) {
                let version = old.version.filter(|_| !old.row.deleted);
                let until = old.surely_fresh_until;
                known
                    .floors
                    .extend(version.map(|version| Floor { version, until }));
                known.outdate(how.stale_ms, now);
            }
        }
        let settle_until = how.settle_ms.filter(|&ms| ms > 0).map_or(0, |ms| now + ms);
        self.tags_settle_until[tag] = self.tags_settle_until[tag].max(settle_until);
    }

    pub fn began_write(&mut self, key: usize, token: u64, mark_ms: Ms) -> Verdict {
        self.invalidated(key, &Invalidating::default());
        let until = self.clock.now + mark_ms;
        self.keys[key].marks.push(Mark { token, until });
        self.issued(token)
    }

    pub fn mark_stands(&self, key: usize, token: u64) -> bool {
        let mut marks = self.keys[key].marks.iter();
        marks.any(|mark| mark.token == token && self.clock.surely_before(mark.until))
    }

    pub fn ended_write(
        &mut self,
        key: usize,
        token: u64,
        how: &Invalidating,
        stood: bool,
    ) -> Verdict {
        let is_true = stood == self.mark_stands(key, token);
        self.keys[key].marks.retain(|mark| mark.token != token);
        self.invalidated(key, how);
        (self.clock).owes(is_true, "ENDWRITE tells whether the mark stood")
    }

    /// From now on no fresh read may return a lower version of the row.
    pub fn promised(&mut self, key: usize, version: u64) {
        self.keys[key].promised = self.keys[key].promised.max(version);
    }

    /// Only the value may go, and the leases that have run out. Returns whether the key surely stays.
    pub fn evicted(&mut self, key: usize) -> bool {
        let (clock, stays) = (self.clock, self.is_leased(key) || self.is_marked(key));
        for lease in self.leases.iter_mut().filter(|lease| lease.key == key) {
            lease.void |= lease.until <= clock.now;
        }
        let known = &mut self.keys[key];
        if let Some(Value {
            version: Some(version),
            surely_fresh_until: until,
            ..
        }) = known.value.take()
        {
            known.floors.push(Floor { version, until });
        }
        if !stays {
            known.backoff_until = 0;
        }
        stays
    }

    /// A lease was granted, and its waiter never heard of it.
    pub fn undelivered(&mut self, token: u64) {
        self.reported(token);
    }

    /// A plain string, whose age the module can't know.
    pub fn is_plain(&self, key: usize) -> bool {
        self.keys[key]
            .value
            .is_some_and(|value| value.fresh_until == NEVER)
    }

    /// By `DEL` or a flush, or by a plain `SET` of `row`.
    pub fn removed(&mut self, key: usize, row: Option<Row>) {
        self.void_leases(key);
        self.keys[key] = Known {
            value: row.map(|row| Value {
                row,
                version: None,
                surely_fresh_until: NEVER,
                fresh_until: NEVER,
                gone_at: NEVER,
                idle_ms: None,
                last_read: 0,
                tags: 0,
            }),
            promised: self.keys[key].promised,
            // The node keeps these when the key has no entry, where no `DEL` reaches them.
            settle_ends: std::mem::take(&mut self.keys[key].settle_ends),
            highest_version: self.keys[key].highest_version,
            ..Known::default()
        };
    }

    /// Leases are void, and values are stale.
    pub fn recovered(&mut self) {
        self.leases.clear();
        self.margin_ends_at = self.margin_ends_at.max(self.clock.now + MARGIN_MS);
        for key in 0..KEYS {
            let is_plain = self.is_plain(key);
            if let Some(value) = self.keys[key].value.as_mut().filter(|_| !is_plain) {
                (value.surely_fresh_until, value.fresh_until) = (0, 0);
            }
        }
    }

    /// Leases stand, but connections and budgets belong to a node.
    pub fn handed_over(&mut self) {
        for lease in &mut self.leases {
            (lease.holder, lease.budgeted) = (None, false);
            lease.is_sealed = lease.purged != 0;
        }
    }

    fn reported(&mut self, token: u64) -> Option<Lease> {
        let index = self.leases.iter().position(|lease| lease.token == token)?;
        Some(self.leases.remove(index))
    }

    fn check_needs_live_lease(&self, token: u64, accepted: bool) -> Verdict {
        const LIVE: &str = "ABORT and RENEW work with the live lease, and with no other";
        let may_be_live = |it: &Lease| it.token == token && !it.void && self.clock.now < it.until;
        promise(!accepted || self.leases.iter().any(may_be_live), LIVE)?;
        let is_live = self.live().any(|lease| lease.token == token);
        self.clock.owes(accepted || !is_live, LIVE)
    }

    fn may_be_too_old(&self, key: usize, how: &Storing) -> bool {
        how.version < self.keys[key].highest_version
    }

    fn stored(
        &mut self,
        key: usize,
        how: &Storing,
        began_at: Ms,
        deadline: std::ops::RangeInclusive<Ms>,
    ) -> Verdict {
        let (surely_until, not_after) = deadline.into_inner();
        let stale_at = Some(self.margin_ends_at)
            .filter(|&end| began_at < end)
            .unwrap_or(NEVER);
        promise(!self.is_marked(key), MARKED)?;
        self.void_leases(key);
        let (known, clock) = (&mut self.keys[key], self.clock);
        known
            .floors
            .retain(|floor| clock.surely_before(floor.until));
        let old = known
            .value
            .filter(|it| clock.surely_before(it.surely_fresh_until));
        let floor = known.floors.iter().map(|floor| floor.version).max();
        promise(
            how.version >= floor.max(old.and_then(|old| old.version)),
            FLOOR,
        )?;

        let least_life_ms = (how.life_ms - how.life_ms / 10).min(how.idle_ms.unwrap_or(NEVER));
        known.value = Some(Value {
            row: how.row,
            version: how.version,
            surely_fresh_until: surely_until.min(clock.now + least_life_ms).min(stale_at),
            fresh_until: not_after.min(clock.now + how.life_ms).min(stale_at),
            gone_at: not_after.min(clock.now + how.life_ms + how.stale_ms.unwrap_or(0)),
            idle_ms: how.idle_ms,
            last_read: clock.now,
            tags: how.tags,
        });
        known.highest_version = known.highest_version.max(how.version);
        known.backoff_until = 0;
        Ok(())
    }
}
