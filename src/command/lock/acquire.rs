//! The commands that take locks.

use std::time::Duration;

use super::{Claim, OWNER, TTL};
use crate::command::Command;
use crate::command::args::{Args, Options};
use crate::command::error::{Error, Outcome};
use crate::command::memory::require_room_for_key;
use crate::command::node::Call;
use crate::command::reply::{Reply, send};
use crate::command::routing::{require_same_slot, require_served_here};
use crate::command::server::{Server, Text};
use crate::command::spec::{Access, Arg, KeyUse, NUMKEYS, Spec};
use crate::command::waiting::{Request, WAIT};
use crate::model::lock::{self, MAX_HOLDERS, Mode, Standing};
use crate::model::place::Name;
use crate::model::time::{Millis, NEVER};

const KEY: Arg = Arg::key("key", KeyUse::Write);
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

fn parse_claim<'a, T: Text>(
    server: &impl Server,
    mut args: Args<'a, T>,
    group: u64,
) -> Outcome<(Claim, Options<'a, T>)> {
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
    let claim = Claim {
        owner,
        mode: options.integer(&PERMITS)?.map_or(alone, Mode::Permits),
        group,
        ttl_ms,
        bound: options.has(&BOUND),
    };
    Ok((claim, options))
}

pub struct Acquire;

impl Command for Acquire {
    const SPEC: Spec = Spec {
        name: "lock.acquire",
        summary: "Takes a lock for ttl milliseconds. Repeating the call with the same owner is a safe retry.",
        reply: "The fencing token, or nil. `TRYAGAIN` if the key vanished during the wait, or too many clients are waiting.",
        complexity: "O(log(holders + waiters))",
        access: Access::Waits,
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

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let server = call.server;
        let name = args.next(&KEY)?;
        let (claim, options) = parse_claim(server, args, 0)?;
        let wait_ms = options.integer(&WAIT)?.unwrap_or(0);
        if options
            .integer(&QUARANTINE)?
            .is_some_and(|ms| server.primary_for() < Duration::from_millis(ms))
        {
            return send(server, Reply::Nil);
        }
        // Whatever has ended since the queue's last review goes to the queue, not to this caller.
        call.serve(name);
        let mut key = server.write(name);
        let (token, is_retry) = match claim.standing(&mut key, call.now())? {
            Standing::Mismatch => return Err(Error::OtherAcquisition),
            Standing::Taken { until } => return queue(call, name, claim, wait_ms, until),
            Standing::Free if call.waiting_at(name) > 0 => {
                return queue(call, name, claim, wait_ms, NEVER);
            }
            Standing::Held(token) => (token, true),
            Standing::Free => {
                require_room_for_key(server)?;
                (call.new_token(), false)
            }
        };
        claim.take(call, key, name, server.client(), token, is_retry)?;
        call.serve(name);
        send(server, token)
    }
}

fn queue<S: Server>(
    call: &mut Call<S>,
    name: &S::Text,
    mut claim: Claim,
    wait_ms: Millis,
    review_at: Millis,
) -> Outcome {
    let first_attempt = call.queued_claim(name, &claim.owner);
    if first_attempt.is_some_and(|first| first.mode != claim.mode) {
        return Err(Error::OtherAcquisition);
    }
    if wait_ms == 0 || !call.server.may_park() {
        return send(call.server, Reply::Nil);
    }
    match first_attempt {
        Some(first) => claim.bound |= first.bound,
        None if call.is_room_full() => return Err(Error::TooManyWaiters),
        None => {}
    }
    call.park(name, Request::Lock(claim), wait_ms, review_at);
    Ok(())
}

impl<S: Server> Call<'_, S> {
    fn queued_claim(&self, name: &S::Text, owner: &[u8]) -> Option<&Claim> {
        match &*self.node.room.find(&self.place(name), owner)?.request {
            Request::Lock(claim) => Some(claim),
            Request::Read(_) => None,
        }
    }
}

pub struct MAcquire;

impl Command for MAcquire {
    const SPEC: Spec = Spec {
        name: "lock.macquire",
        summary: "Takes several exclusive locks, all or none, under one token. Each is renewed and released by itself.",
        reply: "The fencing token, or nil.",
        complexity: "O(keys * log(keys))",
        access: Access::Write,
        args: &[NUMKEYS, KEY.repeated(), OWNER, TTL, BOUND],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let server = call.server;
        let mut names = args.keys()?.to_vec();
        names.sort_unstable_by_key(|&name| name.bytes());
        names.dedup_by_key(|&mut name| name.bytes());
        let group = lock::group_of(&names.iter().map(|name| name.bytes()).collect::<Vec<_>>());
        let (claim, _) = parse_claim(server, args, group)?;
        require_same_slot(server, names[0], &names[1..])?;
        require_served_here(server, &names)?;

        let (mut held, mut all_free) = (Vec::new(), true);
        for name in &names {
            call.serve(name);
            match claim.standing(&mut server.write(name), call.now())? {
                Standing::Mismatch => return Err(Error::OtherAcquisition),
                Standing::Held(token) => held.push(token),
                Standing::Taken { .. } => all_free = false,
                Standing::Free => all_free &= call.waiting_at(name) == 0,
            }
        }
        let token = match held[..] {
            [] if !all_free => return send(server, Reply::Nil),
            [] => require_room_for_key(server).map(|()| call.new_token())?,
            [token, ..]
                if held.len() == names.len() && held.iter().all(|&other| other == token) =>
            {
                token
            }
            _ => return Err(Error::OtherAcquisition),
        };
        for name in names {
            claim.take(
                call,
                server.write(name),
                name,
                server.client(),
                token,
                !held.is_empty(),
            )?;
            call.serve(name);
        }
        send(server, token)
    }
}
