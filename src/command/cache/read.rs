//! `CACHE.LOCKGET` and the other commands that read entries.

use super::attempt::send_counted;
use super::attempt::{GuardCheck, Origin, attempt, count_busy, plain_hit, require_room_for_lease};
use super::{READ_KEY, read_without_lease};
use crate::command::Command;
use crate::command::args::{Args, Options};
use crate::command::blocking::{self, WAIT};
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::guard::{ITEM, READ_FILTER, check_guard, check_guard_each};
use crate::command::reply::{Read, Reply};
use crate::command::routing::{require_same_slot, require_served_here};
use crate::command::server::Key;
use crate::command::server::{RedisStr, Server};
use crate::command::spec::{Access, Arg, ArgType, CommandSpec, KeyAccess, NUMKEYS};
use crate::model::entry::ReadOptions;
use crate::model::guard::GuardResult;
use crate::model::name::Name;
use crate::model::time::{MAX_TIME_MS, NEVER};
use crate::node::requests::{BlockedRead, ReadRequest, Request};
use crate::node::settings::LEASE_MS;
use crate::node::stats::Status;

const KEY: Arg = Arg::key("key", KeyAccess::ReadWrite);
const LEASE: Arg = Arg::millis(1).option(
    "LEASE",
    "How long a loader has before the next reader gets a lease too. Default `cacheguard.lease-ms`.",
);
const GUARD: Arg = Arg::new("guard", ArgType::Block(&[READ_FILTER, ITEM])).option(
    "GUARD",
    "Answers `blocked`, not `load`, if the guard knows there is no such row.",
);
const GUARD_EACH: Arg = Arg::new("guard", ArgType::Block(&[READ_FILTER, ITEM.repeated()])).option(
    "GUARD",
    "As for `CACHE.LOCKGET`, with one item for each key.",
);
const NOSTALE: Arg = Arg::flag("NOSTALE", "Treats a stale value as missing.");
const POOLED: Arg = Arg::flag(
    "POOLED",
    "Nothing else uses this connection until the reply, so `WAIT` may park it even if it has taken a lease.",
);
const WITHTAGS: Arg = Arg::flag(
    "WITHTAGS",
    "Adds an array of the hashes whose purge ends it, as the channel `cacheguard:purges` carries them.",
);
const MINFRESH: Arg = Arg::millis(0).option(
    "MINFRESH",
    "Asks for `refresh` if the value stays fresh for less than this.",
);
const NOTAFTER: Arg = Arg::integer("unix-ms", 1..=MAX_TIME_MS).option(
    "NOTAFTER",
    "What the lease stores is gone at this moment, and a later fill is refused.",
);
const BUDGET_NAME: Arg = Arg::short_bytes("name", 1_024);
const BUDGET_SIZE: Arg = Arg::integer("n", 1..=1_000_000_000);
const BUDGET: Arg = Arg::new("budget", ArgType::Block(&[BUDGET_NAME, BUDGET_SIZE])).option(
    "BUDGET",
    "Allows at most n leases under this name on this node, across keys.",
);

#[inline(always)]
fn parse_request(options: &Options<impl RedisStr>) -> CommandResult<ReadRequest> {
    let budget = options
        .block(&BUDGET)
        .map(|mut values| -> CommandResult<_> {
            let name = values.bytes(&BUDGET_NAME.within(&BUDGET))?;
            Ok((
                Name::from_slice(name),
                values.integer(&BUDGET_SIZE.within(&BUDGET))?,
            ))
        });
    Ok(ReadRequest {
        options: ReadOptions {
            lease_ms: options.integer(&LEASE)?.unwrap_or_else(|| LEASE_MS.get()),
            no_stale: options.has(&NOSTALE),
            min_fresh_ms: options.integer(&MINFRESH)?.unwrap_or(0),
            not_after: options.integer(&NOTAFTER)?.unwrap_or(NEVER),
        },
        budget: budget.transpose()?,
    })
}

pub struct LockGet;

impl Command for LockGet {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.lockget",
        summary: "Reads a key. If it needs loading, one reader gets a lease and the others wait or are turned away.",
        reply: "A read: `hit`, `absent`, `blocked`, `load`, `refresh`, `stale` or `busy`.",
        complexity: "O(1)",
        access: Access::Blocks,
        args: &[
            KEY, LEASE, WAIT, POOLED, GUARD, NOSTALE, MINFRESH, NOTAFTER, BUDGET,
        ],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        let name = args.next(&KEY)?;
        // Opened first, so that the entry arrives from memory while the options are parsed.
        let mut key = server.write(name);
        key.prefetch_entry();
        let options = args.options()?;
        let request = parse_request(&options)?;
        let wait_ms = options.integer(&WAIT)?.unwrap_or(0);
        let guard_args = options.block(&GUARD).map(|values| values.rest());
        if let Some(&[filter, _]) = guard_args {
            require_same_slot(server, name, &[filter])?;
        }
        // A hit needs no answer from the guard.
        if let Some(hit) = plain_hit(ctx, &key, request.options.min_fresh_ms) {
            send_counted(ctx, name, &hit);
            return Ok(());
        }
        let (mut guard, now) = (GuardCheck::NONE, ctx.now());
        if let Some(&[filter, item]) = guard_args {
            let is_missing = !key.exists();
            drop(key);
            if is_missing {
                require_served_here(server, &[name, filter])?;
            }
            guard = GuardCheck {
                result: check_guard(ctx, filter, item.bytes())?,
                filter: filter.bytes(),
                item: item.bytes(),
            };
            // Spares a flood of missing rows the second lookup of their key.
            if is_missing
                && guard.result == GuardResult::Blocked
                && !ctx.node.probes.is_due(guard.filter, guard.item, now)
            {
                send_counted(ctx, name, &Read::bare(Status::Blocked, 0));
                return Ok(());
            }
            key = server.write(name);
        }

        let Some(until) = attempt(ctx, key, name, &request, guard, Origin::Caller, |read| {
            read.send(server)
        })?
        else {
            return Ok(());
        };
        // On a shared connection, the fill for its own lease would queue behind the wait.
        let may_wait = wait_ms > 0
            && blocking::has_room(ctx)
            && (options.has(&POOLED) || !ctx.node.loads.holds_live_lease(server.client(), now))
            && server.may_block();
        let guard = guard_args.map(|_| (guard.filter.into(), guard.item.into()));
        let request = Request::Read(BlockedRead { request, guard });
        if !(may_wait && blocking::block(ctx, name, request, wait_ms, until)) {
            count_busy(ctx, until).send(server);
        }
        Ok(())
    }
}

pub struct MLockGet;

impl Command for MLockGet {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.mlockget",
        summary: "Reads several keys as `CACHE.LOCKGET` does, without waiting.",
        reply: "An array with a read for each key.",
        complexity: "O(keys)",
        access: Access::Grants,
        args: &[
            NUMKEYS,
            KEY.repeated(),
            LEASE,
            GUARD_EACH,
            NOSTALE,
            MINFRESH,
            NOTAFTER,
            BUDGET,
        ],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        let names = args.keys()?;
        let options = args.options()?;
        let request = parse_request(&options)?;
        require_same_slot(server, names[0], &names[1..])?;
        let guard = options
            .block(&GUARD_EACH)
            .and_then(|values| values.rest().split_first());
        let guard_results = match guard {
            Some((filter, items)) => {
                require_same_slot(server, names[0], &[filter])?;
                check_guard_each(ctx, filter, items)?
            }
            None => vec![GuardResult::Pass; names.len()],
        };
        let answered = answer_leading_hits(ctx, &request, names, &guard_results)?;
        for (index, (name, result)) in names.iter().zip(guard_results).enumerate().skip(answered) {
            let guard = guard.map_or(GuardCheck::NONE, |(filter, items)| GuardCheck {
                result,
                filter: filter.bytes(),
                item: items[index].bytes(),
            });
            if let Some(until) = attempt(
                ctx,
                server.write(name),
                name,
                &request,
                guard,
                Origin::Batch,
                |read| read.send(server),
            )? {
                count_busy(ctx, until).send(server);
            }
        }
        Ok(())
    }
}

/// Finds any error before a lease is granted, opens the reply, and answers for as long as the
/// keys are plain hits. Returns how many it answered.
fn answer_leading_hits<S: Server>(
    ctx: &mut CommandCtx<S>,
    request: &ReadRequest,
    names: &[&S::Str],
    guard_results: &[GuardResult],
) -> CommandResult<usize> {
    let server = ctx.server;
    let keys = server.read_many(names);
    let mut hits = Vec::with_capacity(names.len());
    let (mut lacks_a_key, mut adds_a_key) = (false, false);
    for (index, (key, guard_result)) in keys.iter().zip(guard_results).enumerate() {
        match plain_hit(ctx, key, request.options.min_fresh_ms) {
            Some(hit) if hits.len() == index => hits.push(hit),
            Some(_) => {}
            None if key.entry()?.is_some() => {}
            None => {
                lacks_a_key = true;
                adds_a_key |= *guard_result != GuardResult::Blocked;
            }
        }
    }
    if lacks_a_key {
        ctx.require_primary()?;
        require_served_here(server, names)?;
    }
    if adds_a_key {
        require_room_for_lease(ctx, false)?;
    }
    server.reply(Reply::Array(names.len()));
    for (name, hit) in names.iter().zip(&hits) {
        send_counted(ctx, name, hit);
    }
    Ok(hits.len())
}

pub struct Get;

impl Command for Get {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.get",
        summary: "Reads a key without ever taking a lease.",
        reply: "A read: `hit`, `stale`, `absent`, `miss`, or `busy` under a write mark.",
        complexity: "O(1)",
        access: Access::Read,
        args: &[READ_KEY, NOSTALE, WITHTAGS],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&READ_KEY)?;
        let options = args.options()?;
        read_without_lease(
            ctx,
            name,
            options.has(&NOSTALE),
            options.has(&WITHTAGS),
            Status::Miss,
        )
    }
}
