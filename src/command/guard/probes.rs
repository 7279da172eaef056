//! Disarms a guard when a blocked read that was let through finds its row.

use super::{GuardResult, change_guard, check_guard};
use crate::command::context::CommandCtx;
use crate::command::error::Quoted;
use crate::command::server::{Key, RedisStr, Server};
use crate::model::guard::{Guard, GuardChange, State};
use crate::node::apply_record::Event;
use crate::node::followers::MAX_BEHIND;
use crate::node::probes::Probe;

/// The loader of a probe has found the row. A follower may not have got to it yet.
pub fn on_probe_found_row<S: Server>(ctx: &mut CommandCtx<S>, probe: &Probe) {
    let name = ctx.server.string(&probe.filter);
    let is_followed = |guard: &mut Guard| guard.follower.is_some();
    if matches!(
        ctx.server.read(&name).get().map(|it| it.map(is_followed)),
        Ok(Some(true))
    ) {
        let (until, filter) = (ctx.server.monotonic() + MAX_BEHIND, ctx.db_key(&name));
        ctx.node.probes.defer(until, filter, probe.item.clone());
    } else {
        disarm_if_lacking(ctx, &name, &probe.item);
    }
}

/// Checks one item that a follower should have added by now. False if there is none.
pub fn check_next_deferred_probe<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let Some((filter, item)) = ctx.node.probes.pop_deferred(ctx.server.monotonic()) else {
        return false;
    };
    ctx.with_key(&filter, |ctx, name| disarm_if_lacking(ctx, name, &item));
    true
}

fn disarm_if_lacking<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str, item: &[u8]) {
    if !matches!(check_guard(ctx, name, item), Ok(GuardResult::Blocked)) {
        return;
    }
    let (key, change) = (
        ctx.server.write(name),
        GuardChange::Become(State::MissedARow),
    );
    if change_guard(ctx, key, name, change, Event::GuardDisarm).is_ok() {
        ctx.node.stats.disarms += 1;
        let (filter, item) = (Quoted::from(name.bytes()), Quoted::from(item));
        ctx.server.warn(&format!(
            "guard {filter} is disarmed, as it lacks the item {item}, whose row exists: \
             something inserts rows without GUARD.ADD"
        ));
    }
}
