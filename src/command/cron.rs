//! The work that no client asks for, on one timer.
//!
//! Server events come at moments when writing isn't allowed, so they only leave work in the
//! node's tables. Here it is done in small steps, with a pause for clients after each slice.

use std::time::Duration;

use super::cache::cluster_purge;
use super::context::CommandCtx;
use super::server::Server;
use super::{blocking, eviction, guard, handover, lock, node_sync, recovery};
use crate::model::time::{Millis, NEVER};
use crate::node::BATCH;

/// How long the timer may work before clients get a turn.
const SLICE: Duration = Duration::from_millis(1);
/// How often to look whether a pause of writes is over.
const PAUSE_POLL_MS: Millis = 10;
/// A slot that leaves may take its keys with no event, so the cron checks a few `BOUND` holds.
const BOUND_CHECKS_PER_CRON: usize = 100;

pub fn on_timer<S: Server>(ctx: &mut CommandCtx<S>) {
    let (server, now, may_write) = (ctx.server, ctx.now(), ctx.may_write());
    let slice_ends = server.monotonic() + SLICE;
    recovery::replicate_pending(ctx);
    node_sync::broadcast_pending(ctx);
    // In order of urgency. Waiters are served before they are timed out.
    while (may_write && write_step(ctx))
        || blocking::time_out_next(ctx)
        || cluster_purge::publish_next(ctx)
        || ctx.node.loads.catch_up(now)
        || eviction::check_next_without_ttl(ctx)
        || (may_write && cleanup_step(ctx))
    {
        if server.monotonic() >= slice_ends {
            // Deadlines are kept however long the other work takes.
            (0..BATCH).all(|_| blocking::time_out_next(ctx));
            return server.set_timer(now + 1);
        }
    }
    let queues = &ctx.node.wait_queues;
    let earliest_write = if may_write { 0 } else { now + PAUSE_POLL_MS };
    let deadline = queues
        .next_deadline()
        .map_or(NEVER, |(at, _)| at)
        .min(blocking::next_free_slot_at(ctx));
    server.set_timer(queues.next_recheck().max(earliest_write).min(deadline));
}

fn write_step<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    cluster_purge::handle_next_message(ctx)
        || blocking::release_next_undelivered(ctx)
        || lock::release_next_orphan(ctx)
        || blocking::offer_next_free_slot(ctx)
        || blocking::recheck_next(ctx)
}

fn cleanup_step<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let due = ctx.server.pop_due_key();
    let visit = |ctx: &mut CommandCtx<S>, name: &S::Str| {
        if !guard::note_ttl(ctx, name) {
            lock::expire(ctx, name);
        }
    };
    due.map(|db_key| ctx.with_key(&db_key, visit)).is_some()
        || node_sync::resend_next(ctx)
        || node_sync::resend_next_purges(ctx)
        || node_sync::expire_next_purges(ctx)
        || guard::check_next_deferred_probe(ctx)
        || lock::check_next_bound(ctx)
}

/// The server's own cron, ten times a second. It also covers a clock that steps and a pause that ends.
pub fn on_cron<S: Server>(ctx: &mut CommandCtx<S>) {
    if ctx.server.is_cluster() {
        ctx.node
            .bound_locks
            .queue_next_checks(BOUND_CHECKS_PER_CRON);
    }
    handover::on_cron(ctx);
    recovery::on_cron(ctx);
    on_timer(ctx);
    cluster_purge::on_cron(ctx);
    let now = ctx.now();
    ctx.node.evictions.plan_sweep(ctx.server.monotonic());
    ctx.node.windows.expire(now);
    ctx.node.outbox.expire(now);
    ctx.node.stats.prefixes.fold_idle(ctx.server.monotonic());
    ctx.node.shrink();
}
