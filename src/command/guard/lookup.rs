//! `GUARD.EXISTS`, `GUARD.CHECK` and the other read-only lookups.

use super::{ITEM, READ_FILTER, check_guard};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::cache::read_without_lease;
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::memory::FilterMemory;
use crate::command::reply::send;
use crate::command::server::{Key, RedisStr, Server};
use crate::command::spec::{Access, Arg, CommandSpec, KeyAccess};
use crate::model::guard::{Guard, GuardResult};
use crate::node::stats::Status;

const KEY: Arg = Arg::key("key", KeyAccess::Read);

pub struct Exists;

impl Command for Exists {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.exists",
        summary: "Tests whether a filter may hold an item, armed or not.",
        reply: "1 if it may, 0 if it doesn't or the filter is missing. To gate a lookup, use `GUARD.CHECK`.",
        complexity: "O(layers)",
        access: Access::Read,
        args: &[READ_FILTER, ITEM],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let mut key = ctx.server.read(args.next(&READ_FILTER)?);
        let item = args.bytes(&ITEM)?;
        let guard = key.get::<Guard>()?;
        let found = guard.is_some_and(|guard| guard.filter.contains(item));
        // Closing the key first gives the processor work while it waits for the filter's memory.
        drop(key);
        send(ctx.server, found)
    }
}

pub struct MExists;

impl Command for MExists {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.mexists",
        summary: "Tests whether a filter may hold each of several items, armed or not.",
        reply: "An array of 1 or 0.",
        complexity: "O(items * layers)",
        access: Access::Read,
        args: &[READ_FILTER, ITEM.repeated()],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        let mut key = server.read(args.next(&READ_FILTER)?);
        let guard = key.get::<Guard>()?;
        let items = args.rest().iter().map(|item| item.bytes());
        let answer = server.reply_bits(items.len());
        match guard {
            Some(guard) => guard.filter.contains_each::<FilterMemory<S>>(items, answer),
            None => items.for_each(|_| answer(false)),
        }
        Ok(())
    }
}

pub struct Check;

impl Command for Check {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.check",
        summary: "Asks a guard whether a lookup may go to the database.",
        reply: "`pass`, `blocked`, or `unguarded` if the filter is missing or not blocking.",
        complexity: "O(layers)",
        access: Access::Read,
        args: &[READ_FILTER, ITEM],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let guard_result = match check_guard(ctx, args.next(&READ_FILTER)?, args.bytes(&ITEM)?)? {
            GuardResult::Pass => "pass",
            GuardResult::Blocked => "blocked",
            GuardResult::Unguarded => "unguarded",
        };
        send(ctx.server, guard_result)
    }
}

pub struct Get;

impl Command for Get {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.get",
        summary: "Reads a cache key, and on a miss asks a guard whether the row can exist.",
        reply: "A read: `hit`, `stale`, `absent`, `busy`, `blocked`, `miss` or `unguarded`.",
        complexity: "O(layers)",
        access: Access::Read,
        args: &[READ_FILTER, KEY, ITEM],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (filter, name) = (args.next(&READ_FILTER)?, args.next(&KEY)?);
        let on_miss = match check_guard(ctx, filter, args.bytes(&ITEM)?)? {
            GuardResult::Pass => Status::Miss,
            GuardResult::Blocked => Status::Blocked,
            GuardResult::Unguarded => Status::Unguarded,
        };
        read_without_lease(ctx, name, false, false, on_miss)
    }
}
