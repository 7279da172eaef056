//! `LOCK.ACQUIRE` and `LOCK.MACQUIRE`.

use super::grant::{self, Fence};
use super::quarantine::{self, QUARANTINE};
use super::{OWNER, TTL};
use crate::command::Command;
use crate::command::args::{Args, Options};
use crate::command::blocking::{self, ServeScope, WAIT};
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::memory::require_room_for_object;
use crate::command::reply::{Reply, send};
use crate::command::routing::{require_same_slot, require_served_here};
use crate::command::server::{RedisStr, Server};
use crate::command::spec::{Access, Arg, CommandSpec, KeyAccess, NUMKEYS};
use crate::model::lock::{self, AcquireCheck, MAX_HOLDERS, Mode};
use crate::model::name::Name;
use crate::model::time::Millis;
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

fn parse_request<'a, T: RedisStr>(
    server: &impl Server,
    mut args: Args<'a, T>,
    group: u64,
) -> CommandResult<(LockRequest, Options<'a, T>)> {
    let (owner, ttl_ms) = (Name::from_slice(args.bytes(&OWNER)?), args.integer(&TTL)?);
    let options = args.options()?;
    // All callers with an empty owner, such as an unset variable, would share the lock.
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
        quarantine: !options.has(&QUARANTINE),
        may_create_key: false,
    };
    Ok((request, options))
}

pub struct Acquire;

impl Command for Acquire {
    const SPEC: CommandSpec = CommandSpec {
        name: "lock.acquire",
        summary: "Takes a lock for ttl milliseconds. Repeating the call with the same owner is a safe retry.",
        reply: "The fencing token, or nil. `TRYAGAIN` in the quarantine after a recovery, if the key vanished during the wait, or if too many clients are waiting.",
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
        if quarantine::is_asked_for(ctx, &options)? {
            return send(server, Reply::Nil);
        }
        // A hold that has just run out goes to the queue, not to this caller.
        blocking::serve(ctx, name, ServeScope::Front);
        let mut key = server.write(name);
        let fence = match grant::check(&request, &mut key, ctx.now())? {
            AcquireCheck::Mismatch => return Err(Error::OtherAcquisition),
            AcquireCheck::Taken { until } => return queue(ctx, name, request, wait_ms, until),
            AcquireCheck::Free
                if blocking::waiters_on(ctx, name) > 0
                    || quarantine::ends_at(ctx, &request).is_some() =>
            {
                if wait_ms == 0 || !server.may_block() {
                    quarantine::require_over(ctx, &request)?;
                }
                // Recheck at once: a retry with a shorter ttl may replace a quarantined first waiter.
                let until = quarantine::ends_at(ctx, &request).unwrap_or(ctx.now());
                return queue(ctx, name, request, wait_ms, until);
            }
            AcquireCheck::Held(token) => Fence::of_retry(token),
            AcquireCheck::Free => require_room_for_object(ctx).and_then(|()| Fence::new(ctx))?,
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
    request.may_create_key = ctx.now() < ctx.node.margin_ends_at();
    match first_attempt {
        Some(first) => request.bound |= first.bound,
        None if !blocking::has_room(ctx) => return Err(Error::TooManyWaiters),
        None => {}
    }
    if blocking::block(ctx, name, Request::Lock(request), wait_ms, recheck_at) {
        return Ok(());
    }
    send(ctx.server, Reply::Nil)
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
        reply: "The fencing token, or nil. `TRYAGAIN` in the quarantine after a recovery.",
        complexity: "O(keys * log(keys))",
        access: Access::Grants,
        args: &[NUMKEYS, KEY.repeated(), OWNER, TTL, BOUND, QUARANTINE],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        let mut names = args.keys()?.to_vec();
        names.sort_unstable_by_key(|&name| name.bytes());
        names.dedup_by_key(|&mut name| name.bytes());
        let group = lock::group_of(&names.iter().map(|name| name.bytes()).collect::<Vec<_>>());
        let (request, options) = parse_request(server, args, group)?;
        require_same_slot(server, names[0], &names[1..])?;
        require_served_here(server, &names)?;

        if quarantine::is_asked_for(ctx, &options)? {
            return send(server, Reply::Nil);
        }
        let (mut held, mut is_taken, mut is_awaited) = (Vec::new(), false, false);
        for name in &names {
            blocking::serve(ctx, name, ServeScope::Front);
            match grant::check(&request, &mut server.write(name), ctx.now())? {
                AcquireCheck::Mismatch => return Err(Error::OtherAcquisition),
                AcquireCheck::Held(token) => held.push(token),
                AcquireCheck::Taken { .. } => is_taken = true,
                AcquireCheck::Free => is_awaited |= blocking::waiters_on(ctx, name) > 0,
            }
        }
        let fence = match held[..] {
            [] if is_taken => return send(server, Reply::Nil),
            [] => {
                quarantine::require_over(ctx, &request)?;
                if is_awaited {
                    return send(server, Reply::Nil);
                }
                require_room_for_object(ctx).and_then(|()| Fence::new(ctx))?
            }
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
