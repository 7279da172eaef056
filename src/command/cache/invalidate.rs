//! `CACHE.INVALIDATE`, `CACHE.BEGINWRITE` and `CACHE.ENDWRITE`.

use super::edit::{Edit, edit_entry};
use super::{VERSION, WRITE_KEY};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::memory::require_room_to_pin;
use crate::command::reply::send;
use crate::command::server::Server;
use crate::command::spec::{Access, Arg, CommandSpec, TOKEN};
use crate::model::entry::Invalidation;
use crate::node::apply_record::Event;

pub const STALE: Arg = Arg::millis(0).option("STALE", "Lets the old value be served as stale for this long, but never longer than it would have lived.");
pub const SETTLE: Arg = Arg::millis(0).option(
    "SETTLE",
    "For lagging database replicas: nothing loaded within this window outlives it.",
);
const MARK_MS: Arg = Arg::millis(1);

pub struct Invalidate;

impl Command for Invalidate {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.invalidate",
        summary: "Drops a key's value and voids its leases. A version floor is kept for 60 s.",
        reply: "1 if there was an entry, else 0.",
        complexity: "O(1); with STALE, a plain string is copied once",
        access: Access::Write,
        args: &[WRITE_KEY, STALE, SETTLE, VERSION],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_KEY)?;
        let options = args.options()?;
        let how = Invalidation {
            stale_ms: options.integer(&STALE)?.unwrap_or(0),
            settle_ms: options.integer(&SETTLE)?.unwrap_or(0),
            version: options.integer(&VERSION)?,
        };
        let existed = edit_entry(ctx, name, |entry, _, now| {
            let existed = entry.ends_at() > now;
            entry.invalidate(&how, now);
            (existed, Edit::State(Event::CacheInvalidate))
        })?;
        send(ctx.server, existed)
    }
}

pub struct BeginWrite;

impl Command for BeginWrite {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.beginwrite",
        summary: "Marks a key as being written for up to this long: it has no value, takes none and grants no lease.",
        reply: "The mark's token.",
        complexity: "O(marks)",
        access: Access::Write,
        args: &[WRITE_KEY, MARK_MS],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, mark_ms) = (args.next(&WRITE_KEY)?, args.integer(&MARK_MS)?);
        require_room_to_pin(ctx)?;
        let token = ctx.new_token()?;
        let marked = edit_entry(ctx, name, |entry, _, now| {
            let marked = entry.begin_write(token, mark_ms, now);
            (marked, Edit::state_if(marked, Event::CacheBeginWrite))
        })?;
        send(
            ctx.server,
            marked.then_some(token).ok_or(Error::TooManyMarks)?,
        )
    }
}

pub struct EndWrite;

impl Command for EndWrite {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.endwrite",
        summary: "Removes a write mark, and invalidates the key whether or not the mark still stood.",
        reply: "1 if the mark still stood, else 0.",
        complexity: "O(marks)",
        access: Access::Write,
        args: &[WRITE_KEY, TOKEN, SETTLE],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, token) = (args.next(&WRITE_KEY)?, args.integer(&TOKEN)?);
        let settle_ms = args.options()?.integer(&SETTLE)?.unwrap_or(0);
        let stood = edit_entry(ctx, name, |entry, _, now| {
            (
                entry.end_write(token, settle_ms, now),
                Edit::State(Event::CacheEndWrite),
            )
        })?;
        send(ctx.server, stood)
    }
}
