//! One reader's attempt at one key, whether it has just arrived or has been waiting.

use std::rc::Rc;

use super::edit::save_entry;
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::memory::require_room_for_key;
use crate::command::reply::Read;
use crate::command::server::{CachedEntry, Key, RedisStr, Server};
use crate::model::entry::{Decision, Entry, EntryState};
use crate::model::guard::GuardResult;
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;
use crate::node::db_key::ClientId;
use crate::node::inflight_loads::KeyId;
use crate::node::inflight_loads::Load;
use crate::node::record::Event;
use crate::node::requests::ReadRequest;
use crate::node::stats::Status;

/// Most loads and writes end long before their deadline, so a reader should look again by then.
const RETRY_MS: Millis = 100;

/// Whose attempt it is.
#[derive(Clone, Copy)]
pub enum Origin {
    /// The caller of `CACHE.LOCKGET`.
    Caller,
    /// The caller of `CACHE.MLOCKGET`, whose room for new keys has been checked.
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

/// The read, if it is a hit that changes nothing.
#[inline]
pub fn plain_hit<'a>(
    request: &ReadRequest,
    cached: &CachedEntry<'a>,
    now: Millis,
) -> Option<Read<&'a [u8]>> {
    match cached.entry.decide(&request.options, false, || true, now) {
        Decision::Hit { until } if !cached.entry.wants_touch(now) => {
            Some(hit(cached.value, until, now))
        }
        _ => None,
    }
}

/// Hands the read to `deliver`, or returns until when at the latest the reader would have to wait.
pub fn attempt<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    request: &ReadRequest,
    guard: GuardResult,
    origin: Origin,
    deliver: impl FnOnce(&Read<&[u8]>),
) -> CommandResult<Option<Millis>> {
    let (key, now) = (ctx.server.write(name), ctx.now());
    let CachedEntry {
        mut entry,
        value,
        plain,
    } = key.entry()?.unwrap_or_default();
    let mut options = request.options;
    if plain {
        // It has no room for a lease, and older code may still be reading it with GET.
        options.min_fresh_ms = 0;
    }
    let loads = &mut ctx.node.loads;
    let has_budget =
        || (request.budget.as_ref()).is_none_or(|(name, size)| loads.running(name, now) < *size);
    let decision = entry.decide(&options, guard == GuardResult::Blocked, has_budget, now);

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
            with_value(
                Status::Refresh,
                value,
                grant(ctx, name, request, &mut entry, origin)?,
            )
        }
        Decision::Load => {
            if matches!(origin, Origin::Caller) && !key.exists() {
                require_room_for_key(ctx.server)?;
            }
            event = Some(Event::CacheLease);
            ctx.node.stats.unguarded_loads += u64::from(guard == GuardResult::Unguarded);
            Read::bare(Status::Load, grant(ctx, name, request, &mut entry, origin)?)
        }
        Decision::Wait { until } => return Ok(Some(until)),
        Decision::BackOff { until } => {
            let left_ms = until - now;
            Read::bare(Status::Busy, left_ms + ctx.node.rng.u64(..=left_ms / 10))
        }
        Decision::OverBudget => busy(ctx, NEVER),
    };
    ctx.node.stats.count_read(read.status);
    deliver(&read);
    if let Some(event) = event {
        entry.drop_ended(now);
        save_entry(ctx, key, name, entry, None, event);
    }
    Ok(None)
}

/// Adds a lease to the entry, and its load to the node.
fn grant<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    request: &ReadRequest,
    entry: &mut Entry,
    origin: Origin,
) -> CommandResult<Token> {
    let (token, now) = (ctx.new_token()?, ctx.now());
    entry.drop_ended(now);
    entry.grant(token, &request.options, now);
    let load = Load {
        key: KeyId::new(ctx.server.db(), name.bytes()),
        until: now + request.options.lease_ms,
        holder: Some(match origin {
            Origin::Waiter(client) => client,
            Origin::Caller | Origin::Batch => ctx.server.client(),
        }),
        budget: request.budget.as_ref().map(|(name, _)| Rc::from(&**name)),
    };
    ctx.node.loads.begin(token, load);
    Ok(token)
}

/// The `busy` reply for an obstacle that lasts until then at the latest.
fn busy<S: Server, V: AsRef<[u8]>>(ctx: &mut CommandCtx<S>, until: Millis) -> Read<V> {
    let at_most = until.saturating_sub(ctx.now()).clamp(1, RETRY_MS);
    Read::bare(
        Status::Busy,
        ctx.node.rng.u64(at_most.div_ceil(2)..=at_most),
    )
}

/// As `busy`, and counted as a read.
pub fn count_busy<S: Server>(ctx: &mut CommandCtx<S>, until: Millis) -> Read<Rc<[u8]>> {
    ctx.node.stats.count_read(Status::Busy);
    busy(ctx, until)
}

/// Replies to a read-only read, with `on_miss` if there is nothing usable.
pub fn read_without_lease<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    no_stale: bool,
    on_miss: Status,
) -> CommandResult {
    let (key, now) = (ctx.server.read(name), ctx.now());
    let CachedEntry { entry, value, .. } = key.entry()?.unwrap_or_default();
    let read = match entry.state(no_stale, now) {
        EntryState::Fresh { until } => hit(value, until, now),
        EntryState::Stale => with_value(Status::Stale, value, 0),
        EntryState::Absent => Read::bare(Status::Absent, 0),
        EntryState::Writing { until } => busy(ctx, until),
        EntryState::Nothing => Read::bare(on_miss, 0),
    };
    ctx.node.stats.count_read(read.status);
    read.send(ctx.server);
    Ok(())
}
