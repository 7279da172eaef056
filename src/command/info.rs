//! The fields of `INFO cacheguard`, without their prefix.

use super::context::CommandCtx;
use super::memory::pinned_bytes;
use super::server::Server;
use crate::node::prefixes::Counter;

pub fn report<S: Server>(ctx: &mut CommandCtx<S>, mut field: impl FnMut(&str, u64)) {
    let now = ctx.now();
    let node = &mut *ctx.node;
    node.loads.catch_up(now);
    let healing = node.loads.healing(now);
    let node = &*ctx.node;
    let stats = &node.stats;
    stats.report_reads(&mut field);
    field("refused_fills", stats.prefixes.total(Counter::RefusedFills));
    field(
        "silent_changes",
        stats.prefixes.total(Counter::SilentChanges),
    );
    field("purges", stats.purges);
    field("purge_overflows", stats.purge_overflows);
    field("purged_tags", node.purges.len() as u64);
    field("expired_leases", node.loads.expired);
    field("unguarded_loads", stats.unguarded_loads);
    field("disarms", stats.disarms);
    field("recoveries", stats.recoveries);
    field(
        "recovery_left_ms",
        node.margin_ends_at().saturating_sub(now),
    );
    field("recovery_loads", healing);
    field("handovers", stats.handovers);
    field("guard_probes", stats.probes);
    field("put_back", stats.put_back);
    field("pinned_bytes", pinned_bytes(ctx));
    field("windows", node.windows.len() as u64);
    field("waiters", node.wait_queues.waiters() as u64);
    field("budget_waiters", node.wait_queues.in_lines() as u64);
    field("queues", node.wait_queues.queues() as u64);
    field("leases", node.loads.len() as u64);
    field("budgets", node.loads.budgets() as u64);
    field("bound_locks", node.bound_locks.len() as u64);
    stats.report_load_times(&mut field);
}
