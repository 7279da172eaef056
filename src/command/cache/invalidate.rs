//! The commands by which a writer tells the cache that a row has changed.

use super::{Edit, VERSION, WRITE_KEY};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::change::Event;
use crate::command::error::{Error, Outcome};
use crate::command::node::Call;
use crate::command::reply::send;
use crate::command::server::Server;
use crate::command::spec::{Access, Arg, Spec, TOKEN};
use crate::model::entry::Invalidation;

const STALE: Arg = Arg::millis(0).option("STALE", "Lets the old value be served as stale for this long, but never longer than it would have lived.");
const SETTLE: Arg = Arg::millis(0).option(
    "SETTLE",
    "For lagging database replicas: nothing loaded within this window outlives it.",
);
const MARK_MS: Arg = Arg::millis(1);

pub struct Invalidate;

impl Command for Invalidate {
    const SPEC: Spec = Spec {
        name: "cache.invalidate",
        summary: "Drops a key's value and voids its leases. A version floor is kept for 60 s.",
        reply: "1 if there was an entry, else 0.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[WRITE_KEY, STALE, SETTLE, VERSION],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let name = args.next(&WRITE_KEY)?;
        let options = args.options()?;
        let how = Invalidation {
            stale_ms: options.integer(&STALE)?.unwrap_or(0),
            settle_ms: options.integer(&SETTLE)?.unwrap_or(0),
            version: options.integer(&VERSION)?,
        };
        let existed = call.edit_entry(name, |entry, now| {
            let existed = entry.ends_at() > now;
            entry.invalidate(&how, now);
            (existed, Edit::State(Event::CacheInvalidate))
        })?;
        send(call.server, existed)
    }
}

pub struct BeginWrite;

impl Command for BeginWrite {
    const SPEC: Spec = Spec {
        name: "cache.beginwrite",
        summary: "Marks a key as being written for up to this long: it has no value, takes none and grants no lease.",
        reply: "The mark's token.",
        complexity: "O(marks)",
        access: Access::Write,
        args: &[WRITE_KEY, MARK_MS],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, mark_ms) = (args.next(&WRITE_KEY)?, args.integer(&MARK_MS)?);
        let token = call.new_token();
        let marked = call.edit_entry(name, |entry, now| {
            let marked = entry.begin_write(token, mark_ms, now);
            (marked, Edit::state_if(marked, Event::CacheBeginWrite))
        })?;
        send(
            call.server,
            marked.then_some(token).ok_or(Error::TooManyMarks)?,
        )
    }
}

pub struct EndWrite;

impl Command for EndWrite {
    const SPEC: Spec = Spec {
        name: "cache.endwrite",
        summary: "Removes a write mark, and invalidates the key whether or not the mark still stood.",
        reply: "1 if the mark still stood, else 0.",
        complexity: "O(marks)",
        access: Access::Write,
        args: &[WRITE_KEY, TOKEN, SETTLE],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, token) = (args.next(&WRITE_KEY)?, args.integer(&TOKEN)?);
        let settle_ms = args.options()?.integer(&SETTLE)?.unwrap_or(0);
        let stood = call.edit_entry(name, |entry, now| {
            (
                entry.end_write(token, settle_ms, now),
                Edit::State(Event::CacheEndWrite),
            )
        })?;
        send(call.server, stood)
    }
}
