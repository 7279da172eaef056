//! `GUARD.ADD`, `GUARD.DEL` and `GUARD.LOAD`.

use std::fmt::Display;

use super::{DEFAULT_PLAN, ITEM, WRITE_FILTER, change_guard, create_guard};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error, MemoryRefusal, Quoted};
use crate::command::memory::FilterMemory;
use crate::command::reply::send;
use crate::command::server::{Key, RedisStr, Server};
use crate::command::spec::{Access, Arg, CommandSpec, TOKEN};
use crate::model::filter::{Added, Filter};
use crate::model::guard::{Guard, GuardChange, State};
use crate::model::lines;
use crate::node::apply_record::Event;

const LINES: Arg = Arg::bytes("lines");

pub struct Add;

impl Command for Add {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.add",
        summary: "Adds items to a filter and to its rebuild. A missing filter is created, not armed.",
        reply: "How many items looked new. `OOM` if the filter can't grow, which disarms it.",
        complexity: "O(items * layers)",
        access: Access::Write,
        args: &[WRITE_FILTER, ITEM.repeated()],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        let name_and_items = args.rest();
        let name = args.next(&WRITE_FILTER)?;
        let items = || args.rest().iter().map(|item| item.bytes());
        let mut key = server.write(name);
        if !key.exists() {
            drop(key);
            create_guard(ctx, name, DEFAULT_PLAN)?;
            key = server.write(name);
        }
        let guard = key.get::<Guard>()?.ok_or(Error::NoFilter)?;
        let mut memory = FilterMemory::new(server);

        let added = guard.filter.add(items(), &mut memory);
        if added.refused {
            disarm_for_refusal(ctx, key, name, memory.refusal)?;
            if added.changed {
                server.replicate_command(Self::SPEC.name, &name_and_items[..=added.taken as usize]);
            }
            return Err(Error::AddRefused(memory.refusal));
        }
        let rebuilt = guard
            .rebuild
            .as_mut()
            .map(|rebuild| rebuild.filter.add(items(), &mut memory));
        let rebuilt = rebuilt.unwrap_or_default();
        if rebuilt.refused {
            void_for_refusal(ctx, key, name, memory.refusal)?;
            key = server.write(name);
        }
        if added.changed || rebuilt.changed {
            server.replicate_verbatim();
            server.notify(key, name, Event::GuardAdd);
        }
        send(server, added.new)
    }
}

fn disarm_for_refusal<S: Server>(
    ctx: &mut CommandCtx<S>,
    mut key: S::Key<'_>,
    name: &S::Str,
    why: MemoryRefusal,
) -> CommandResult {
    if key
        .get::<Guard>()?
        .is_some_and(|guard| guard.state().is_armed())
    {
        ctx.node.stats.disarms += 1;
        let filter = Quoted::from(name.bytes());
        ctx.server.warn(&format!(
            "guard {filter} is disarmed, as it refused an item: {why}"
        ));
    }
    change_guard(
        ctx,
        key,
        name,
        GuardChange::Become(State::RefusedAnAdd),
        Event::GuardDisarm,
    )
}

fn void_for_refusal<S: Server>(
    ctx: &CommandCtx<S>,
    key: S::Key<'_>,
    name: &S::Str,
    why: impl Display,
) -> CommandResult {
    let filter = Quoted::from(name.bytes());
    ctx.server.warn(&format!(
        "the rebuild of guard {filter} is void, as it refused an item: {why}"
    ));
    change_guard(ctx, key, name, GuardChange::VoidRebuild, Event::GuardCancel)
}

pub struct Del;

impl Command for Del {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.del",
        summary: "Undoes one add of each item in a cuckoo filter. Delete only what was added, and never retry.",
        reply: "How many items were removed.",
        complexity: "O(items * layers)",
        access: Access::Write,
        args: &[WRITE_FILTER, ITEM.repeated()],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_FILTER)?;
        let items = args.rest().iter().map(|item| item.bytes());
        let mut key = ctx.server.write(name);
        let removed = match key.get::<Guard>()? {
            Some(guard) => guard
                .filter
                .remove::<FilterMemory<S>>(items)
                .ok_or(Error::CannotDelete)?,
            None => 0,
        };
        if removed > 0 {
            ctx.server.replicate_verbatim();
            ctx.server.notify(key, name, Event::GuardDel);
        }
        send(ctx.server, removed)
    }
}

pub struct Load;

impl Command for Load {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.load",
        summary: "Adds one item a line to a rebuild. Takes LF or CRLF, and skips byte-order marks and empty lines.",
        reply: "How many items were read. `NOREBUILD` if the token is void; `OOM` if the filter can't grow and `ERR` for UTF-16 or a lone CR, both of which void it.",
        complexity: "O(lines * layers)",
        access: Access::Write,
        args: &[WRITE_FILTER, TOKEN, LINES],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        let (name, token) = (args.next(&WRITE_FILTER)?, args.integer(&TOKEN)?);
        let text = args.bytes(&LINES)?;
        let mut key = server.write(name);
        let rebuilding = key
            .get::<Guard>()?
            .and_then(|guard| guard.rebuilding(token));
        let added = match load(server, rebuilding.ok_or(Error::NoRebuild)?, text) {
            Ok(added) => added,
            // A script that overlooks the error must not arm a filter that lacks these items.
            Err(error) => return void_for_refusal(ctx, key, name, &error).and(Err(error)),
        };
        if added.changed {
            server.replicate_verbatim();
            server.notify(key, name, Event::GuardLoad);
        }
        send(server, added.taken)
    }
}

fn load(server: &impl Server, filter: &mut Filter, text: &[u8]) -> CommandResult<Added> {
    let mut memory = FilterMemory::new(server);
    let added = filter.add(lines::items(text)?, &mut memory);
    if added.refused {
        return Err(Error::LoadRefused(memory.refusal));
    }
    Ok(added)
}
