//! Changes of role, and recoveries: the moments at which acknowledged writes may have been lost.

use std::mem::take;

use super::context::CommandCtx;
use super::server::Server;
use crate::model::codec::Writer;
use crate::model::recovery::Recovery;
use crate::model::stored::Format;
use crate::node::grants::PendingGrants;
use crate::node::record::RECOVER;
use crate::node::settings::RECOVERY_MARGIN_MS;

pub fn on_promoted<S: Server>(ctx: &mut CommandCtx<S>) {
    ctx.node.primary_since = Some(ctx.server.monotonic());
    ctx.node.evictions.expected = None;
}

pub fn on_demoted<S: Server>(ctx: &mut CommandCtx<S>) {
    let node = &mut *ctx.node;
    node.primary_since = None;
    let bound_locks = take(&mut node.bound_locks);
    ctx.server
        .free_in_background(bound_locks.len() * 256, bound_locks);
    node.grants = PendingGrants::default();
    node.unreplicated_recoveries.clear();
    node.loads.void_all(None);
}

/// Starts a recovery. `cause` completes "after ..." in the log.
///
/// Replicas hear of it later. Anything replicated now would count as a write by the running
/// command, and the server would send them that `REPLICAOF` too.
pub fn recover<S: Server>(ctx: &mut CommandCtx<S>, cause: &str) {
    let recovery = Recovery {
        at: ctx.now(),
        margin_ms: RECOVERY_MARGIN_MS.get(),
    };
    apply(ctx, recovery);
    ctx.node
        .tokens
        .skip_lost(ctx.server.now_us(), recovery.margin_ms * 1_000);
    ctx.node.stats.recoveries += 1;
    ctx.node.unreplicated_recoveries.push(recovery);
    ctx.server.set_timer(0);
    ctx.server.warn(&format!(
        "recovery after {cause}: guards without KEEP are disarmed until they are rebuilt, \
         leases and rebuild tokens are void, and sequences skip ahead"
    ));
}

/// Applies a recovery of this node's own, or of its primary.
pub fn apply<S: Server>(ctx: &mut CommandCtx<S>, recovery: Recovery) {
    ctx.server.recover(recovery);
    ctx.node.evictions.expected = None;
}

/// Must come before anything else that this node replicates after a recovery.
#[inline]
pub fn replicate_pending<S: Server>(ctx: &mut CommandCtx<S>) {
    if ctx.node.unreplicated_recoveries.is_empty() || !ctx.may_write() {
        return;
    }
    for recovery in take(&mut ctx.node.unreplicated_recoveries) {
        let mut record = Writer::default();
        record.byte(Format::CURRENT as u8);
        recovery.encode(&mut record);
        ctx.server
            .replicate_command(RECOVER, &[&ctx.server.string(record.bytes())]);
    }
}
