//! The steps that every write to a lock shares.

use crate::command::blocking::{self, ServeScope};
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::server::{Key, Server, WrongType};
use crate::model::lock::{Hold, Lock, LockChange, Mode, Step};
use crate::model::name::Name;
use crate::model::stored::Stored;
use crate::model::time::NEVER;
use crate::model::token::Token;
use crate::node::apply_record::{Event, Op, Record};

/// Applies a change on a primary or a replica. A lock left with no holder goes, unless `awaited`.
///
/// Calls `ended` with the token of each hold that ends, or with `None` for very many at once.
pub fn apply(
    server: &impl Server,
    key: &mut impl Key,
    change: LockChange,
    awaited: bool,
    mut ended: impl FnMut(Option<Token>),
) -> Result<(), WrongType> {
    let Some(lock) = key.get::<Lock>()? else {
        let mut lock = Lock::default();
        lock.apply(change, |_| {});
        if !lock.is_empty() {
            key.put(lock);
        }
        return Ok(());
    };
    if let Some(retired) = lock.apply(change, |token| ended(Some(token))) {
        ended(None);
        server.free_in_background(retired.heap_bytes(), retired);
    }
    if lock.is_empty() && !awaited {
        key.delete();
    } else {
        // A TTL that someone set would free the lock under its holder.
        key.expire_at(NEVER);
        key.reschedule::<Lock>();
    }
    Ok(())
}

/// Applies a step and replicates it. The caller then serves the lock's queue.
pub fn change_lock<S: Server>(
    ctx: &mut CommandCtx<S>,
    mut key: S::Key<'_>,
    name: &S::Str,
    step: Step,
    event: Event,
) -> CommandResult {
    let change = LockChange {
        at: ctx.now(),
        step,
    };
    let record = Record::new(Op::Lock, event, |out| change.encode(out));
    let awaited = blocking::waiters_on(ctx, name) > 0;
    let db_key = (!ctx.node.bound_locks.is_empty()).then(|| ctx.db_key(name));
    let bound_locks = &mut ctx.node.bound_locks;
    apply(ctx.server, &mut key, change, awaited, |token| {
        match (&db_key, token) {
            (Some(db_key), Some(token)) => _ = bound_locks.unbind(db_key, token),
            (Some(db_key), None) => bound_locks.queue_check(db_key),
            (None, _) => {}
        }
    })?;
    ctx.replicate_and_notify(key, name, &record, None);
    Ok(())
}

/// Takes the step that `decide` gives for the owner's hold. False if there is none.
pub fn change_hold<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    owner: &[u8],
    event: Event,
    decide: impl FnOnce(Mode, &Hold) -> Option<Step>,
) -> CommandResult<bool> {
    let (mut key, now) = (ctx.server.write(name), ctx.now());
    let lock = key.get::<Lock>()?;
    let Some(step) = lock.and_then(|lock| decide(lock.mode(), lock.hold_of(owner, now)?)) else {
        return Ok(false);
    };
    change_lock(ctx, key, name, step, event)?;
    blocking::serve(ctx, name, ServeScope::Front);
    Ok(true)
}

/// Ends the owner's hold; with `only`, just if it has that token.
pub fn release<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    owner: &[u8],
    only: Option<Token>,
) -> CommandResult<bool> {
    change_hold(ctx, name, owner, Event::LockRelease, |_, hold| {
        only.is_none_or(|token| token == hold.token)
            .then(|| Step::Release(Name::from_slice(owner)))
    })
}
