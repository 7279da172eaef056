//! The read-only questions to a filter.

use super::{ITEM, READ_FILTER};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::error::Outcome;
use crate::command::memory::FilterMemory;
use crate::command::node::Call;
use crate::command::reply::{Status, send};
use crate::command::server::{Key, Server, Text};
use crate::command::spec::{Access, Arg, KeyUse, Spec};
use crate::model::guard::{Guard, Verdict};

const KEY: Arg = Arg::key("key", KeyUse::Read);

pub struct Exists;

impl Command for Exists {
    const SPEC: Spec = Spec {
        name: "guard.exists",
        summary: "Tests whether a filter may hold an item, armed or not.",
        reply: "1 if it may, 0 if it doesn't or the filter is missing. To gate a lookup, use `GUARD.CHECK`.",
        complexity: "O(layers)",
        access: Access::Read,
        args: &[READ_FILTER, ITEM],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let mut key = call.server.read(args.next(&READ_FILTER)?);
        let item = args.bytes(&ITEM)?;
        let guard = key.get::<Guard>()?;
        let found = guard.is_some_and(|guard| guard.filter.contains(item));
        // Closing the key first gives the processor work while it waits for the filter's memory.
        drop(key);
        send(call.server, found)
    }
}

pub struct MExists;

impl Command for MExists {
    const SPEC: Spec = Spec {
        name: "guard.mexists",
        summary: "Tests whether a filter may hold each of several items, armed or not.",
        reply: "An array of 1 or 0.",
        complexity: "O(items * layers)",
        access: Access::Read,
        args: &[READ_FILTER, ITEM.repeated()],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let server = call.server;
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
    const SPEC: Spec = Spec {
        name: "guard.check",
        summary: "Asks a guard whether a lookup may go to the database.",
        reply: "`pass`, `blocked`, or `unguarded` if the filter is missing or not blocking.",
        complexity: "O(layers)",
        access: Access::Read,
        args: &[READ_FILTER, ITEM],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let verdict = match call.check_guard(args.next(&READ_FILTER)?, args.bytes(&ITEM)?)? {
            Verdict::Pass => "pass",
            Verdict::Blocked => "blocked",
            Verdict::Unguarded => "unguarded",
        };
        send(call.server, verdict)
    }
}

pub struct Get;

impl Command for Get {
    const SPEC: Spec = Spec {
        name: "guard.get",
        summary: "Reads a cache key, and on a miss asks a guard whether the row can exist.",
        reply: "A read: `hit`, `stale`, `absent`, `busy`, `blocked`, `miss` or `unguarded`.",
        complexity: "O(layers)",
        access: Access::Read,
        args: &[READ_FILTER, KEY, ITEM],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (filter, name) = (args.next(&READ_FILTER)?, args.next(&KEY)?);
        let on_miss = match call.check_guard(filter, args.bytes(&ITEM)?)? {
            Verdict::Pass => Status::Miss,
            Verdict::Blocked => Status::Blocked,
            Verdict::Unguarded => Status::Unguarded,
        };
        call.read_without_lease(name, false, on_miss)
    }
}
