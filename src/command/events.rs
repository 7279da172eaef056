//! What the node does when the server changes keys or connections under it.
//!
//! None of these may write, so each leaves its work to the timer.

use super::blocking;
use super::context::CommandCtx;
use super::server::Server;
use crate::node::db_key::{ClientId, Db, DbKey};

pub fn on_disconnect<S: Server>(ctx: &mut CommandCtx<S>, client: ClientId) {
    ctx.node.bound_locks.disconnect(client);
    if ctx.node.bound_locks.has_work() {
        ctx.server.set_timer(0);
    }
}

/// Something other than our commands is removing, renaming or replacing one of our keys.
pub fn on_unlink<S: Server>(ctx: &mut CommandCtx<S>, db_key: impl FnOnce() -> DbKey) {
    if ctx.node.wait_queues.is_empty() && ctx.node.bound_locks.is_empty() {
        return;
    }
    let db_key = db_key();
    blocking::recheck_soon(ctx, &db_key);
    ctx.node.bound_locks.queue_check(&db_key);
    if ctx.node.bound_locks.has_work() {
        ctx.server.set_timer(0);
    }
}

/// One database has been flushed, or all.
pub fn on_flush<S: Server>(ctx: &mut CommandCtx<S>, db: Option<Db>) {
    ctx.node.loads.void_all(db);
    ctx.node.bound_locks.queue_next_checks(usize::MAX);
    ctx.node.wait_queues.recheck_all();
    ctx.server.set_timer(0);
}

pub fn on_swapdb<S: Server>(ctx: &mut CommandCtx<S>, first: Db, second: Db) {
    ctx.node.bound_locks.swap(first, second);
    ctx.node.wait_queues.recheck_all();
    ctx.server.set_timer(0);
}
