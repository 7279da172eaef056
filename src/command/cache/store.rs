//! The commands that put something in an entry.

use super::lifetime::{self, END, EX, IDLE, JITTER, PX, STALE};
use super::{Edit, VERSION, WRITE_KEY};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::change::Event;
use crate::command::error::Outcome;
use crate::command::node::Call;
use crate::command::reply::send;
use crate::command::server::Server;
use crate::command::settings::{ABSENT_MS, LIFETIME_MS};
use crate::command::spec::{Access, Arg, Spec, TOKEN};
use crate::model::entry::{Filled, Store};
use crate::model::token::Token;

const VALUE: Arg = Arg::bytes("value");

fn parse_store<S: Server>(call: &mut Call<S>, args: Args<S::Text>, found: bool) -> Outcome<Store> {
    let options = args.options()?;
    let default = if found { &LIFETIME_MS } else { &ABSENT_MS };
    Ok(Store {
        found,
        lifetime: lifetime::parse(&options, default, &mut call.node.rng)?,
        version: options.integer(&VERSION)?,
    })
}

/// Without a value, the load found no row.
fn finish_load<S: Server>(
    call: &mut Call<S>,
    name: &S::Text,
    token: Token,
    value: Option<&S::Text>,
    options: Args<S::Text>,
) -> Outcome {
    let store = parse_store(call, options, value.is_some())?;
    let filled = call.report_on_lease(name, token, |entry, now| {
        let filled = entry.fill(token, &store, now);
        let edit = match (filled, value) {
            (Filled::Stored { .. }, Some(value)) => Edit::Value(Event::CacheFill, value),
            (Filled::Stored { .. }, None) => Edit::State(Event::CacheAbsent),
            (Filled::TurnedDown, _) => Edit::State(Event::CacheAbort),
            (Filled::NoLease, _) => Edit::Nothing,
        };
        (filled, edit)
    })?;
    match filled {
        Filled::Stored { load_ms } => call.node.stats.count_load(load_ms),
        Filled::TurnedDown | Filled::NoLease => call.node.stats.refused_fills += 1,
    }
    send(call.server, matches!(filled, Filled::Stored { .. }))
}

pub struct Fill;

impl Command for Fill {
    const SPEC: Spec = Spec {
        name: "cache.fill",
        summary: "Stores the value that a lease holder loaded, and wakes the waiters. The default lifetime is `cacheguard.lifetime-ms`.",
        reply: "1, or 0 if it is refused; the caller may still use its row.",
        complexity: "O(waiters)",
        access: Access::Allocates,
        args: &[WRITE_KEY, TOKEN, VALUE, END, STALE, JITTER, IDLE, VERSION],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, token, value) = (
            args.next(&WRITE_KEY)?,
            args.integer(&TOKEN)?,
            args.next(&VALUE)?,
        );
        finish_load(call, name, token, Some(value), args)
    }
}

pub struct Absent;

impl Command for Absent {
    const SPEC: Spec = Spec {
        name: "cache.absent",
        summary: "Stores that a lease holder found no row, and wakes the waiters. The default lifetime is `cacheguard.absent-ms`.",
        reply: "1, or 0 if it is refused.",
        complexity: "O(waiters)",
        access: Access::Write,
        args: &[
            WRITE_KEY,
            TOKEN,
            Arg::either("lifetime", &[EX, PX]),
            VERSION,
        ],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, token) = (args.next(&WRITE_KEY)?, args.integer(&TOKEN)?);
        finish_load(call, name, token, None, args)
    }
}

pub struct Set;

impl Command for Set {
    const SPEC: Spec = Spec {
        name: "cache.set",
        summary: "Stores a value without a lease, and voids all leases. The default lifetime is `cacheguard.lifetime-ms`.",
        reply: "1, or 0 under a write mark or a higher version floor.",
        complexity: "O(waiters)",
        access: Access::Allocates,
        args: &[WRITE_KEY, VALUE, END, STALE, JITTER, IDLE, VERSION],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, value) = (args.next(&WRITE_KEY)?, args.next(&VALUE)?);
        let store = parse_store(call, args, true)?;
        let stored = call.edit_entry(name, |entry, now| {
            let stored = entry.set(&store, now);
            (
                stored,
                if stored {
                    Edit::Value(Event::CacheSet, value)
                } else {
                    Edit::Nothing
                },
            )
        })?;
        send(call.server, stored)
    }
}
