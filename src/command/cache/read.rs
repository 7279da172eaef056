//! The commands that read entries.

use super::READ_KEY;
use super::reader::{Asker, Reader};
use super::waiter::WaitingReader;
use crate::command::Command;
use crate::command::args::{Args, Options};
use crate::command::error::Outcome;
use crate::command::guard::{ITEM, READ_FILTER};
use crate::command::memory::require_room_for_key;
use crate::command::node::Call;
use crate::command::reply::{Reply, Status};
use crate::command::routing::{require_same_slot, require_served_here};
use crate::command::server::{Key, Server, Text};
use crate::command::settings::LEASE_MS;
use crate::command::spec::{Access, Arg, KeyUse, NUMKEYS, Shape, Spec};
use crate::command::waiting::{Request, WAIT};
use crate::model::entry::Wish;
use crate::model::guard::Verdict;
use crate::model::place::Name;
use crate::model::time::{LATEST, NEVER};

const KEY: Arg = Arg::key("key", KeyUse::ReadWrite);
const LEASE: Arg = Arg::millis(1).option(
    "LEASE",
    "How long a loader has before the next reader gets a lease too. Default `cacheguard.lease-ms`.",
);
const GUARD: Arg = Arg::new("guard", Shape::Block(&[READ_FILTER, ITEM])).option(
    "GUARD",
    "Answers `blocked`, not `load`, if the guard knows there is no such row.",
);
const GUARD_EACH: Arg = Arg::new("guard", Shape::Block(&[READ_FILTER, ITEM.repeated()])).option(
    "GUARD",
    "As for `CACHE.LOCKGET`, with one item for each key.",
);
const NOSTALE: Arg = Arg::flag("NOSTALE", "Treats a stale value as missing.");
const MINFRESH: Arg = Arg::millis(0).option(
    "MINFRESH",
    "Asks for `refresh` if the value stays fresh for less than this.",
);
const NOTAFTER: Arg = Arg::integer("unix-ms", 1..=LATEST).option(
    "NOTAFTER",
    "What the lease stores is gone at this moment, and a later fill is refused.",
);
const BUDGET_NAME: Arg = Arg::short_bytes("name", 1_024);
const BUDGET_SIZE: Arg = Arg::integer("n", 1..=1_000_000_000);
const BUDGET: Arg = Arg::new("budget", Shape::Block(&[BUDGET_NAME, BUDGET_SIZE])).option(
    "BUDGET",
    "Allows at most n leases under this name on this node, across keys.",
);

#[inline]
fn parse_reader(options: &Options<impl Text>) -> Outcome<Reader> {
    let budget = options.block(&BUDGET).map(|mut values| -> Outcome<_> {
        let name = values.bytes(&BUDGET_NAME.within(&BUDGET))?;
        Ok((
            Name::from_slice(name),
            values.integer(&BUDGET_SIZE.within(&BUDGET))?,
        ))
    });
    Ok(Reader {
        wish: Wish {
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
    const SPEC: Spec = Spec {
        name: "cache.lockget",
        summary: "Reads a key. If it needs loading, one reader gets a lease and the others wait or are turned away.",
        reply: "A read: `hit`, `absent`, `blocked`, `load`, `refresh`, `stale` or `busy`.",
        complexity: "O(1)",
        access: Access::Waits,
        args: &[KEY, LEASE, WAIT, GUARD, NOSTALE, MINFRESH, NOTAFTER, BUDGET],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let server = call.server;
        let name = args.next(&KEY)?;
        let options = args.options()?;
        let reader = parse_reader(&options)?;
        let wait_ms = options.integer(&WAIT)?.unwrap_or(0);
        let guard = options
            .block(&GUARD)
            .map(|values| (values.rest()[0], values.rest()[1].bytes()));
        let verdict = guard.map_or(Ok(Verdict::Pass), |(filter, item)| {
            if server.is_cluster() {
                require_same_slot(server, name, &[filter])?;
                if !server.write(name).exists() {
                    require_served_here(server, &[name, filter])?;
                }
            }
            call.check_guard(filter, item)
        })?;

        let Some(until) =
            reader.attempt(call, name, verdict, Asker::Caller, |read| read.send(server))?
        else {
            return Ok(());
        };
        let now = call.now();
        // On a shared connection, the fill for its own lease would queue behind the wait.
        if wait_ms == 0
            || call.is_room_full()
            || call.node.ledger.holds_live_lease(server.client(), now)
            || !server.may_park()
        {
            call.count_busy(until).send(server);
        } else {
            let guard = guard
                .map(|(filter, item)| (Name::from_slice(filter.bytes()), Name::from_slice(item)));
            call.park(
                name,
                Request::Read(WaitingReader { reader, guard }),
                wait_ms,
                until,
            );
        }
        Ok(())
    }
}

pub struct MLockGet;

impl Command for MLockGet {
    const SPEC: Spec = Spec {
        name: "cache.mlockget",
        summary: "Reads several keys as `CACHE.LOCKGET` does, without waiting.",
        reply: "An array with a read for each key.",
        complexity: "O(keys)",
        access: Access::Write,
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

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let server = call.server;
        let names = args.keys()?;
        let options = args.options()?;
        let reader = parse_reader(&options)?;
        require_same_slot(server, names[0], &names[1..])?;
        let verdicts = match options.block(&GUARD_EACH).map(|values| values.rest()) {
            Some(values) => {
                require_same_slot(server, names[0], &values[..1])?;
                call.check_guard_each(values[0], &values[1..])?
            }
            None => vec![Verdict::Pass; names.len()],
        };
        let answered = answer_leading_hits(call, &reader, names, &verdicts)?;
        for (name, verdict) in names.iter().zip(verdicts).skip(answered) {
            if let Some(until) =
                reader.attempt(call, name, verdict, Asker::Batch, |read| read.send(server))?
            {
                call.count_busy(until).send(server);
            }
        }
        Ok(())
    }
}

/// Finds any error before a lease is granted, opens the reply, and answers for as long as the
/// keys are plain hits. Returns how many it answered.
fn answer_leading_hits<S: Server>(
    call: &mut Call<S>,
    reader: &Reader,
    names: &[&S::Text],
    verdicts: &[Verdict],
) -> Outcome<usize> {
    let (server, now) = (call.server, call.now());
    let keys = server.inspect(names);
    let mut hits = Vec::with_capacity(names.len());
    let (mut lacks_a_key, mut adds_a_key) = (false, false);
    for (index, (key, verdict)) in keys.iter().zip(verdicts).enumerate() {
        match key.cached()? {
            Some(cached) if hits.len() == index => hits.extend(reader.plain_hit(&cached, now)),
            Some(_) => {}
            None => {
                lacks_a_key = true;
                adds_a_key |= *verdict != Verdict::Blocked;
            }
        }
    }
    if lacks_a_key {
        require_served_here(server, names)?;
    }
    if adds_a_key {
        require_room_for_key(server)?;
    }
    server.reply(Reply::Array(names.len()));
    for hit in &hits {
        call.node.stats.count_read(hit.status);
        hit.send(server);
    }
    Ok(hits.len())
}

pub struct Get;

impl Command for Get {
    const SPEC: Spec = Spec {
        name: "cache.get",
        summary: "Reads a key without ever taking a lease.",
        reply: "A read: `hit`, `stale`, `absent`, `miss`, or `busy` under a write mark.",
        complexity: "O(1)",
        access: Access::Read,
        args: &[READ_KEY, NOSTALE],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let name = args.next(&READ_KEY)?;
        call.read_without_lease(name, args.options()?.has(&NOSTALE), Status::Miss)
    }
}
