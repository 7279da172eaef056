//! The commands on a lock that is already held.

use super::{OWNER, TTL};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::change::Event;
use crate::command::error::Outcome;
use crate::command::node::Call;
use crate::command::reply::{Reply, send, send_map};
use crate::command::server::{Key, Server};
use crate::command::spec::{Access, Arg, KeyUse, Spec};
use crate::model::lock::{Hold, Lock, Mode, Step};
use crate::model::place::Name;
use crate::model::token::Token;

const READ_KEY: Arg = Arg::key("key", KeyUse::Read);
const WRITE_KEY: Arg = Arg::key("key", KeyUse::Write);

impl<S: Server> Call<'_, S> {
    /// Takes the step that `decide` gives for the owner's hold. False if there is none.
    fn change_hold(
        &mut self,
        name: &S::Text,
        owner: &[u8],
        event: Event,
        decide: impl FnOnce(Mode, &Hold) -> Option<Step>,
    ) -> Outcome<bool> {
        let (mut key, now) = (self.server.write(name), self.now());
        let lock = key.get::<Lock>()?;
        let Some(step) = lock.and_then(|lock| decide(lock.mode(), lock.hold_of(owner, now)?))
        else {
            return Ok(false);
        };
        self.change_lock(key, name, step, event)?;
        self.serve(name);
        Ok(true)
    }

    pub(super) fn release(
        &mut self,
        name: &S::Text,
        owner: &[u8],
        only: Option<Token>,
    ) -> Outcome<bool> {
        self.change_hold(name, owner, Event::LockRelease, |_, hold| {
            only.is_none_or(|token| token == hold.token)
                .then(|| Step::Release(Name::from_slice(owner)))
        })
    }
}

pub struct Renew;

impl Command for Renew {
    const SPEC: Spec = Spec {
        name: "lock.renew",
        summary: "Makes a hold last ttl milliseconds from now. Never acquires.",
        reply: "1, or 0 if the lock is lost.",
        complexity: "O(log(holders))",
        access: Access::Write,
        args: &[WRITE_KEY, OWNER, TTL],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, owner) = (args.next(&WRITE_KEY)?, args.bytes(&OWNER)?);
        let until = call.now() + args.integer(&TTL)?;
        let renewed = call.change_hold(name, owner, Event::LockRenew, |mode, hold| {
            Some(Step::Hold(
                mode,
                Hold {
                    until,
                    ..hold.clone()
                },
            ))
        })?;
        send(call.server, renewed)
    }
}

pub struct Release;

impl Command for Release {
    const SPEC: Spec = Spec {
        name: "lock.release",
        summary: "Ends a hold, and grants the lock to the waiters next in line.",
        reply: "1, or 0 if this owner doesn't hold it.",
        complexity: "O(log(holders + waiters)) for each grant",
        access: Access::Write,
        args: &[WRITE_KEY, OWNER],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, owner) = (args.next(&WRITE_KEY)?, args.bytes(&OWNER)?);
        send(call.server, call.release(name, owner, None)?)
    }
}

pub struct Info;

impl Command for Info {
    const SPEC: Spec = Spec {
        name: "lock.info",
        summary: "Describes a lock, without its owners.",
        reply: "A map of `mode`, `permits`, `holders`, `token` (the highest), `ttl-ms` (the longest) and `waiters`; \
                nil if nobody holds it.",
        complexity: "O(holders)",
        access: Access::Read,
        args: &[READ_KEY],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let name = args.next(&READ_KEY)?;
        let (mut key, now) = (call.server.read(name), call.now());
        let Some(lock) = key
            .get::<Lock>()?
            .filter(|lock| lock.holders(now).next().is_some())
        else {
            return send(call.server, Reply::Nil);
        };
        let (mode, permits) = match lock.mode() {
            Mode::Exclusive => ("exclusive", None),
            Mode::Shared => ("shared", None),
            Mode::Permits(permits) => ("permits", Some(permits)),
        };
        let fields = [
            ("mode", mode.into()),
            ("permits", permits.into()),
            ("holders", lock.tokens(now).count().into()),
            ("token", lock.tokens(now).max().into()),
            (
                "ttl-ms",
                lock.holders(now).next().map(|hold| hold.until - now).into(),
            ),
            ("waiters", call.waiting_at(name).into()),
        ];
        send_map(call.server, &fields)
    }
}
