//! `CACHE.ABORT` and `CACHE.RENEW`.

use super::WRITE_KEY;
use super::edit::{Edit, edit_entry};
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::reply::send;
use crate::command::server::{RedisStr, Server};
use crate::command::spec::{Access, Arg, CommandSpec, TOKEN};
use crate::command::{Command, blocking};
use crate::model::entry::Entry;
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::node::apply_record::Event;
use crate::node::inflight_loads::KeyId;

const BACKOFF: Arg = Arg::millis(0).option(
    "BACKOFF",
    "Grants no lease for this long; readers get `stale` if they may, else `busy`.",
);
const LEASE_MS: Arg = Arg::millis(1);

/// An edit by which a holder says that its load is over, whether or not it is accepted.
pub fn with_lease<'v, S: Server, R>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    token: Token,
    write: impl FnOnce(&mut Entry, &[u8], Millis) -> (R, Edit<'v, S::Str>),
) -> CommandResult<R> {
    // First, so that a waiter can take over its share of the budget.
    let (key, now) = (KeyId::new(ctx.server.db(), name.bytes()), ctx.now());
    ctx.node.loads.report(token, key, now);
    blocking::on_loads_changed(ctx);
    edit_entry(ctx, name, write)
}

fn abort<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    token: Token,
    backoff_ms: Millis,
) -> CommandResult<bool> {
    with_lease(ctx, name, token, |entry, _, now| {
        let aborted = entry.abort(token, backoff_ms, now);
        (aborted, Edit::state_if(aborted, Event::CacheAbort))
    })
}

/// Hands on a lease that never reached its waiter.
pub fn abort_grant<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str, token: Token) {
    // A key that has changed type has no lease to hand on.
    let _ = abort(ctx, name, token, 0);
}

pub struct Abort;

impl Command for Abort {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.abort",
        summary: "Gives up a live lease because the load failed, and hands it to one waiter.",
        reply: "1, or 0 if the lease isn't live.",
        complexity: "O(1); O(waiters) with BACKOFF",
        access: Access::Write,
        args: &[WRITE_KEY, TOKEN, BACKOFF],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, token) = (args.next(&WRITE_KEY)?, args.integer(&TOKEN)?);
        let backoff_ms = args.options()?.integer(&BACKOFF)?.unwrap_or(0);
        send(ctx.server, abort(ctx, name, token, backoff_ms)?)
    }
}

pub struct Renew;

impl Command for Renew {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.renew",
        summary: "Makes a live lease last this long from now.",
        reply: "1, or 0 if the lease isn't live.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[WRITE_KEY, TOKEN, LEASE_MS],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, token, lease_ms) = (
            args.next(&WRITE_KEY)?,
            args.integer(&TOKEN)?,
            args.integer(&LEASE_MS)?,
        );
        let renewed = edit_entry(ctx, name, |entry, _, now| {
            let renewed = entry.renew(token, lease_ms, now);
            (renewed, Edit::state_if(renewed, Event::CacheRenew))
        })?;
        if renewed {
            let until = ctx.now() + lease_ms;
            ctx.node.loads.renew(token, until);
            blocking::on_loads_changed(ctx);
        }
        send(ctx.server, renewed)
    }
}
