//! Every way for a hold to end without `LOCK.RELEASE`: its ttl, or the loss of its connection.
//!
//! A hold whose ttl has passed is ignored at once, with no event. The next write to the lock drops
//! it, or else the timer does when the expiry index says that the last hold is over.

use super::change::{change_lock, release};
use crate::command::blocking::{self, ServeScope};
use crate::command::context::CommandCtx;
use crate::command::server::{Key, Server};
use crate::model::lock::{Lock, Step};
use crate::model::token::Token;
use crate::node::apply_record::Event;
use crate::node::grants::Grant;

/// Removes a lock that all its holders have let run out, or else schedules the next look at it.
pub fn expire<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    blocking::serve(ctx, name, ServeScope::Front);
    let mut key = ctx.server.write(name);
    if matches!(key.get::<Lock>(), Ok(Some(lock)) if lock.ends_at() <= ctx.now()) {
        // It holds a lock, so this can't fail.
        let _ = change_lock(ctx, key, name, Step::Expire, Event::LockExpire);
        blocking::serve(ctx, name, ServeScope::Front);
    } else {
        key.reschedule::<Lock>();
    }
}

/// Releases a hold whose connection is gone, unless it has ended by other means.
pub fn release_grant<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    owner: &[u8],
    token: Token,
) {
    // A key that has changed type has no hold to release.
    let _ = release(ctx, name, owner, Some(token));
}

/// Releases one `BOUND` hold of a closed connection. False if there is none.
pub fn release_next_orphan<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let Some(Grant {
        db_key,
        token,
        owner: Some(owner),
    }) = ctx.node.bound_locks.pop_orphan()
    else {
        return false;
    };
    ctx.with_key(&db_key, |ctx, name| release_grant(ctx, name, &owner, token));
    true
}

/// Checks one `BOUND` hold that may have gone with its key, and forgets it if so. False if there is none.
pub fn check_next_bound<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let Some(Grant {
        db_key,
        token,
        owner: Some(owner),
    }) = ctx.node.bound_locks.pop_to_check()
    else {
        return false;
    };
    let held = ctx.with_key(&db_key, |ctx, name| {
        let mut key = ctx.server.write(name);
        // One that has run out counts too, since the clock may step back.
        Some(key.get::<Lock>().ok()??.hold_of(&owner, 0)?.token)
    });
    if held != Some(token) {
        ctx.node.bound_locks.unbind(&db_key, token);
    }
    true
}
