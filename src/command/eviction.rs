//! Undoes the eviction of what a guarantee rests on, since no key can be pinned.
//!
//! The server unlinks a key without saying why, frees its value, and only then says `evicted`. So
//! the value is set aside instead of freed, and is put back if that notification follows.
//!
//! Replicas and the AOF get the eviction's `DEL` all the same. What we replicate in the
//! notification goes out *before* it, and tells them to set the value aside too. A second record,
//! right after the `DEL`, has them put it back. Redis 7.0 offers no moment for that one, so its
//! replicas act on the `DEL`'s own notification. Either way they are never behind, and the
//! records are short whatever the value.

use super::context::CommandCtx;
use super::error::CommandResult;
use super::memory::has_room_for_guard;
use super::server::{Key, Policy, RedisStr, Server};
use super::{cache, node_sync};
use crate::model::codec::Reader;
use crate::model::entry::Entry;
use crate::model::stored::Stored;
use crate::model::time::{self, Millis, NEVER};
use crate::model::value::Value;
use crate::node::apply_record::{Event, Op, Record, read_expiry, write_expiry};
use crate::node::evictions::PutBack;

/// Something other than our commands is removing a key. Returns whether that may be an eviction
/// to undo, for which the caller is then to set its value aside.
pub fn on_unlink<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    if ctx.node.evictions.is_put_back_due() {
        return false;
    }
    put_back_or_free(ctx);
    let limit = ctx.server.memory_limit();
    (limit.bytes > 0 && limit.policy != Policy::NoEviction) || ctx.node.evictions.expected.is_some()
}

/// The server has evicted this key.
pub fn on_evicted<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    let (db, at) = (ctx.server.db(), ctx.now());
    let unlinked = ctx
        .node
        .evictions
        .unlinked
        .take_if(|(db_key, _)| db_key.db == db && *db_key.key == *name.bytes());
    let Some((db_key, Some(mut value))) = unlinked else {
        return;
    };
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
    let has_second_record = ctx.node.is_primary() && ctx.server.calls_after_removal();
    ctx.node.evictions.second_record = has_second_record.then_some(db_key);
    let record = Record::new(Op::Evicted, Event::Silent, |out| {
        out.u64(at);
        write_expiry(out, expires_at);
        out.flag(has_second_record);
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
    // With a TTL it would be evicted again and again, and a server that has nothing else to evict
    // would never get as far as refusing writes.
    let is_volatile = ctx.server.memory_limit().policy == Policy::Volatile;
    Some(if is_volatile { NEVER } else { entry.ends_at() })
}

/// Gives one entry that was put back with no TTL its TTL again, if its lease and marks are over.
/// False if none is to be checked.
pub fn check_next_without_ttl<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let Some(db_key) = ctx.node.evictions.to_check.pop_first() else {
        return false;
    };
    let must_check_again = ctx.with_key(&db_key, |ctx, name| {
        let key = ctx.server.read(name);
        let mut entry = match key.entry() {
            Ok(Some(cached)) if !cached.entry.has_value() && key.expires_at() == NEVER => {
                cached.entry
            }
            _ => return false,
        };
        drop(key);
        entry.evict(ctx.now());
        let is_over = entry.as_window(ctx.now()).is_some() && ctx.may_write();
        if is_over {
            cache::reset_ttl(ctx, name);
        }
        !is_over
    });
    if must_check_again {
        ctx.node.evictions.without_ttl.insert(db_key);
    }
    true
}

/// The server has finished a removal, and has queued its `DEL` for replicas.
pub fn after_removal<S: Server>(ctx: &mut CommandCtx<S>) {
    put_back_or_free(ctx);
    if let Some(db_key) = ctx.node.evictions.second_record.take() {
        let record = Record::new(Op::PutBack, Event::Silent, |_| {});
        ctx.with_key(&db_key, |ctx, name| {
            ctx.server.replicate(name, record.bytes(), None)
        });
    }
}

/// Our primary, or our AOF, says that the next `DEL` of this key is an eviction that was undone.
pub fn expect_del<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    mut payload: Reader,
) -> CommandResult {
    let how = PutBack {
        at: payload.u64(time::STORED)?,
        expires_at: read_expiry(&mut payload)?,
    };
    ctx.node.evictions.expected = Some((ctx.db_key(name), how));
    if !payload.flag()? {
        ctx.server.watch_generic_events();
    }
    Ok(())
}

/// Deals with a value that was set aside and whose removal is over: puts it back if our primary
/// has, and otherwise frees it.
pub fn put_back_or_free<S: Server>(ctx: &mut CommandCtx<S>) {
    let Some((db_key, Some(value))) = ctx.node.evictions.unlinked.take() else {
        return;
    };
    if let Some((_, how)) = ctx
        .node
        .evictions
        .expected
        .take_if(|(expected, _)| *expected == db_key)
    {
        let selected = ctx.server.db();
        ctx.with_key(&db_key, |ctx, name| put_back(ctx, name, value, how));
        return ctx.server.select(selected);
    }
    if let Value::Entry(entry) = &value {
        ctx.node.loads.void(entry.newest_token());
    }
    free(ctx.server, value);
}

/// No `DEL` is to be undone from here on: the stream has moved past it, or has broken off.
pub fn clear_expected_del<S: Server>(ctx: &mut CommandCtx<S>) {
    put_back_or_free(ctx);
    ctx.node.evictions.expected = None;
}

fn put_back<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str, value: Value, how: PutBack) {
    let mut key = ctx.server.write(name);
    match value {
        Value::Guard(guard) => _ = key.put(*guard),
        Value::Lock(lock) => _ = key.put(lock),
        Value::Sequence(sequence) => _ = key.put(sequence),
        Value::Entry(mut entry) => {
            entry.evict(how.at);
            key.store_entry(&entry, None, how.expires_at);
            if how.expires_at == NEVER {
                ctx.node.evictions.without_ttl.insert(ctx.db_key(name));
            }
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
