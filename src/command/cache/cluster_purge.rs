//! Takes a purge to every primary of a cluster. `node/cluster_purges.rs` has the protocol.

use std::rc::Rc;
use std::time::Duration;

use super::purge::apply;
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::reply::DeferredReply;
use crate::command::server::Server;
use crate::command::{blocking, node_sync};
use crate::model::codec::Reader;
use crate::model::token::Token;
use crate::node::cluster_purges::{PendingPurge, Primary, PurgeMessage, PurgeRequest, Round};
use crate::node::db_key::ClientId;
use crate::node::handover::NodeId;

const TIMEOUT: Duration = Duration::from_secs(2);
/// The bus loses messages only with its connections, and a replica ignores them.
const RESEND_AFTER: Duration = Duration::from_millis(50);

pub fn other_primaries<S: Server>(ctx: &mut CommandCtx<S>) -> CommandResult<Rc<[Primary]>> {
    let known = &mut ctx.node.cluster_purges.primaries;
    if known.is_none() {
        *known = ctx.server.cluster_nodes().map(|nodes| {
            nodes
                .lines()
                .filter_map(|line| parse_primary(line, &nodes))
                .collect()
        });
    }
    known.clone().ok_or(Error::NoClusterNodes)
}

/// From a line of `CLUSTER NODES`. A failover leaves a dead primary with no slots listed for good,
/// which is excused, unless we are moving keys to it.
fn parse_primary(line: &str, nodes: &str) -> Option<Primary> {
    let mut fields = line.split(' ');
    let (id, address, flags) = (fields.next()?, fields.next()?, fields.next()?);
    let has = |flag| flags.split(',').any(|it| it == flag);
    let is_gone = (has("fail") || has("fail?") || has("noaddr")) && fields.nth(5).is_none();
    let is_lost_target = is_gone && nodes.contains(&format!("->-{id}]"));
    (has("master") && !has("myself") && is_gone == is_lost_target).then_some(Primary {
        is_lost_target,
        id: id.as_bytes().try_into().ok()?,
        address: address.split('@').next()?.into(),
    })
}

/// Blocks the caller until every primary has applied its purge.
pub fn begin<S: Server>(
    ctx: &mut CommandCtx<S>,
    request: PurgeRequest,
    token: Token,
) -> CommandResult {
    if !(ctx.server.may_block() && blocking::block_without_key(ctx)) {
        return Err(Error::PurgeCannotWait);
    }
    let client = ctx.server.client();
    let pending = PendingPurge {
        request,
        token,
        highest: token,
        is_second_round: false,
        confirmed: Vec::new(),
        began: ctx.server.monotonic(),
    };
    ctx.node.stats.purges += 1;
    ctx.node.cluster_purges.pending.insert(client, pending);
    apply(ctx, request, token);
    send_to_unconfirmed(ctx, client);
    Ok(())
}

/// The bus is also read while the server loads or runs a slow script, so the timer acts on this.
pub fn on_message<S: Server>(ctx: &mut CommandCtx<S>, sender: NodeId, message: &[u8]) {
    if let Ok(message) = PurgeMessage::decode(Reader::new(message))
        && ctx.node.is_primary()
    {
        ctx.node.cluster_purges.push_message(sender, message);
        ctx.server.set_timer(0);
    }
}

/// Acts on one message. False if there is none.
pub fn handle_next_message<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    match ctx.node.cluster_purges.pop_message() {
        Some((sender, PurgeMessage::Apply(round, request))) => {
            let token = round.token.max(ctx.node.tokens.last());
            apply(ctx, request, token);
            // The sender can't know that a node which it excuses has some of our keys.
            let primaries = other_primaries(ctx).unwrap_or_default();
            if !primaries.iter().any(|primary| primary.is_lost_target) {
                let applied = PurgeMessage::Applied(round, token).encode();
                ctx.server.send_purge_message(&sender, applied.bytes());
            }
        }
        Some((sender, PurgeMessage::Applied(round, token))) => {
            let pending = ctx.node.cluster_purges.pending.get_mut(&round.client);
            if let Some(pending) = pending.filter(|it| it.token == round.token) {
                pending.highest = pending.highest.max(token);
                pending.confirmed.push(sender);
                advance(ctx, round.client);
            }
        }
        None => return false,
    }
    true
}

/// Sends again what may have been lost, to the nodes that are primaries by now.
pub fn on_cron<S: Server>(ctx: &mut CommandCtx<S>) {
    ctx.node.cluster_purges.primaries = None;
    let (now, pending) = (ctx.server.monotonic(), &ctx.node.cluster_purges.pending);
    let ages = Vec::from_iter(pending.iter().map(|(&client, it)| (client, now - it.began)));
    for (client, age) in ages {
        if age >= TIMEOUT {
            blocking::cancel(ctx, client);
        } else if age >= RESEND_AFTER && ctx.may_write() {
            send_to_unconfirmed(ctx, client);
            advance(ctx, client);
        }
    }
}

/// Ends a client's purge unfinished. The timer tells subscribers: the server may be halfway
/// through freeing this client, which may be one of them.
pub fn abandon<S: Server>(ctx: &mut CommandCtx<S>, client: ClientId) -> Option<PendingPurge> {
    let pending = ctx.node.cluster_purges.pending.remove(&client)?;
    ctx.node
        .cluster_purges
        .unpublished
        .push(pending.request.tag);
    ctx.server.set_timer(0);
    Some(pending)
}

/// Tells subscribers of one abandoned purge. False if there is none.
pub fn publish_next<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let tag = ctx.node.cluster_purges.unpublished.pop();
    tag.map(|tag| node_sync::publish_purge(ctx.server, tag))
        .is_some()
}

/// As `abandon`, and says what to tell the client.
pub fn timeout_reply<S: Server>(
    ctx: &mut CommandCtx<S>,
    client: ClientId,
) -> Option<DeferredReply> {
    let pending = abandon(ctx, client)?;
    let primaries = other_primaries(ctx).unwrap_or_default();
    let nodes = (pending.unconfirmed(&primaries))
        .map(|it| format!("{} ({})", it.address, it.id.escape_ascii()));
    Some(DeferredReply::Error(Error::PurgeUnconfirmed(
        Vec::from_iter(nodes).join(", ").into(),
    )))
}

fn send_to_unconfirmed<S: Server>(ctx: &mut CommandCtx<S>, client: ClientId) {
    let primaries = other_primaries(ctx).unwrap_or_default();
    let pending = &ctx.node.cluster_purges.pending[&client];
    let round = Round {
        client,
        token: pending.token,
    };
    let message = PurgeMessage::Apply(round, pending.request).encode();
    for primary in pending.unconfirmed(&primaries) {
        ctx.server.send_purge_message(&primary.id, message.bytes());
    }
}

/// Once all have confirmed a round, starts the second or replies.
fn advance<S: Server>(ctx: &mut CommandCtx<S>, client: ClientId) {
    let Ok(primaries) = other_primaries(ctx) else {
        return;
    };
    let pending = ctx.node.cluster_purges.pending.get_mut(&client);
    let Some(pending) = pending.filter(|it| it.unconfirmed(&primaries).next().is_none()) else {
        return;
    };
    let (request, highest) = (pending.request, pending.highest);
    if pending.is_second_round || highest == pending.token {
        ctx.node.cluster_purges.pending.remove(&client);
        // The server takes this to every node, none of which still has a purged hit to give.
        node_sync::publish_purge(ctx.server, request.tag);
        return blocking::unblock_without_key(ctx, client, DeferredReply::Ok);
    }
    (pending.token, pending.is_second_round) = (highest, true);
    pending.confirmed.clear();
    apply(ctx, request, highest);
    send_to_unconfirmed(ctx, client);
}
