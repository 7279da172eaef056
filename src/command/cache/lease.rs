//! The commands that end or extend a lease without storing anything.

use super::{Edit, WRITE_KEY};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::change::Event;
use crate::command::error::Outcome;
use crate::command::node::Call;
use crate::command::reply::send;
use crate::command::server::Server;
use crate::command::spec::{Access, Arg, Spec, TOKEN};
use crate::model::entry::Entry;
use crate::model::time::Millis;
use crate::model::token::Token;

const BACKOFF: Arg = Arg::millis(0).option(
    "BACKOFF",
    "Grants no lease for this long; readers get `stale` if they may, else `busy`.",
);
const LEASE_MS: Arg = Arg::millis(1);

impl<S: Server> Call<'_, S> {
    /// An edit by which a holder says that its load is over, whether or not it is accepted.
    pub(super) fn report_on_lease<'v, R>(
        &mut self,
        name: &S::Text,
        token: Token,
        write: impl FnOnce(&mut Entry, Millis) -> (R, Edit<'v, S::Text>),
    ) -> Outcome<R> {
        // First, so that a waiter can take over its share of the budget.
        let now = self.now();
        self.node.ledger.expire(now);
        self.node.ledger.end(token);
        self.edit_entry(name, write)
    }

    fn abort(&mut self, name: &S::Text, token: Token, backoff_ms: Millis) -> Outcome<bool> {
        self.report_on_lease(name, token, |entry, now| {
            let aborted = entry.abort(token, backoff_ms, now);
            (aborted, Edit::state_if(aborted, Event::CacheAbort))
        })
    }

    /// Hands on a lease that never reached its waiter.
    pub(in crate::command) fn abort_grant(&mut self, name: &S::Text, token: Token) {
        // A key that has changed type has no lease to hand on.
        let _ = self.abort(name, token, 0);
    }
}

pub struct Abort;

impl Command for Abort {
    const SPEC: Spec = Spec {
        name: "cache.abort",
        summary: "Gives up a live lease because the load failed, and hands it to one waiter.",
        reply: "1, or 0 if the lease isn't live.",
        complexity: "O(1); O(waiters) with BACKOFF",
        access: Access::Write,
        args: &[WRITE_KEY, TOKEN, BACKOFF],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, token) = (args.next(&WRITE_KEY)?, args.integer(&TOKEN)?);
        let backoff_ms = args.options()?.integer(&BACKOFF)?.unwrap_or(0);
        send(call.server, call.abort(name, token, backoff_ms)?)
    }
}

pub struct Renew;

impl Command for Renew {
    const SPEC: Spec = Spec {
        name: "cache.renew",
        summary: "Makes a live lease last this long from now.",
        reply: "1, or 0 if the lease isn't live.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[WRITE_KEY, TOKEN, LEASE_MS],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let (name, token, lease_ms) = (
            args.next(&WRITE_KEY)?,
            args.integer(&TOKEN)?,
            args.integer(&LEASE_MS)?,
        );
        let renewed = call.edit_entry(name, |entry, now| {
            let renewed = entry.renew(token, lease_ms, now);
            (renewed, Edit::state_if(renewed, Event::CacheRenew))
        })?;
        if renewed {
            let until = call.now() + lease_ms;
            call.node.ledger.renew(token, until);
        }
        send(call.server, renewed)
    }
}
