//! Undoes the eviction of what a guarantee rests on, since no key can be pinned.
//!
//! The server unlinks a key without saying why, frees its value, and only then says `evicted`. So
//! the value is set aside instead of freed, and is put back if that notification follows.
//!
//! What we replicate in the notification goes out *before* the eviction's `DEL`, and Redis 7.0
//! offers no moment after it. So the record tells replicas and the AOF to undo the `DEL` that
//! follows, in the same way. They are never behind, and the record is short whatever the value.

use super::context::CommandCtx;
use super::error::CommandResult;
use super::memory::has_room_for_guard;
use super::node_sync;
use super::server::{Key, Policy, RedisStr, Server};
use crate::model::codec::Reader;
use crate::model::entry::Entry;
use crate::model::stored::Stored;
use crate::model::time::{self, Millis, NEVER};
use crate::model::value::Value;
use crate::node::evictions::PutBack;
use crate::node::record::{Event, Op, Record, read_expiry, write_expiry};

/// `volatile-ttl` would pick a lease's key again and again, so that key's TTL is put off this long.
/// The next write to the entry sets it right.
const TTL_POSTPONED_MS: Millis = 86_400_000;

/// Whether the key that is being removed may have to be put back.
pub fn is_possible<S: Server>(ctx: &CommandCtx<S>) -> bool {
    let limit = ctx.server.memory_limit();
    (limit.bytes > 0 && limit.policy != Policy::NoEviction) || ctx.node.evictions.expected.is_some()
}

/// The server has evicted this key.
pub fn on_evicted<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    let Some(mut value) = take_unlinked(ctx, name) else {
        return;
    };
    let at = ctx.now();
    let expires_at = match &mut value {
        Value::Guard(guard) if !has_room_for_guard(ctx, guard.heap_bytes() as u64) => None,
        Value::Lock(lock) if lock.ends_at() <= at => None,
        Value::Guard(_) | Value::Lock(_) | Value::Sequence(_) => Some(NEVER),
        Value::Entry(entry) => what_remains(ctx, name, entry),
    };
    let Some(expires_at) = expires_at else {
        return free(ctx.server, value);
    };
    put_back(ctx, name, value, PutBack { at, expires_at });
    ctx.node.stats.put_back += 1;
    let record = Record::new(Op::Evicted, Event::Silent, |out| {
        out.word(at);
        write_expiry(out, expires_at);
    });
    ctx.server.replicate(name, record.bytes(), None);
}

/// The TTL to put an entry back with, if a lease or a mark needs its key. A window needs none.
fn what_remains<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    entry: &mut Entry,
) -> Option<Millis> {
    entry.evict(ctx.now());
    if let Some(window) = entry.as_window(ctx.now()) {
        node_sync::add_window(ctx, name, window);
        return None;
    }
    let is_first_choice = ctx.server.memory_limit().policy == Policy::VolatileTtl;
    Some(entry.ends_at() + if is_first_choice { TTL_POSTPONED_MS } else { 0 })
}

/// Our primary, or our AOF, says that the next `DEL` of this key is an eviction that was undone.
pub fn expect<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    mut payload: Reader,
) -> CommandResult {
    let how = PutBack {
        at: payload.word(time::STORED)?,
        expires_at: read_expiry(&mut payload)?,
    };
    ctx.node.evictions.expected = Some((ctx.db_key(name), how));
    ctx.server.watch_deletes();
    Ok(())
}

/// A `DEL` has removed this key.
pub fn on_deleted<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    if let Some((db_key, how)) = ctx.node.evictions.expected.take()
        && db_key == ctx.db_key(name)
        && let Some(value) = take_unlinked(ctx, name)
    {
        put_back(ctx, name, value, how);
    }
}

/// The removal is over, and was no eviction.
pub fn forget_unlinked<S: Server>(ctx: &mut CommandCtx<S>) {
    if let Some((_, Some(value))) = ctx.node.evictions.unlinked.take() {
        if let Value::Entry(entry) = &value {
            ctx.node.loads.void(entry.newest_token());
        }
        free(ctx.server, value);
    }
}

fn take_unlinked<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) -> Option<Value> {
    let (db, unlinked) = (ctx.server.db(), &mut ctx.node.evictions.unlinked);
    unlinked
        .take_if(|(db_key, _)| db_key.db == db && *db_key.key == *name.bytes())?
        .1
}

fn put_back<S: Server>(ctx: &CommandCtx<S>, name: &S::Str, value: Value, how: PutBack) {
    let mut key = ctx.server.write(name);
    match value {
        Value::Guard(guard) => _ = key.put(*guard),
        Value::Lock(lock) => _ = key.put(lock),
        Value::Sequence(sequence) => _ = key.put(sequence),
        Value::Entry(mut entry) => {
            entry.evict(how.at);
            key.store_entry(&entry, None, how.expires_at);
        }
    }
    key.mark_popular();
}

fn free(server: &impl Server, value: Value) {
    let bytes = match &value {
        Value::Guard(guard) => guard.heap_bytes(),
        Value::Lock(lock) => lock.heap_bytes(),
        Value::Sequence(_) | Value::Entry(_) => 0,
    };
    server.free_in_background(bytes, value);
}
