//! Serves a blocked reader.

use std::rc::Rc;

use super::attempt::{GuardCheck, Origin, attempt, count_busy};
use crate::command::blocking::ServeResult;
use crate::command::context::CommandCtx;
use crate::command::guard::check_guard;
use crate::command::reply::{DeferredReply, Read};
use crate::command::server::{Key, Server};
use crate::model::guard::GuardResult;
use crate::model::time::NEVER;
use crate::model::token::Token;
use crate::node::db_key::ClientId;
use crate::node::grants::Grant;
use crate::node::requests::BlockedRead;
use crate::node::stats::Status;

/// Tries the read again. `shared_value` is the one copy of the value for all who are served together.
pub fn serve_waiter<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    client: ClientId,
    blocked: &BlockedRead,
    shared_value: &mut Option<Rc<[u8]>>,
) -> ServeResult {
    let mut reply = None;
    let keep = |read: &Read<&[u8]>| {
        reply = Some(Read {
            status: read.status,
            value: read
                .value
                .map(|bytes| shared_value.get_or_insert_with(|| bytes.into()).clone()),
            number: read.number,
        });
    };
    // One with a budget may never have seen a key. The caller has checked that its slot is here.
    if blocked.request.budget.is_some() || ctx.server.write(name).exists() {
        let result = blocked
            .guard
            .as_ref()
            .map_or(GuardResult::Pass, |(filter, item)| {
                check_guard(ctx, &ctx.server.string(filter), item).unwrap_or(GuardResult::Unguarded)
            });
        let (guard, origin) = (
            GuardCheck {
                result,
                ..GuardCheck::NONE
            },
            Origin::Waiter(client),
        );
        if let Ok(Some(until)) = attempt(
            ctx,
            ctx.server.write(name),
            name,
            &blocked.request,
            guard,
            origin,
            keep,
        ) {
            return ServeResult::Waits { until };
        }
    }
    let Some(read) = reply else {
        return ServeResult::Served(ask_again(ctx), None);
    };
    let grant = matches!(read.status, Status::Load | Status::Refresh).then(|| Grant {
        db_key: ctx.db_key(name),
        token: read.number as Token,
        owner: None,
    });
    ServeResult::Served(DeferredReply::Read(read), grant)
}

/// For a reader whose key has vanished or changed type: `busy`, with the shortest wait.
pub fn ask_again<S: Server>(ctx: &mut CommandCtx<S>) -> DeferredReply {
    DeferredReply::Read(count_busy(ctx, ctx.now()))
}

/// For a reader whose `WAIT` has run out.
pub fn timeout_reply<S: Server>(ctx: &mut CommandCtx<S>) -> DeferredReply {
    DeferredReply::Read(count_busy(ctx, NEVER))
}
