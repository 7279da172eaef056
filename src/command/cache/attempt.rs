//! One reader's attempt at one key, whether it has just arrived or has been waiting.

use std::rc::Rc;

use super::edit::{entry_in, node_windows, save_entry};
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::memory::{require_room_for_key, require_room_to_pin};
use crate::command::reply::Read;
use crate::command::reply::Reply;
use crate::command::server::{CachedEntry, Key, RedisStr, Server};
use crate::model::entry::TagsRef;
use crate::model::entry::hex;
use crate::model::entry::{Decision, Entry, EntryState, ReadOptions};
use crate::model::guard::GuardResult;
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;
use crate::node::apply_record::Event;
use crate::node::db_key::ClientId;
use crate::node::inflight_loads::{KeyId, Load};
use crate::node::probes::Probe;
use crate::node::requests::ReadRequest;
use crate::node::settings::RECOVERY_LOADS;
use crate::node::stats::Status;

/// The longest retry delay in a `busy` reply: most loads and writes end well before their deadline.
const RETRY_MS: Millis = 100;

/// What a lease takes beside its key's name: the key, the entry, and the node's record of the load.
const BYTES_PER_LOAD: usize = 400;

/// What a read's guard said, and about what.
#[derive(Clone, Copy)]
pub struct GuardCheck<'a> {
    pub result: GuardResult,
    pub filter: &'a [u8],
    pub item: &'a [u8],
}

impl GuardCheck<'_> {
    /// For a read without `GUARD`.
    pub const NONE: Self = Self {
        result: GuardResult::Pass,
        filter: b"",
        item: b"",
    };
}

/// Whose attempt it is.
#[derive(Clone, Copy)]
pub enum Origin {
    /// The caller of `CACHE.LOCKGET`.
    Caller,
    /// The caller of `CACHE.MLOCKGET`, whose room for new keys has been checked.
    Batch,
    Waiter(ClientId),
}

#[inline(always)]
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

/// The read, if it is a hit that changes nothing. `attempt` would come to the same, but slower.
#[inline(always)]
pub fn plain_hit<'k, S: Server>(
    ctx: &CommandCtx<S>,
    key: &'k impl Key,
    min_fresh_ms: Millis,
) -> Option<Read<&'k [u8]>> {
    let (now, (settled, value)) = (ctx.now(), key.settled_entry()?);
    let until = settled.content.plain_hit(min_fresh_ms, now)?;
    let is_purged = ctx
        .node
        .purges
        .stale_until_in(settled.tags, || ctx.server.db())
        != NEVER;
    (!is_purged).then(|| hit(value, until, now))
}

#[inline(always)]
pub fn send_counted<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str, read: &Read<&[u8]>) {
    ctx.node.stats.count_read(name.bytes(), read.status);
    read.send_before(0, ctx.server);
}

/// Hands the read to `deliver`, or returns until when at the latest the reader would have to wait:
/// `NEVER` if that is for a slot of its budget.
#[inline(never)]
pub fn attempt<S: Server>(
    ctx: &mut CommandCtx<S>,
    key: S::Key<'_>,
    name: &S::Str,
    request: &ReadRequest,
    guard: GuardCheck,
    origin: Origin,
    deliver: impl FnOnce(&Read<&[u8]>),
) -> CommandResult<Option<Millis>> {
    let now = ctx.now();
    let CachedEntry {
        mut entry,
        value,
        plain,
    } = entry_in(ctx, &key)?.unwrap_or_default();
    let has_slot = |ctx: &mut CommandCtx<S>| has_slot(ctx, request, origin);
    let mut options = request.options;
    if plain {
        // It has no room for a lease, and older code may still be reading it with GET.
        options.min_fresh_ms = 0;
    }
    let mut decision = decide(
        ctx,
        has_slot,
        &entry,
        &options,
        guard.result == GuardResult::Blocked,
    );
    let is_probe = decision == Decision::Blocked
        && !matches!(origin, Origin::Waiter(_))
        && ctx.node.probes.is_due(guard.filter, guard.item, now)
        && ctx
            .require_primary()
            .and_then(|()| require_room_for_lease(ctx, false))
            .is_ok()
        && decide(ctx, has_slot, &entry, &options, false) == Decision::Load;
    if is_probe {
        decision = Decision::Load;
    }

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
            match origin {
                Origin::Caller => require_room_for_lease(ctx, key.exists())?,
                Origin::Waiter(_) if !key.exists() => require_room_for_lease(ctx, false)?,
                Origin::Waiter(_) | Origin::Batch => {}
            }
            event = Some(Event::CacheLease);
            ctx.node.stats.unguarded_loads += u64::from(guard.result == GuardResult::Unguarded);
            let token = grant(ctx, name, request, &mut entry, origin)?;
            if is_probe {
                let probe = Probe {
                    filter: guard.filter.into(),
                    item: guard.item.into(),
                };
                ctx.node.probes.begin(token, probe, &mut ctx.node.rng, now);
                ctx.node.stats.probes += 1;
            }
            Read::bare(Status::Load, token)
        }
        Decision::Wait { until } => return Ok(Some(until)),
        Decision::BackOff { until } => {
            let left_ms = until - now;
            Read::bare(Status::Busy, left_ms + ctx.node.rng.u64(..=left_ms / 10))
        }
        Decision::OverBudget if !has_slot(ctx) => return Ok(Some(NEVER)),
        Decision::OverBudget => busy(ctx, NEVER),
    };
    ctx.node.stats.count_read(name.bytes(), read.status);
    deliver(&read);
    if let Some(event) = event {
        entry.drop_ended(now);
        save_entry(ctx, key, name, entry, None, event);
    }
    Ok(None)
}

/// Whether the reader's budget has a free slot that nobody who came earlier is waiting for.
fn has_slot<S: Server>(ctx: &mut CommandCtx<S>, request: &ReadRequest, origin: Origin) -> bool {
    let waiter = match origin {
        Origin::Waiter(client) => Some(client),
        Origin::Caller | Origin::Batch => None,
    };
    request.budget.as_ref().is_none_or(|(name, size)| {
        ctx.node.loads.running(name, ctx.now()) < *size
            && !ctx.node.wait_queues.is_anyone_ahead(name, waiter)
    })
}

/// What the entry tells this reader to do, given how many loads the node has running.
#[inline]
fn decide<S: Server>(
    ctx: &mut CommandCtx<S>,
    has_slot: impl FnOnce(&mut CommandCtx<S>) -> bool,
    entry: &Entry,
    options: &ReadOptions,
    blocked: bool,
) -> Decision {
    let now = ctx.now();
    let has_budget = || {
        let content = entry.content(now);
        // A reader who has a value to go on with isn't refused with `OOM`; it just doesn't reload.
        let has_room = content.is_none() || require_room_to_pin(ctx).is_ok();
        has_room
            && has_slot(ctx)
            && (!content.is_some_and(|content| content.needs_recovery_reload(now))
                || ctx.node.loads.healing(now) < RECOVERY_LOADS.get())
    };
    entry.decide(options, blocked, has_budget, now)
}

pub fn require_room_for_lease<S: Server>(ctx: &CommandCtx<S>, key_exists: bool) -> CommandResult {
    if !key_exists {
        require_room_for_key(ctx.server)?;
    }
    require_room_to_pin(ctx)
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
    let settle_until = node_windows(ctx, name).settle_until(now).unwrap_or(NEVER);
    let not_after = request.options.not_after.min(settle_until);
    entry.grant(
        token,
        &ReadOptions {
            not_after,
            ..request.options
        },
        now,
    );
    let budget_bytes = request.budget.as_ref().map_or(0, |(name, _)| name.len());
    let load = Load {
        key: KeyId::new(ctx.server.db(), name.bytes()),
        until: now + request.options.lease_ms,
        holder: Some(match origin {
            Origin::Waiter(client) => client,
            Origin::Caller | Origin::Batch => ctx.server.client(),
        }),
        budget: request.budget.as_ref().map(|(name, _)| Rc::from(&**name)),
        needs_recovery_reload: entry
            .content(now)
            .is_some_and(|content| content.needs_recovery_reload(now)),
        bytes: (BYTES_PER_LOAD + name.bytes().len() + budget_bytes) as u64,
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
    ctx.node.stats.count_busy();
    busy(ctx, until)
}

/// Replies to a read-only read, with `on_miss` if there is nothing usable.
pub fn read_without_lease<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    no_stale: bool,
    with_tags: bool,
    on_miss: Status,
) -> CommandResult {
    let (key, now) = (ctx.server.read(name), ctx.now());
    if let Some(hit) = plain_hit(ctx, &key, 0).filter(|_| !with_tags) {
        send_counted(ctx, name, &hit);
        return Ok(());
    }
    let CachedEntry { entry, value, .. } = entry_in(ctx, &key)?.unwrap_or_default();
    let read = match entry.state(no_stale, now) {
        EntryState::Fresh { until } => hit(value, until, now),
        EntryState::Stale => with_value(Status::Stale, value, 0),
        EntryState::Absent => Read::bare(Status::Absent, 0),
        EntryState::Writing { until } => busy(ctx, until),
        EntryState::Nothing => Read::bare(on_miss, 0),
    };
    ctx.node.stats.count_read(name.bytes(), read.status);
    read.send_before(with_tags.into(), ctx.server);
    if with_tags {
        let tags = Vec::from_iter(
            entry
                .tags()
                .into_iter()
                .flat_map(TagsRef::purged_by)
                .map(hex),
        );
        ctx.server.reply(Reply::Array(tags.len()));
        tags.iter()
            .for_each(|tag| ctx.server.reply(Reply::Bytes(tag)));
    }
    Ok(())
}
