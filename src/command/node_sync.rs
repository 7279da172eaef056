//! Sends and applies [`NodeRecord`]s: the node's state that no key carries.

use super::context::CommandCtx;
use super::memory::{purge_shard_capacity, window_capacity};
use super::recovery;
use super::server::{RedisStr, Server};
use crate::model::codec::Corrupt;
use crate::model::codec::Writer;
use crate::model::entry::Window;
use crate::model::entry::{Tag, hex};
use crate::model::slot::slot_of;
use crate::model::time::Millis;
use crate::node::node_record::{NODE, NodeRecord};
use crate::node::windows::{Scope, key_hash};
use crate::node::{BATCH, ModuleState};

/// Where in-process caches hear of purges, which change no key.
const PURGES_CHANNEL: &[u8] = b"cacheguard:purges";

/// Sends encoded records to replicas and the AOF.
pub fn replicate(server: &impl Server, records: &Writer) {
    server.replicate_command(NODE, &[&server.string(records.bytes())]);
}

fn send_to_replicas(server: &impl Server, records: impl IntoIterator<Item = NodeRecord>) {
    let records = server.string(NodeRecord::encode_all(records).bytes());
    server.send_to_replicas(NODE, &[&records]);
}

pub fn publish_purge(server: &impl Server, tag: Tag) {
    server.publish(PURGES_CHANNEL, &hex(tag));
}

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
    replicate(server, &records);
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
        NodeRecord::Purge(purge) => {
            ctx.node
                .purges
                .insert(purge, purge_shard_capacity(ctx.server));
            if !purge.is_settling() {
                ctx.node.tokens.observe(purge.token);
                // A cluster carries the one message of the node that was asked.
                if purge.at > 0 && !ctx.server.is_cluster() {
                    publish_purge(ctx.server, purge.tag);
                }
            }
        }
        NodeRecord::PurgeFloor(floor) => ctx.node.purges.raise(floor),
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
    ctx.node.outbox.resend_purges_from = Some(0);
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
    // Only windows can outgrow a batch.
    ctx.node.outbox.resend_from = match batch.drain(batch.len().min(BATCH)..).next() {
        Some(NodeRecord::Window(next, _)) => Some(next),
        _ => None,
    };
    // Sent even if it is empty: it shows a replica which release its primary runs.
    send_to_replicas(ctx.server, batch);
    true
}

/// Sends replicas one shard of purges. False if there is nothing left to send.
pub fn resend_next_purges<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let shard = ctx.node.outbox.resend_purges_from.take();
    let Some(records) = shard.and_then(|shard| purge_records(ctx.node, shard)) else {
        return false;
    };
    send_to_replicas(ctx.server, records);
    ctx.node.outbox.resend_purges_from = shard.and_then(|shard| shard.checked_add(1));
    true
}

/// One shard of the table of purges. `None` before the first purge.
pub fn purge_records(node: &ModuleState, shard: u8) -> Option<impl Iterator<Item = NodeRecord>> {
    let (floor, purges) = node.purges.export(shard)?;
    Some(
        [NodeRecord::PurgeFloor(floor)]
            .into_iter()
            .chain(purges.map(NodeRecord::Purge)),
    )
}

/// Forgets one shard's purges that no entry needs. False if there are none.
pub fn expire_next_purges<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let expired = ctx.node.purges.next_expired(ctx.now()).inspect(|&floor| {
        ctx.node.purges.raise(floor);
        // Not to the AOF, which may have been rewritten so that the module can be removed.
        send_to_replicas(ctx.server, [NodeRecord::PurgeFloor(floor)]);
    });
    expired.is_some()
}

/// Tells the other nodes of the cluster which of our slots have new windows.
pub fn broadcast_pending<S: Server>(ctx: &mut CommandCtx<S>) {
    if ctx.node.outbox.has_slot_windows() {
        ctx.server
            .broadcast(NodeRecord::encode_all(ctx.node.outbox.take_slot_windows()).bytes());
    }
}
