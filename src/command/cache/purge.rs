//! `CACHE.PURGE`, `CACHE.PURGEALL`, and the `TAGS` option of the commands that store.

use smallvec::SmallVec;

use super::cluster_purge;
use super::invalidate::{SETTLE, STALE};
use crate::command::Command;
use crate::command::args::{Args, Options};
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::memory::purge_shard_capacity;
use crate::command::node_sync;
use crate::command::reply::{Reply, send};
use crate::command::server::Server;
use crate::command::spec::{Access, Arg, ArgType, CommandSpec};
use crate::model::entry::{MAX_TAGS, Tag, Tags, every_tag, hash_tag};
use crate::model::token::Token;
use crate::node::cluster_purges::PurgeRequest;
use crate::node::node_record::NodeRecord;
use crate::node::purges;

const TAG: Arg = Arg::short_bytes("tag", 1_024);
const TAG_COUNT: Arg = Arg::integer("n", 1..=MAX_TAGS);
pub const TAGS: Arg = Arg::new("tags", ArgType::Block(&[TAG_COUNT, TAG.repeated()])).option(
    "TAGS",
    "What it depends on: a `CACHE.PURGE` of any of these n tags invalidates it.",
);

/// `lease` is that of a fill. A store without one needs a token of its own.
pub fn parse_tags<S: Server>(
    ctx: &mut CommandCtx<S>,
    options: &Options<S::Str>,
    lease: Option<Token>,
) -> CommandResult<Option<Tags>> {
    let Some(mut values) = options.block(&TAGS) else {
        return Ok(None);
    };
    let db = ctx.server.db();
    let hashes = (0..values.integer(&TAG_COUNT)?).map(|_| Ok(hash_tag(db, values.bytes(&TAG)?)));
    let hashes: SmallVec<[_; 8]> = hashes.collect::<CommandResult<_>>()?;
    Ok(Some(Tags::new(
        db,
        lease.map_or_else(|| ctx.new_token(), Ok)?,
        hashes,
    )))
}

/// Applies a purge on this node, and replicates it.
pub fn apply<S: Server>(ctx: &mut CommandCtx<S>, request: PurgeRequest, token: Token) {
    let PurgeRequest {
        tag,
        stale_ms,
        settle_ms,
    } = request;
    let (capacity, now) = (purge_shard_capacity(ctx.server), ctx.now());
    let stale_until = if stale_ms > 0 { now + stale_ms } else { 0 };
    let purge = purges::Purge {
        tag,
        token,
        stale_until,
        at: now,
    };
    let settling = (settle_ms > 0).then(|| purges::Purge::settling(tag, now + settle_ms));
    let mut records = NodeRecord::encode_all([]);
    for purge in settling.into_iter().chain([purge]) {
        if let Some(floor) = ctx.node.purges.insert(purge, capacity) {
            ctx.node.stats.purge_overflows += 1;
            NodeRecord::PurgeFloor(floor).encode(&mut records);
        }
        NodeRecord::Purge(purge).encode(&mut records);
    }
    ctx.node.tokens.observe(token);
    node_sync::replicate(ctx.server, &records);
}

pub struct Purge;

impl Command for Purge {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.purge",
        summary: "Invalidates every entry that has this tag, and refuses it to loads that have begun. In a cluster it reaches every primary.",
        reply: "OK. In a cluster, `TRYAGAIN` if a primary hasn't confirmed within 2 s.",
        complexity: "O(1); in a cluster, O(primaries)",
        access: Access::Broadcasts,
        args: &[TAG, STALE, SETTLE],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let tag = hash_tag(ctx.server.db(), args.bytes(&TAG)?);
        purge(ctx, tag, args)
    }
}

pub struct PurgeAll;

impl Command for PurgeAll {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.purgeall",
        summary: "Purges every tag of the database, for when it is unknown what has changed. Entries with no tags stay.",
        args: &[STALE, SETTLE],
        ..Purge::SPEC
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, args: Args<S::Str>) -> CommandResult {
        purge(ctx, every_tag(ctx.server.db()), args)
    }
}

fn purge<S: Server>(ctx: &mut CommandCtx<S>, tag: Tag, options: Args<S::Str>) -> CommandResult {
    let options = options.options()?;
    let request = PurgeRequest {
        tag,
        stale_ms: options.integer(&STALE)?.unwrap_or(0),
        settle_ms: options.integer(&SETTLE)?.unwrap_or(0),
    };
    let token = ctx.new_token()?;
    if ctx.server.is_cluster() && !cluster_purge::other_primaries(ctx)?.is_empty() {
        return cluster_purge::begin(ctx, request, token);
    }
    apply(ctx, request, token);
    ctx.node.stats.purges += 1;
    node_sync::publish_purge(ctx.server, tag);
    send(ctx.server, Reply::Ok)
}
