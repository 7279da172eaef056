//! Grants a lock, to a caller or to a blocked client.

use super::change::change_lock;
use super::quarantine;
use crate::command::blocking::ServeResult;
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::reply::DeferredReply;
use crate::command::server::{Key, Server};
use crate::model::lock::{AcquireCheck, Hold, Lock, Step};
use crate::model::name::Name;
use crate::model::time::Millis;
use crate::model::token::Token;
use crate::node::apply_record::Event;
use crate::node::db_key::{ClientId, DbKey};
use crate::node::grants::Grant;
use crate::node::requests::LockRequest;

/// What the request would meet in this key.
pub fn check(
    request: &LockRequest,
    key: &mut impl Key,
    now: Millis,
) -> CommandResult<AcquireCheck> {
    Ok(key.get::<Lock>()?.map_or(AcquireCheck::Free, |lock| {
        lock.check_acquire(&request.owner, request.mode, request.group, now)
    }))
}

/// The token of a grant: a new one, or that of the hold which a retry has found.
#[derive(Clone, Copy)]
pub struct Fence {
    pub token: Token,
    pub is_retry: bool,
}

impl Fence {
    pub fn new<S: Server>(ctx: &mut CommandCtx<S>) -> CommandResult<Self> {
        Ok(Self {
            token: ctx.new_token()?,
            is_retry: false,
        })
    }

    pub fn of_retry(token: Token) -> Self {
        Self {
            token,
            is_retry: true,
        }
    }
}

/// Writes the hold, and binds it to the client if it is `BOUND`.
pub fn take<S: Server>(
    ctx: &mut CommandCtx<S>,
    key: S::Key<'_>,
    name: &S::Str,
    request: &LockRequest,
    client: ClientId,
    Fence { token, is_retry }: Fence,
) -> CommandResult {
    let hold = Hold {
        owner: Name::from_slice(&request.owner),
        token,
        until: ctx.now() + request.ttl_ms,
        group: request.group,
    };
    change_lock(
        ctx,
        key,
        name,
        Step::Hold(request.mode, hold),
        Event::LockAcquire,
    )?;
    if request.bound || is_retry {
        let db_key = ctx.db_key(name);
        if is_retry {
            // What becomes of the first attempt's connection must no longer end the hold.
            ctx.node.grants.forget(token);
        }
        let was_bound = is_retry && ctx.node.bound_locks.unbind(&db_key, token);
        if request.bound || was_bound {
            ctx.node
                .bound_locks
                .bind(client, &db_key, token, request.owner.clone());
        }
    }
    Ok(())
}

/// Tries a blocked client's acquisition again.
pub fn serve_waiter<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    client: ClientId,
    request: &LockRequest,
) -> ServeResult {
    try_serve(ctx, name, client, request)
        .unwrap_or_else(|error| ServeResult::Served(DeferredReply::Error(error), None))
}

fn try_serve<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    client: ClientId,
    request: &LockRequest,
) -> CommandResult<ServeResult> {
    let mut key = ctx.server.write(name);
    let is_empty = match key.get::<Lock>() {
        Ok(Some(lock)) => lock.is_empty(),
        Ok(None) if request.may_create_key => false,
        Ok(None) | Err(_) => return Err(Error::LockVanished),
    };
    let fence = match check(request, &mut key, ctx.now())? {
        AcquireCheck::Taken { until } => return Ok(ServeResult::Waits { until }),
        AcquireCheck::Mismatch => return Err(Error::OtherAcquisition),
        AcquireCheck::Held(token) => Fence::of_retry(token),
        AcquireCheck::Free => match quarantine::ends_at(ctx, request) {
            None => Fence::new(ctx)?,
            Some(until) => {
                if is_empty {
                    // It was kept for a grant that isn't coming. Replicas have deleted it already.
                    key.delete();
                }
                return Ok(ServeResult::Waits { until });
            }
        },
    };
    take(ctx, key, name, request, client, fence)?;
    let grant = Grant {
        db_key: ctx.db_key(name),
        token: fence.token,
        owner: Some(request.owner.clone()),
    };
    Ok(ServeResult::Served(
        DeferredReply::Lock(Some(fence.token)),
        Some(grant),
    ))
}

/// For a client whose `WAIT` has run out: nil, unless only the quarantine was in its way.
pub fn timeout_reply<S: Server>(
    ctx: &mut CommandCtx<S>,
    db_key: &DbKey,
    request: &LockRequest,
) -> DeferredReply {
    let is_free = |ctx: &mut CommandCtx<S>, name: &S::Str| {
        matches!(
            check(request, &mut ctx.server.write(name), ctx.now()),
            Ok(AcquireCheck::Free)
        )
    };
    match quarantine::require_over(ctx, request) {
        Err(error) if ctx.with_key(db_key, is_free) => DeferredReply::Error(error),
        _ => DeferredReply::Lock(None),
    }
}
