//! Sends and applies [`NodeRecord`]s: the node's state that no key carries.

use super::context::CommandCtx;
use super::memory::window_capacity;
use super::recovery;
use super::server::{RedisStr, Server};
use crate::model::codec::Corrupt;
use crate::model::entry::Window;
use crate::model::slot::slot_of;
use crate::model::time::Millis;
use crate::node::node_record::{NODE, NodeRecord};
use crate::node::windows::{Scope, key_hash};
use crate::node::{BATCH, ModuleState};

/// Keeps the window of a key that has no entry, and tells every node that may come to serve it.
pub fn add_window<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str, window: Window) {
    let (server, now) = (ctx.server, ctx.now());
    if window.ends_at() <= now {
        return;
    }
    let scope = Scope::Key(key_hash(server.db(), name.bytes()));
    ctx.node
        .windows
        .insert(scope, window, window_capacity(server), now);
    let records = NodeRecord::encode_all([NodeRecord::Window(scope, window)]);
    server.replicate_command(NODE, &[&server.string(records.bytes())]);
    // A migration carries only keys and gives no warning, so broadcast a keyless window now.
    if server.is_cluster()
        && ctx
            .node
            .outbox
            .add_slot_window(slot_of(name.bytes()), window, now)
    {
        server.set_timer(now + 1);
    }
}

/// Applies records from our primary, our files or another node of the cluster.
pub fn apply<S: Server>(ctx: &mut CommandCtx<S>, records: &[u8]) -> Result<(), Corrupt> {
    let (capacity, now) = (window_capacity(ctx.server), ctx.now());
    NodeRecord::decode_all(records, |record| match record {
        NodeRecord::Window(scope, window) => ctx.node.windows.insert(scope, window, capacity, now),
        NodeRecord::Margin(recovery) => recovery::start_margin(ctx.node, recovery),
        NodeRecord::LastToken(token) => ctx.node.tokens.observe(token),
    })
}

/// The records that are in force, from this window on.
pub fn records(node: &ModuleState, from: Scope, now: Millis) -> impl Iterator<Item = NodeRecord> {
    let margin = node
        .last_recovery
        .filter(|recovery| now < recovery.margin_ends_at());
    let token = node
        .tokens
        .is_ahead_of(now * 1_000)
        .then(|| node.tokens.last());
    let windows = node
        .windows
        .iter(from)
        .filter(move |(_, window)| now < window.ends_at());
    (margin.map(NodeRecord::Margin).into_iter())
        .chain(token.map(NodeRecord::LastToken))
        .chain(windows.map(|(scope, window)| NodeRecord::Window(scope, window)))
}

/// For one, when a replica has synced: an RDB holds none of this.
pub fn resend_all<S: Server>(ctx: &mut CommandCtx<S>) {
    ctx.node.outbox.resend_from = Some(Scope::Key(0));
    ctx.server.set_timer(0);
}

/// Sends replicas one batch of what they may lack. False if there is nothing left to send.
pub fn resend_next<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    // A server that doesn't use the module sends nothing of ours, to replicas that may lack it.
    let is_in_use = || ctx.server.has_held_values() || ctx.node.windows.len() > 0;
    let Some(from) = ctx.node.outbox.resend_from.filter(|_| is_in_use()) else {
        return false;
    };
    let mut batch: Vec<_> = records(ctx.node, from, ctx.now()).take(BATCH + 1).collect();
    // Only windows can outgrow a batch. Another large table needs its own place in this cursor.
    ctx.node.outbox.resend_from = match batch.drain(batch.len().min(BATCH)..).next() {
        Some(NodeRecord::Window(next, _)) => Some(next),
        _ => None,
    };
    // Sent even if it is empty: it shows a replica which release its primary runs.
    let records = ctx.server.string(NodeRecord::encode_all(batch).bytes());
    ctx.server.send_to_replicas(NODE, &[&records]);
    true
}

/// Tells the other nodes of the cluster which of our slots have new windows.
pub fn broadcast_pending<S: Server>(ctx: &mut CommandCtx<S>) {
    if ctx.node.outbox.has_slot_windows() {
        ctx.server
            .broadcast(NodeRecord::encode_all(ctx.node.outbox.take_slot_windows()).bytes());
    }
}
