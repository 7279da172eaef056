//! Blocks and unblocks clients. No other file does either.
//!
//! Whoever changes a key must call [`serve`] for it afterwards, with the key closed, if the change
//! may let a waiter go on: a fill, an abort, an invalidation, a release or a shorter ttl. A lock's
//! acquisition also calls it beforehand, so that a hold which has just run out goes to the queue
//! and not to a newcomer. Deadlines, and changes by the server's own commands, reach it through
//! the timer.

use std::rc::Rc;

use super::context::CommandCtx;
use super::error::Error;
use super::memory::has_room_for_waiters;
use super::reply::DeferredReply;
use super::server::{Server, WriteCheck};
use super::spec::Arg;
use super::{cache, lock};
use crate::model::time::{Millis, NEVER};
use crate::node::BATCH;
use crate::node::db_key::{ClientId, DbKey};
use crate::node::grants::Grant;
use crate::node::requests::Request;
use crate::node::settings::MAX_WAITERS;
use crate::node::wait_queues::Waiter;

pub const WAIT: Arg = Arg::millis(0).option(
    "WAIT",
    "Parks the caller for up to this long instead of turning it away.",
);

/// How soon to try again while the server refuses writes.
const REFUSED_POLL_MS: Millis = 50;

/// What comes of trying one waiter's request again.
pub enum ServeResult {
    Served(DeferredReply, Option<Grant>),
    /// Something is in the way, until then at the latest. For a full budget that is `NEVER`.
    Waits {
        until: Millis,
    },
}

/// How far down a queue a change can matter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServeScope {
    /// The queue is FIFO: stop at the first waiter that can't be served.
    Front,
    /// There is a new value, which may be too stale for one reader and do for a later one.
    Everyone,
}

/// How many clients are blocked on this key.
#[inline(always)]
pub fn waiters_on<S: Server>(ctx: &CommandCtx<S>, name: &S::Str) -> usize {
    if ctx.node.wait_queues.is_empty() {
        return 0;
    }
    count_waiters(ctx, name)
}

#[inline(never)]
fn count_waiters<S: Server>(ctx: &CommandCtx<S>, name: &S::Str) -> usize {
    ctx.node.wait_queues.waiting_at(&ctx.db_key(name))
}

/// Whether one more client may be blocked on this node.
pub fn has_room<S: Server>(ctx: &CommandCtx<S>) -> bool {
    let waiters = ctx.node.wait_queues.waiters() as u64 + 1;
    waiters <= MAX_WAITERS.get() && has_room_for_waiters(ctx.server, waiters)
}

/// Blocks the caller. `recheck_at` is when the obstacle ends, if nobody removes it first.
/// False if the server refuses: the caller is then still owed its reply.
#[must_use]
pub fn block<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    request: Request,
    wait_ms: Millis,
    recheck_at: Millis,
) -> bool {
    let (db_key, client, deadline) = (ctx.db_key(name), ctx.server.client(), ctx.now() + wait_ms);
    // The client could send this only once its last wait was over. If we haven't heard that the
    // reply to that was sent, `CLIENT UNBLOCK` has dropped it.
    on_reply_done(ctx, client, false);
    let owner = match &request {
        Request::Lock(request) => Some(request.owner.clone()),
        Request::Read(_) => None,
    };
    if !ctx.server.block(Some(name)) {
        return false;
    }
    let head = ctx.node.wait_queues.behind(&db_key, 0);
    if head.is_some_and(|(_, head)| head.request.budget() != request.budget()) {
        ctx.node.wait_queues.mark_mixed(&db_key);
    }
    let budget = request.budget().filter(|_| recheck_at == NEVER).cloned();
    let replaced = ctx.node.wait_queues.join(Waiter {
        client,
        db_key: db_key.clone(),
        deadline,
        owner,
        request: Rc::new(request),
    });
    if let Some(first) = replaced {
        ctx.server.unblock(first.client, DeferredReply::Lock(None));
    }
    if budget.is_some() && ctx.node.wait_queues.waiting_at(&db_key) == 1 {
        ctx.node.wait_queues.set_line(&db_key, budget.as_ref());
    }
    ctx.node.wait_queues.recheck_by(&db_key, recheck_at);
    ctx.server
        .set_timer(deadline.min(recheck_at).min(next_free_slot_at(ctx)));
    true
}

/// As `block`, for the caller of a purge, which stands in no queue.
#[must_use]
pub fn block_without_key<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    on_reply_done(ctx, ctx.server.client(), false);
    ctx.server.block(None)
}

pub fn unblock_without_key<S: Server>(ctx: &CommandCtx<S>, client: ClientId, reply: DeferredReply) {
    ctx.server.unblock(client, reply);
}

/// A budget's slot may be going to another key, which only the timer may open.
#[inline]
pub fn on_loads_changed<S: Server>(ctx: &CommandCtx<S>) {
    if ctx.node.wait_queues.in_lines() > 0 {
        ctx.server.set_timer(0);
    }
}

/// When a lease that runs out may next free a slot that someone is waiting for.
pub fn next_free_slot_at<S: Server>(ctx: &CommandCtx<S>) -> Millis {
    match ctx.node.wait_queues.in_lines() {
        0 => NEVER,
        _ => ctx.node.loads.next_deadline(),
    }
}

/// Has the first in line tried again, for one budget that may have a free slot. False if there is none.
pub fn offer_next_free_slot<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let freed = ctx.node.loads.pop_freed(ctx.now());
    freed
        .map(|budget| ctx.node.wait_queues.recheck_line(&budget))
        .is_some()
}

/// Gives each waiter that can have it what it is waiting for, in order of arrival.
#[inline(always)]
pub fn serve<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str, scope: ServeScope) {
    if waiters_on(ctx, name) > 0 {
        serve_queue(ctx, name, scope);
    }
}

#[inline(never)]
fn serve_queue<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str, scope: ServeScope) {
    let (server, db_key) = (ctx.server, ctx.db_key(name));
    let check = if server.is_command() {
        WriteCheck::Allowed
    } else {
        server.check_write(name)
    };
    let (mut position, mut served, mut recheck_at, mut shared_value) = (0, 0, NEVER, None);
    let mut is_head = true;
    while let Some((next, waiter)) = ctx.node.wait_queues.behind(&db_key, position) {
        if served == BATCH && scope == ServeScope::Front {
            // The timer goes on with the rest.
            recheck_at = 0;
            break;
        }
        let (client, request) = (waiter.client, waiter.request.clone());
        position = next;
        let result = match (check, &*request) {
            (WriteCheck::Allowed, Request::Read(read)) => {
                cache::serve_waiter(ctx, name, client, read, &mut shared_value)
            }
            (WriteCheck::Allowed, Request::Lock(request)) => {
                lock::serve_waiter(ctx, name, client, request)
            }
            (WriteCheck::Elsewhere, Request::Read(_)) => {
                ServeResult::Served(cache::ask_again(ctx), None)
            }
            (WriteCheck::Elsewhere, Request::Lock(_)) => {
                ServeResult::Served(DeferredReply::Error(Error::LockVanished), None)
            }
            (WriteCheck::Refused, _) => ServeResult::Waits {
                until: ctx.now() + REFUSED_POLL_MS,
            },
        };
        match result {
            ServeResult::Served(reply, grant) => {
                served += 1;
                ctx.node.wait_queues.leave(client);
                if let Some(grant) = grant {
                    ctx.node.grants.insert(client, grant);
                }
                server.unblock(client, reply);
            }
            ServeResult::Waits { until } => {
                recheck_at = recheck_at.min(until);
                let full_budget = request.budget().filter(|_| until == NEVER);
                if std::mem::take(&mut is_head) {
                    ctx.node.wait_queues.set_line(&db_key, full_budget);
                }
                // A full budget doesn't stop a reader who has another, or none.
                let may_be_passed = full_budget.is_some() && ctx.node.wait_queues.is_mixed(&db_key);
                if scope == ServeScope::Front && !may_be_passed {
                    break;
                }
            }
        }
    }
    ctx.node.wait_queues.recheck_at(&db_key, recheck_at);
    // Whoever has left a budget's line has made the next one's recheck due.
    server.set_timer(
        ctx.node
            .wait_queues
            .next_recheck()
            .min(next_free_slot_at(ctx)),
    );
}

/// Has the timer serve this key's queue, if it has one.
pub fn recheck_soon<S: Server>(ctx: &mut CommandCtx<S>, db_key: &DbKey) {
    if ctx.node.wait_queues.waiting_at(db_key) > 0 {
        ctx.node.wait_queues.recheck_by(db_key, 0);
        ctx.server.set_timer(0);
    }
}

/// Serves one queue whose recheck is due. False if there is none.
pub fn recheck_next<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let due = ctx.node.wait_queues.pop_recheck(ctx.now());
    due.map(|db_key| ctx.with_key(&db_key, |ctx, name| serve(ctx, name, ServeScope::Front)))
        .is_some()
}

/// Turns away one waiter whose `WAIT` has run out. False if there is none.
pub fn time_out_next<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let due = ctx
        .node
        .wait_queues
        .next_deadline()
        .filter(|(at, _)| *at <= ctx.now());
    due.map(|(_, client)| cancel(ctx, client)).is_some()
}

/// Ends a client's wait as if it had run out.
pub fn cancel<S: Server>(ctx: &mut CommandCtx<S>, client: ClientId) {
    if let Some(reply) = stop_waiting(ctx, client) {
        ctx.server.unblock(client, reply);
    }
}

/// Takes a client out of its queue unserved, and says what to tell it.
pub fn stop_waiting<S: Server>(ctx: &mut CommandCtx<S>, client: ClientId) -> Option<DeferredReply> {
    on_loads_changed(ctx);
    let Some(waiter) = ctx.node.wait_queues.leave(client) else {
        return cache::cluster_purge::timeout_reply(ctx, client);
    };
    Some(match &*waiter.request {
        Request::Read(_) => cache::timeout_reply(ctx),
        Request::Lock(request) => {
            // Those behind it may be able to share the lock with its holders.
            recheck_soon(ctx, &waiter.db_key);
            lock::timeout_reply(ctx, &waiter.db_key, request)
        }
    })
}

/// The server has sent the reply that a client was unblocked with, or has dropped it.
pub fn on_reply_done<S: Server>(ctx: &mut CommandCtx<S>, client: ClientId, was_sent: bool) {
    ctx.node.grants.on_reply_done(client, was_sent);
    if ctx.node.grants.has_undelivered() {
        ctx.server.set_timer(0);
    }
}

/// A blocked client has closed, or the server has answered it with an error or a redirection.
pub fn on_client_gone<S: Server>(ctx: &mut CommandCtx<S>, client: ClientId) {
    on_loads_changed(ctx);
    cache::cluster_purge::abandon(ctx, client);
    if let Some(waiter) = ctx.node.wait_queues.leave(client) {
        recheck_soon(ctx, &waiter.db_key);
    }
    on_reply_done(ctx, client, false);
}

/// Hands on one grant that never reached its client. False if there is none.
pub fn release_next_undelivered<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let Some(grant) = ctx.node.grants.pop_undelivered() else {
        return false;
    };
    ctx.with_key(&grant.db_key, |ctx, name| match &grant.owner {
        Some(owner) => lock::release_grant(ctx, name, owner, grant.token),
        None => cache::abort_grant(ctx, name, grant.token),
    });
    true
}
