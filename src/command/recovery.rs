//! Changes of role, and recoveries: the moments at which acknowledged writes may have been lost.

use std::mem::take;

use super::context::CommandCtx;
use super::server::Server;
use super::{eviction, handover, node_sync};
use crate::model::codec::Writer;
use crate::model::recovery::{Cause, Recovery};
use crate::model::stored::Format;
use crate::node::ModuleState;
use crate::node::apply_record::RECOVER;
use crate::node::followers::Followers;
use crate::node::grants::PendingGrants;
use crate::node::handover::Handover;
use crate::node::outbox::Outbox;
use crate::node::settings::RECOVERY_MARGIN_MS;

pub fn on_promoted<S: Server>(ctx: &mut CommandCtx<S>) {
    ctx.node.primary_since = Some(ctx.server.monotonic());
    eviction::clear_expected_del(ctx);
    ctx.node.followers = Followers::default();
    if handover::is_lossless(ctx) {
        ctx.node.stats.handovers += 1;
    } else {
        recover(ctx, Cause::Promotion, "a promotion");
    }
}

pub fn on_demoted<S: Server>(ctx: &mut CommandCtx<S>) {
    let node = &mut *ctx.node;
    node.primary_since = None;
    let bound_locks = take(&mut node.bound_locks);
    ctx.server
        .free_in_background(bound_locks.len() * 256, bound_locks);
    node.grants = PendingGrants::default();
    node.outbox = Outbox::default();
    while node.cluster_purges.pop_message().is_some() {}
    node.handover = Handover::default();
    node.followers = Followers::default();
    node.loads.void_all(None);
}

/// Starts a recovery. `event` completes "after ..." in the log.
///
/// Replicas hear of it later. Anything replicated now would count as a write by the running
/// command, and the server would send them that `REPLICAOF` too.
pub fn recover<S: Server>(ctx: &mut CommandCtx<S>, cause: Cause, event: &str) {
    let recovery = Recovery {
        at: ctx.now(),
        margin_ms: RECOVERY_MARGIN_MS.get(),
        cause,
    };
    apply(ctx, recovery);
    ctx.node
        .tokens
        .skip_lost(ctx.server.now_us(), recovery.margin_ms * 1_000);
    ctx.node.stats.recoveries += 1;
    if ctx.server.has_held_values() {
        ctx.node.outbox.recoveries.push(recovery);
    } else {
        // Replicas need only the margin. A late recovery would hit values that came after it.
        node_sync::resend_all(ctx);
    }
    ctx.server.set_timer(0);
    ctx.server.warn(&format!(
        "recovery after {event}: cached values are stale, guards without KEEP are disarmed until \
         they are rebuilt, leases are void, free locks are in quarantine, and sequences skip ahead"
    ));
}

/// Applies a recovery of this node's own, or of its primary.
pub fn apply<S: Server>(ctx: &mut CommandCtx<S>, recovery: Recovery) {
    eviction::clear_expected_del(ctx);
    ctx.server.recover(recovery);
    ctx.node.followers = Followers::default();
    start_margin(ctx.node, recovery);
}

/// Margins that overlap make one, as long and as strict as both.
pub fn start_margin(node: &mut ModuleState, recovery: Recovery) {
    let known = node.last_recovery.unwrap_or(recovery);
    let (first, last) = if known.at <= recovery.at {
        (known, recovery)
    } else {
        (recovery, known)
    };
    let is_promotion = first.cause == Cause::Promotion && last.at < first.margin_ends_at();
    node.last_recovery = Some(Recovery {
        at: last.at,
        margin_ms: last.margin_ends_at().max(first.margin_ends_at()) - last.at,
        cause: if is_promotion {
            Cause::Promotion
        } else {
            last.cause
        },
    });
}

/// Keeps a clock that steps back to before the recovery from stretching its margin.
pub fn on_cron<S: Server>(ctx: &mut CommandCtx<S>) {
    let now = ctx.now();
    if let Some(recovery) = &mut ctx.node.last_recovery {
        recovery.at = recovery.at.min(now);
    }
}

/// Must come before anything else that this node replicates after a recovery.
#[inline(always)]
pub fn replicate_pending<S: Server>(ctx: &mut CommandCtx<S>) {
    if !ctx.node.outbox.recoveries.is_empty() && ctx.may_write() {
        replicate_recoveries(ctx);
    }
}

#[cold]
fn replicate_recoveries<S: Server>(ctx: &mut CommandCtx<S>) {
    for recovery in take(&mut ctx.node.outbox.recoveries) {
        let mut record = Writer::default();
        record.byte(Format::CURRENT as u8);
        recovery.encode(&mut record);
        ctx.server
            .replicate_command(RECOVER, &[&ctx.server.string(record.bytes())]);
    }
}
