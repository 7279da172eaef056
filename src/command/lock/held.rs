//! `LOCK.RENEW`, `LOCK.RELEASE` and `LOCK.INFO`.

use super::change::{change_hold, release};
use super::{OWNER, TTL};
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::reply::{Reply, send, send_map};
use crate::command::server::{Key, Server};
use crate::command::spec::{Access, Arg, CommandSpec, KeyAccess};
use crate::command::{Command, blocking};
use crate::model::lock::{Hold, Lock, Mode, Step};
use crate::node::apply_record::Event;

const READ_KEY: Arg = Arg::key("key", KeyAccess::Read);
const WRITE_KEY: Arg = Arg::key("key", KeyAccess::Write);

pub struct Renew;

impl Command for Renew {
    const SPEC: CommandSpec = CommandSpec {
        name: "lock.renew",
        summary: "Makes a hold last ttl milliseconds from now. Never acquires.",
        reply: "1, or 0 if the lock is lost.",
        complexity: "O(log(holders))",
        access: Access::Write,
        args: &[WRITE_KEY, OWNER, TTL],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, owner) = (args.next(&WRITE_KEY)?, args.bytes(&OWNER)?);
        let until = ctx.now() + args.integer(&TTL)?;
        let renewed = change_hold(ctx, name, owner, Event::LockRenew, |mode, hold| {
            Some(Step::Hold(
                mode,
                Hold {
                    until,
                    ..hold.clone()
                },
            ))
        })?;
        send(ctx.server, renewed)
    }
}

pub struct Release;

impl Command for Release {
    const SPEC: CommandSpec = CommandSpec {
        name: "lock.release",
        summary: "Ends a hold, and grants the lock to the waiters next in line. If this owner is still waiting, that wait ends as if it had run out.",
        reply: "1, or 0 if this owner doesn't hold it.",
        complexity: "O(log(holders + waiters)) for each grant",
        access: Access::Write,
        args: &[WRITE_KEY, OWNER],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, owner) = (args.next(&WRITE_KEY)?, args.bytes(&OWNER)?);
        if blocking::waiters_on(ctx, name) > 0
            && let Some(waiter) = ctx.node.wait_queues.find(&ctx.db_key(name), owner)
        {
            // Cancel this owner's pending acquire too: nobody would release its grant.
            blocking::cancel(ctx, waiter.client);
        }
        send(ctx.server, release(ctx, name, owner, None)?)
    }
}

pub struct Info;

impl Command for Info {
    const SPEC: CommandSpec = CommandSpec {
        name: "lock.info",
        summary: "Describes a lock, without its owners.",
        reply: "A map of `mode`, `permits`, `holders`, `token` (the highest), `ttl-ms` (the longest) and `waiters`; \
                nil if nobody holds it.",
        complexity: "O(holders)",
        access: Access::Read,
        args: &[READ_KEY],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&READ_KEY)?;
        let (mut key, now) = (ctx.server.read(name), ctx.now());
        let Some(lock) = key
            .get::<Lock>()?
            .filter(|lock| lock.holders(now).next().is_some())
        else {
            return send(ctx.server, Reply::Nil);
        };
        let (mode, permits) = match lock.mode() {
            Mode::Exclusive => ("exclusive", None),
            Mode::Shared => ("shared", None),
            Mode::Permits(permits) => ("permits", Some(permits)),
        };
        let fields = [
            ("mode", mode.into()),
            ("permits", permits.into()),
            ("holders", lock.tokens(now).count().into()),
            ("token", lock.tokens(now).max().into()),
            (
                "ttl-ms",
                lock.holders(now).next().map(|hold| hold.until - now).into(),
            ),
            ("waiters", blocking::waiters_on(ctx, name).into()),
        ];
        send_map(ctx.server, &fields)
    }
}
