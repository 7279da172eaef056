//! The followers that feed guards: tying a guard to one, and their heartbeats.

use super::change_guard;
use crate::command::Command;
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::reply::{Reply, send, send_map};
use crate::command::server::{Key, Server};
use crate::command::spec::{Access, Arg, CommandSpec};
use crate::model::guard::{Guard, GuardChange, MAX_FOLLOWER_BYTES};
use crate::model::time::MAX_DURATION_MS;
use crate::node::apply_record::Event;
use crate::node::followers;

const NAME: Arg = Arg::short_bytes("follower", MAX_FOLLOWER_BYTES);
const LAG: Arg = Arg::integer("lag-ms", 0..=MAX_DURATION_MS);
const RETIRE: Arg = Arg::flag("RETIRE", "Forgets this follower instead.");
pub const FOLLOWER: Arg = NAME.option(
    "FOLLOWER",
    "Ties the guard to the follower that adds its items: it blocks only while that is alive and caught up.",
);

pub fn set_follower<S: Server>(
    ctx: &CommandCtx<S>,
    name: &S::Str,
    follower: Option<&[u8]>,
) -> CommandResult {
    let mut key = ctx.server.write(name);
    if key
        .get::<Guard>()?
        .is_some_and(|guard| guard.follower.as_deref() != follower)
    {
        change_guard(
            ctx,
            key,
            name,
            GuardChange::Follow(follower.map(Box::from)),
            Event::Silent,
        )?;
    }
    Ok(())
}

pub struct Heartbeat;

impl Command for Heartbeat {
    const SPEC: CommandSpec = CommandSpec {
        name: "cacheguard.heartbeat",
        summary: "Says that a follower has applied every change older than its lag. Its guards on this node block while that lag and the heartbeat's age come to less than 2.5 s.",
        reply: "OK.",
        complexity: "O(followers)",
        access: Access::Node,
        args: &[NAME, LAG, RETIRE],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, lag_ms) = (args.bytes(&NAME)?, args.integer(&LAG)?);
        let heartbeat = followers::Heartbeat {
            at: ctx.server.monotonic(),
            lag_ms,
        };
        if args.options()?.has(&RETIRE) {
            ctx.node.followers.retire(name);
        } else if !ctx.node.followers.beat(name, heartbeat) {
            return Err(Error::TooManyFollowers);
        }
        send(ctx.server, Reply::Ok)
    }
}

pub struct ListFollowers;

impl Command for ListFollowers {
    const SPEC: CommandSpec = CommandSpec {
        name: "cacheguard.followers",
        summary: "Lists the followers that this node has heard from in the last day, and since its last recovery or change of role.",
        reply: "An array of maps of `name`, `lag-ms` and `age-ms`, the time since the last heartbeat.",
        complexity: "O(followers)",
        access: Access::Read,
        args: &[],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, _: Args<S::Str>) -> CommandResult {
        let (now, followers) = (ctx.server.monotonic(), &ctx.node.followers);
        ctx.server.reply(Reply::Array(followers.iter(now).count()));
        followers.iter(now).try_for_each(|(name, last)| {
            let age_ms = (now - last.at).as_millis() as u64;
            send_map(
                ctx.server,
                &[
                    ("name", Reply::Bytes(name)),
                    ("lag-ms", last.lag_ms.into()),
                    ("age-ms", age_ms.into()),
                ],
            )
        })
    }
}
