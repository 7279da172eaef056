//! `GUARD.*`: filters that keep lookups of rows that don't exist away from the database.
//!
//! Adding and deleting items is a pure function of the stored filter, so those commands are
//! replicated as they came. Everything else is replicated as its outcome.

mod arming;
mod followers;
mod info;
mod items;
mod lifecycle;
mod lookup;
mod probes;

pub use followers::{Heartbeat, ListFollowers};
pub use probes::{check_next_deferred_probe, on_probe_found_row};

use super::Visitor;
use super::context::CommandCtx;
use super::error::{CommandResult, Error};
use super::memory::FilterMemory;
use super::server::{Key, RedisStr, Server};
use super::spec::{Arg, KeyAccess};
use crate::model::filter::{Filter, Layout, Plan};
use crate::model::guard::{Guard, GuardChange, GuardResult};
use crate::model::time::NEVER;
use crate::node::apply_record::{Event, Op, Record};

pub const READ_FILTER: Arg = Arg::key("filter", KeyAccess::Read);
const WRITE_FILTER: Arg = Arg::key("filter", KeyAccess::Write);
pub const ITEM: Arg = Arg::bytes("item");

const DEFAULT_PLAN: Plan = Plan {
    layout: Layout::Blocked,
    capacity: 10_000,
    error: 0.01,
};

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<lifecycle::Create>();
    visitor.visit::<items::Add>();
    visitor.visit::<lookup::Exists>();
    visitor.visit::<lookup::MExists>();
    visitor.visit::<items::Del>();
    visitor.visit::<lookup::Check>();
    visitor.visit::<lookup::Get>();
    visitor.visit::<arming::Arm>();
    visitor.visit::<arming::Disarm>();
    visitor.visit::<lifecycle::Rebuild>();
    visitor.visit::<items::Load>();
    visitor.visit::<lifecycle::Cancel>();
    visitor.visit::<info::Info>();
}

/// Whether the guard may block a lookup on this node, now.
#[inline]
fn is_blocking<S: Server>(ctx: &CommandCtx<S>, guard: &Guard) -> bool {
    let is_caught_up = |follower| {
        ctx.node
            .followers
            .is_caught_up(follower, ctx.server.monotonic())
    };
    guard.state().blocks(ctx.node.is_primary())
        && guard.follower.as_deref().is_none_or(is_caught_up)
}

/// The timer's visit to a guard: notes whether it has a TTL. False if the key holds no guard.
pub fn note_ttl<S: Server>(ctx: &CommandCtx<S>, name: &S::Str) -> bool {
    let mut key = ctx.server.write(name);
    let has_ttl = key.expires_at() != NEVER;
    let Ok(Some(guard)) = key.get::<Guard>() else {
        return false;
    };
    guard.has_ttl = has_ttl;
    key.reschedule::<Guard>();
    true
}

/// Asks a guard about one item.
pub fn check_guard<S: Server>(
    ctx: &CommandCtx<S>,
    filter: &S::Str,
    item: &[u8],
) -> CommandResult<GuardResult> {
    let mut key = ctx.server.read(filter);
    Ok(
        match key.get::<Guard>()?.filter(|guard| is_blocking(ctx, guard)) {
            Some(guard) if guard.filter.contains(item) => GuardResult::Pass,
            Some(_) => GuardResult::Blocked,
            None => GuardResult::Unguarded,
        },
    )
}

pub fn check_guard_each<S: Server>(
    ctx: &CommandCtx<S>,
    filter: &S::Str,
    items: &[&S::Str],
) -> CommandResult<Vec<GuardResult>> {
    let mut key = ctx.server.read(filter);
    let Some(guard) = key.get::<Guard>()?.filter(|guard| is_blocking(ctx, guard)) else {
        return Ok(vec![GuardResult::Unguarded; items.len()]);
    };
    let mut results = Vec::with_capacity(items.len());
    guard
        .filter
        .contains_each::<FilterMemory<S>>(items.iter().map(|item| item.bytes()), |found| {
            results.push(if found {
                GuardResult::Pass
            } else {
                GuardResult::Blocked
            });
        });
    Ok(results)
}

fn new_filter<S: Server>(ctx: &CommandCtx<S>, plan: Plan) -> CommandResult<Filter> {
    let mut memory = FilterMemory::new(ctx.server);
    Filter::new(plan, ctx.server.random_bytes(), &mut memory)
        .map_err(|_| Error::FilterRefused(memory.refusal))
}

fn create_guard<S: Server>(ctx: &CommandCtx<S>, name: &S::Str, plan: Plan) -> CommandResult {
    let guard = Guard::new(new_filter(ctx, plan)?);
    let record = Record::put(&guard, NEVER, Event::GuardCreate);
    let mut key = ctx.server.write(name);
    key.put(guard);
    ctx.replicate_and_notify(key, name, &record, None);
    Ok(())
}

/// Applies a change on a primary or a replica.
pub fn apply(server: &impl Server, guard: &mut Guard, change: GuardChange) {
    if let Some(retired) = guard.apply(change) {
        server.free_in_background(retired.bytes() as usize, retired);
    }
}

/// Applies a change, and replicates it.
fn change_guard<S: Server>(
    ctx: &CommandCtx<S>,
    mut key: S::Key<'_>,
    name: &S::Str,
    change: GuardChange,
    event: Event,
) -> CommandResult {
    let record = Record::new(Op::Guard, event, |out| change.encode(out));
    apply(
        ctx.server,
        key.get::<Guard>()?.ok_or(Error::NoFilter)?,
        change,
    );
    ctx.replicate_and_notify(key, name, &record, None);
    Ok(())
}
