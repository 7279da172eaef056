//! Adding, deleting and bulk-loading items.

use std::fmt::Display;

use super::{DEFAULT_PLAN, ITEM, WRITE_FILTER};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::change::Event;
use crate::command::error::{Error, Outcome, Quoted, Shortage};
use crate::command::memory::FilterMemory;
use crate::command::node::Call;
use crate::command::reply::send;
use crate::command::server::{Key, Server, Text};
use crate::command::spec::{Access, Arg, Spec, TOKEN};
use crate::model::filter::{Added, Filter};
use crate::model::guard::{Guard, GuardChange, State};
use crate::model::lines;

const LINES: Arg = Arg::bytes("lines");

pub struct Add;

impl Command for Add {
    const SPEC: Spec = Spec {
        name: "guard.add",
        summary: "Adds items to a filter and to its rebuild. A missing filter is created, not armed.",
        reply: "How many items looked new. `OOM` if the filter can't grow, which disarms it.",
        complexity: "O(items * layers)",
        access: Access::Write,
        args: &[WRITE_FILTER, ITEM.repeated()],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let server = call.server;
        let name_and_items = args.rest();
        let name = args.next(&WRITE_FILTER)?;
        let items = || args.rest().iter().map(|item| item.bytes());
        let mut key = server.write(name);
        if !key.exists() {
            drop(key);
            call.create_guard(name, DEFAULT_PLAN)?;
            key = server.write(name);
        }
        let guard = key.get::<Guard>()?.ok_or(Error::NoFilter)?;
        let mut memory = FilterMemory::new(server);

        let added = guard.filter.add(items(), &mut memory);
        if added.refused {
            disarm_for_refusal(call, key, name, memory.shortage)?;
            if added.changed {
                server.replicate_command(Self::SPEC.name, &name_and_items[..=added.taken as usize]);
            }
            return Err(Error::AddRefused(memory.shortage));
        }
        let rebuilt = guard
            .rebuild
            .as_mut()
            .map(|rebuild| rebuild.filter.add(items(), &mut memory));
        let rebuilt = rebuilt.unwrap_or_default();
        if rebuilt.refused {
            void_for_refusal(call, key, name, memory.shortage)?;
        } else {
            drop(key);
        }
        if added.changed || rebuilt.changed {
            server.replicate_verbatim();
            server.announce(name, Event::GuardAdd);
        }
        send(server, added.new)
    }
}

fn disarm_for_refusal<S: Server>(
    call: &mut Call<S>,
    mut key: S::Key<'_>,
    name: &S::Text,
    why: Shortage,
) -> Outcome {
    if key
        .get::<Guard>()?
        .is_some_and(|guard| guard.state().is_armed())
    {
        call.node.stats.disarms += 1;
        let filter = Quoted::from(name.bytes());
        call.server.warn(&format!(
            "guard {filter} is disarmed, as it refused an item: {why}"
        ));
    }
    call.change_guard(
        key,
        name,
        GuardChange::Become(State::RefusedAnAdd),
        Event::GuardDisarm,
    )
}

fn void_for_refusal<S: Server>(
    call: &Call<S>,
    key: S::Key<'_>,
    name: &S::Text,
    why: impl Display,
) -> Outcome {
    let filter = Quoted::from(name.bytes());
    call.server.warn(&format!(
        "the rebuild of guard {filter} is void, as it refused an item: {why}"
    ));
    call.change_guard(key, name, GuardChange::VoidRebuild, Event::GuardCancel)
}

pub struct Del;

impl Command for Del {
    const SPEC: Spec = Spec {
        name: "guard.del",
        summary: "Undoes one add of each item in a cuckoo filter. Delete only what was added, and never retry.",
        reply: "How many items were removed.",
        complexity: "O(items * layers)",
        access: Access::Write,
        args: &[WRITE_FILTER, ITEM.repeated()],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let name = args.next(&WRITE_FILTER)?;
        let items = args.rest().iter().map(|item| item.bytes());
        let removed = match call.server.write(name).get::<Guard>()? {
            Some(guard) => guard
                .filter
                .remove::<FilterMemory<S>>(items)
                .ok_or(Error::CannotDelete)?,
            None => 0,
        };
        if removed > 0 {
            call.server.replicate_verbatim();
            call.server.announce(name, Event::GuardDel);
        }
        send(call.server, removed)
    }
}

pub struct Load;

impl Command for Load {
    const SPEC: Spec = Spec {
        name: "guard.load",
        summary: "Adds one item a line to a rebuild. Takes LF or CRLF, and skips byte-order marks and empty lines.",
        reply: "How many items were read. `NOREBUILD` if the token is void; `OOM` if the filter can't grow and `ERR` for UTF-16 or a lone CR, both of which void it.",
        complexity: "O(lines * layers)",
        access: Access::Write,
        args: &[WRITE_FILTER, TOKEN, LINES],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let server = call.server;
        let (name, token) = (args.next(&WRITE_FILTER)?, args.integer(&TOKEN)?);
        let text = args.bytes(&LINES)?;
        let mut key = server.write(name);
        let rebuilding = key
            .get::<Guard>()?
            .and_then(|guard| guard.rebuilding(token));
        let added = match load(server, rebuilding.ok_or(Error::NoRebuild)?, text) {
            Ok(added) => added,
            // A script that overlooks the error must not arm a filter that lacks these items.
            Err(error) => return void_for_refusal(call, key, name, &error).and(Err(error)),
        };
        drop(key);
        if added.changed {
            server.replicate_verbatim();
            server.announce(name, Event::GuardLoad);
        }
        send(server, added.taken)
    }
}

fn load(server: &impl Server, filter: &mut Filter, text: &[u8]) -> Outcome<Added> {
    let mut memory = FilterMemory::new(server);
    let added = filter.add(lines::items(text)?, &mut memory);
    if added.refused {
        return Err(Error::LoadRefused(memory.shortage));
    }
    Ok(added)
}
