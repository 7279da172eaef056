//! One reader's attempt at one key, whether it has just arrived or has been waiting.

use std::rc::Rc;

use crate::command::change::Event;
use crate::command::error::Outcome;
use crate::command::memory::require_room_for_key;
use crate::command::node::Call;
use crate::command::reply::{Read, Status};
use crate::command::server::{Cached, Key, Server};
use crate::model::entry::{Decision, Entry, Sight, Wish};
use crate::model::guard::Verdict;
use crate::model::ledger::Load;
use crate::model::place::{ClientId, Name};
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;

/// Most loads and writes end long before their deadline, so a reader should look again by then.
const RETRY_MS: Millis = 100;

pub struct Reader {
    pub wish: Wish,
    /// Its name and size.
    pub budget: Option<(Name, u64)>,
}

/// Whose attempt it is.
#[derive(Clone, Copy)]
pub enum Asker {
    Caller,
    /// A caller whose room for new keys has been checked.
    Batch,
    Waiter(ClientId),
}

fn hit(value: &[u8], until: Millis, now: Millis) -> Read<&[u8]> {
    Read {
        status: Status::Hit,
        value: Some(value),
        number: if until == NEVER {
            -1
        } else {
            (until - now) as i64
        },
    }
}

fn with_value(status: Status, value: &[u8], number: u64) -> Read<&[u8]> {
    let value = Some(value);
    Read {
        value,
        ..Read::bare(status, number)
    }
}

impl Reader {
    /// The read, if it is a hit that changes nothing.
    #[inline]
    pub fn plain_hit<'a>(&self, cached: &Cached<'a>, now: Millis) -> Option<Read<&'a [u8]>> {
        match cached.entry.decide(&self.wish, false, || true, now) {
            Decision::Hit { until } if !cached.entry.wants_touch(now) => {
                Some(hit(cached.value, until, now))
            }
            _ => None,
        }
    }

    /// Hands the read to `deliver`, or returns until when at the latest the reader would have to wait.
    pub fn attempt<S: Server>(
        &self,
        call: &mut Call<S>,
        name: &S::Text,
        verdict: Verdict,
        asker: Asker,
        deliver: impl FnOnce(&Read<&[u8]>),
    ) -> Outcome<Option<Millis>> {
        let (key, now) = (call.server.write(name), call.now());
        let (mut entry, value, plain) = match key.cached()? {
            Some(Cached {
                entry,
                value,
                plain,
            }) => (entry, value, plain),
            None => Default::default(),
        };
        let mut wish = self.wish;
        if plain {
            // It has no room for a lease, and older code may still be reading it with GET.
            wish.min_fresh_ms = 0;
        }
        let ledger = &mut call.node.ledger;
        let has_budget = || {
            self.budget
                .as_ref()
                .is_none_or(|(name, size)| ledger.spent(name, now) < *size)
        };
        let decision = entry.decide(&wish, verdict == Verdict::Blocked, has_budget, now);

        let mut event = None;
        if matches!(
            decision,
            Decision::Hit { .. } | Decision::Stale | Decision::Refresh
        ) && entry.wants_touch(now)
        {
            entry.touch(now);
            event = Some(Event::Silent);
        }
        let read = match decision {
            Decision::Hit { until } => hit(
                value,
                entry
                    .content(now)
                    .map_or(until, |content| content.fresh_until()),
                now,
            ),
            Decision::Absent => Read::bare(Status::Absent, 0),
            Decision::Blocked => Read::bare(Status::Blocked, 0),
            Decision::Stale => with_value(Status::Stale, value, 0),
            Decision::Refresh => {
                event = Some(Event::CacheLease);
                with_value(Status::Refresh, value, self.grant(call, &mut entry, asker))
            }
            Decision::Load => {
                if matches!(asker, Asker::Caller) && !key.exists() {
                    require_room_for_key(call.server)?;
                }
                event = Some(Event::CacheLease);
                call.node.stats.unguarded_loads += u64::from(verdict == Verdict::Unguarded);
                Read::bare(Status::Load, self.grant(call, &mut entry, asker))
            }
            Decision::Wait { until } => return Ok(Some(until)),
            Decision::BackOff { until } => {
                let left_ms = until - now;
                Read::bare(Status::Busy, left_ms + call.node.rng.u64(..=left_ms / 10))
            }
            Decision::OverBudget => call.busy(NEVER),
        };
        call.node.stats.count_read(read.status);
        deliver(&read);
        if let Some(event) = event {
            entry.drop_ended(now);
            call.save_entry(key, name, entry, None, event);
        }
        Ok(None)
    }

    fn grant<S: Server>(&self, call: &mut Call<S>, entry: &mut Entry, asker: Asker) -> Token {
        let (token, now) = (call.new_token(), call.now());
        entry.drop_ended(now);
        entry.grant(token, &self.wish, now);
        let load = Load {
            db: call.server.db(),
            until: now + self.wish.lease_ms,
            holder: Some(match asker {
                Asker::Waiter(client) => client,
                Asker::Caller | Asker::Batch => call.server.client(),
            }),
            budget: self.budget.as_ref().map(|(name, _)| Rc::from(&**name)),
        };
        call.node.ledger.begin(token, load);
        token
    }
}

impl<S: Server> Call<'_, S> {
    /// For an obstacle that lasts until then at the latest.
    fn busy<V: AsRef<[u8]>>(&mut self, until: Millis) -> Read<V> {
        let at_most = until.saturating_sub(self.now()).clamp(1, RETRY_MS);
        Read::bare(
            Status::Busy,
            self.node.rng.u64(at_most.div_ceil(2)..=at_most),
        )
    }

    pub(super) fn count_busy(&mut self, until: Millis) -> Read<Rc<[u8]>> {
        self.node.stats.count_read(Status::Busy);
        self.busy(until)
    }

    pub(in crate::command) fn read_without_lease(
        &mut self,
        name: &S::Text,
        no_stale: bool,
        on_miss: Status,
    ) -> Outcome {
        let (key, now) = (self.server.read(name), self.now());
        let cached = key.cached()?;
        let sight = cached
            .as_ref()
            .map_or(Sight::Nothing, |cached| cached.entry.look(no_stale, now));
        let value = cached.as_ref().map_or(&[][..], |cached| cached.value);
        let read = match sight {
            Sight::Fresh { until } => hit(value, until, now),
            Sight::Stale => with_value(Status::Stale, value, 0),
            Sight::Absent => Read::bare(Status::Absent, 0),
            Sight::Writing { until } => self.busy(until),
            Sight::Nothing => Read::bare(on_miss, 0),
        };
        self.node.stats.count_read(read.status);
        read.send(self.server);
        Ok(())
    }
}
