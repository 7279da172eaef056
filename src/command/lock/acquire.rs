//! The commands that take locks.

use std::time::Duration;

use super::grant::{self, Fence};
use super::{OWNER, TTL};
use crate::command::Command;
use crate::command::args::{Args, Options};
use crate::command::blocking::{self, ServeScope, WAIT};
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::memory::require_room_for_key;
use crate::command::reply::{Reply, send};
use crate::command::routing::{require_same_slot, require_served_here};
use crate::command::server::{RedisStr, Server};
use crate::command::spec::{Access, Arg, CommandSpec, KeyAccess, NUMKEYS};
use crate::model::lock::{self, AcquireCheck, MAX_HOLDERS, Mode};
use crate::model::name::Name;
use crate::model::time::{Millis, NEVER};
use crate::node::requests::{LockRequest, Request};

const KEY: Arg = Arg::key("key", KeyAccess::Write);
const SHARED: Arg = Arg::flag(
    "SHARED",
    "Holds it together with other shared holders, up to 100,000.",
);
const PERMITS: Arg =
    Arg::integer("n", 1..=MAX_HOLDERS).option("PERMITS", "Holds one of n permits.");
const BOUND: Arg = Arg::flag(
    "BOUND",
    "Also releases when this connection closes. Not in scripts.",
);
const QUARANTINE: Arg = Arg::millis(0).option(
    "QUARANTINE",
    "Answers nil while this node has been a primary for less than this.",
);

fn parse_request<'a, T: RedisStr>(
    server: &impl Server,
    mut args: Args<'a, T>,
    group: u64,
) -> CommandResult<(LockRequest, Options<'a, T>)> {
    let (owner, ttl_ms) = (Name::from_slice(args.bytes(&OWNER)?), args.integer(&TTL)?);
    let options = args.options()?;
    // Every caller whose variable was unset would pass as the same owner.
    if owner.is_empty() {
        return Err(Error::EmptyOwner);
    }
    if options.has(&BOUND) && server.is_in_script() {
        return Err(Error::BoundInScript);
    }
    let alone = if options.has(&SHARED) {
        Mode::Shared
    } else {
        Mode::Exclusive
    };
    let request = LockRequest {
        owner,
        mode: options.integer(&PERMITS)?.map_or(alone, Mode::Permits),
        group,
        ttl_ms,
        bound: options.has(&BOUND),
    };
    Ok((request, options))
}

pub struct Acquire;

impl Command for Acquire {
    const SPEC: CommandSpec = CommandSpec {
        name: "lock.acquire",
        summary: "Takes a lock for ttl milliseconds. Repeating the call with the same owner is a safe retry.",
        reply: "The fencing token, or nil. `TRYAGAIN` if the key vanished during the wait, or too many clients are waiting.",
        complexity: "O(log(holders + waiters))",
        access: Access::Blocks,
        args: &[
            KEY,
            OWNER,
            TTL,
            WAIT,
            Arg::either("mode", &[SHARED, PERMITS]),
            BOUND,
            QUARANTINE,
        ],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        let name = args.next(&KEY)?;
        let (request, options) = parse_request(server, args, 0)?;
        let wait_ms = options.integer(&WAIT)?.unwrap_or(0);
        let as_primary = || {
            ctx.node
                .primary_since
                .map(|since| server.monotonic() - since)
        };
        if options
            .integer(&QUARANTINE)?
            .is_some_and(|ms| as_primary().is_some_and(|time| time < Duration::from_millis(ms)))
        {
            return send(server, Reply::Nil);
        }
        // A hold that has just run out goes to the queue, not to this caller.
        blocking::serve(ctx, name, ServeScope::Front);
        let mut key = server.write(name);
        let fence = match grant::check(&request, &mut key, ctx.now())? {
            AcquireCheck::Mismatch => return Err(Error::OtherAcquisition),
            AcquireCheck::Taken { until } => return queue(ctx, name, request, wait_ms, until),
            AcquireCheck::Free if blocking::waiters_on(ctx, name) > 0 => {
                return queue(ctx, name, request, wait_ms, NEVER);
            }
            AcquireCheck::Held(token) => Fence::of_retry(token),
            AcquireCheck::Free => require_room_for_key(server).and_then(|()| Fence::new(ctx))?,
        };
        grant::take(ctx, key, name, &request, server.client(), fence)?;
        blocking::serve(ctx, name, ServeScope::Front);
        send(server, fence.token)
    }
}

/// Blocks a caller that can't have the lock yet, or turns it away.
fn queue<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    mut request: LockRequest,
    wait_ms: Millis,
    recheck_at: Millis,
) -> CommandResult {
    let first_attempt = queued_request(ctx, name, &request.owner);
    if first_attempt.is_some_and(|first| first.mode != request.mode) {
        return Err(Error::OtherAcquisition);
    }
    if wait_ms == 0 || !ctx.server.may_block() {
        return send(ctx.server, Reply::Nil);
    }
    match first_attempt {
        Some(first) => request.bound |= first.bound,
        None if !blocking::has_room(ctx) => return Err(Error::TooManyWaiters),
        None => {}
    }
    blocking::block(ctx, name, Request::Lock(request), wait_ms, recheck_at);
    Ok(())
}

fn queued_request<'a, S: Server>(
    ctx: &'a CommandCtx<S>,
    name: &S::Str,
    owner: &[u8],
) -> Option<&'a LockRequest> {
    match &*ctx.node.wait_queues.find(&ctx.db_key(name), owner)?.request {
        Request::Lock(request) => Some(request),
        Request::Read(_) => None,
    }
}

pub struct MAcquire;

impl Command for MAcquire {
    const SPEC: CommandSpec = CommandSpec {
        name: "lock.macquire",
        summary: "Takes several exclusive locks, all or none, under one token. Each is renewed and released by itself.",
        reply: "The fencing token, or nil.",
        complexity: "O(keys * log(keys))",
        access: Access::Grants,
        args: &[NUMKEYS, KEY.repeated(), OWNER, TTL, BOUND],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        let mut names = args.keys()?.to_vec();
        names.sort_unstable_by_key(|&name| name.bytes());
        names.dedup_by_key(|&mut name| name.bytes());
        let group = lock::group_of(&names.iter().map(|name| name.bytes()).collect::<Vec<_>>());
        let (request, _) = parse_request(server, args, group)?;
        require_same_slot(server, names[0], &names[1..])?;
        require_served_here(server, &names)?;

        let (mut held, mut all_free) = (Vec::new(), true);
        for name in &names {
            blocking::serve(ctx, name, ServeScope::Front);
            match grant::check(&request, &mut server.write(name), ctx.now())? {
                AcquireCheck::Mismatch => return Err(Error::OtherAcquisition),
                AcquireCheck::Held(token) => held.push(token),
                AcquireCheck::Taken { .. } => all_free = false,
                AcquireCheck::Free => all_free &= blocking::waiters_on(ctx, name) == 0,
            }
        }
        let fence = match held[..] {
            [] if !all_free => return send(server, Reply::Nil),
            [] => require_room_for_key(server).and_then(|()| Fence::new(ctx))?,
            [token, ..]
                if held.len() == names.len() && held.iter().all(|&other| other == token) =>
            {
                Fence::of_retry(token)
            }
            _ => return Err(Error::OtherAcquisition),
        };
        for name in names {
            grant::take(
                ctx,
                server.write(name),
                name,
                &request,
                server.client(),
                fence,
            )?;
            blocking::serve(ctx, name, ServeScope::Front);
        }
        send(server, fence.token)
    }
}
