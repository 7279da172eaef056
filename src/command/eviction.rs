//! Undoes the eviction of what a guarantee rests on, since no key can be pinned.
//!
//! The server unlinks a key without saying why, frees its value, and only then says `evicted`. So
//! the value is set aside instead of freed, and is put back if that notification follows.
//!
//! What we replicate in the notification goes out *before* the eviction's `DEL`, and Redis 7.0
//! offers no moment after it. So the record tells replicas and the AOF to undo the `DEL` that
//! follows, in the same way. They are never behind, and the record is short whatever the value.

use super::context::CommandCtx;
use super::server::{Key, RedisStr, Server};
use crate::model::stored::Stored;
use crate::model::value::Value;
use crate::node::record::{Event, Op, Record};

/// The server has evicted this key.
pub fn on_evicted<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    let Some(value) = take_unlinked(ctx, name) else {
        return;
    };
    if matches!(&value, Value::Lock(lock) if lock.ends_at() <= ctx.now()) {
        return free(ctx.server, value);
    }
    put_back(ctx, name, value);
    ctx.node.stats.put_back += 1;
    ctx.server.replicate(
        name,
        Record::new(Op::Evicted, Event::Silent, |_| {}).bytes(),
        None,
    );
}

/// Our primary, or our AOF, says that the next `DEL` of this key is an eviction that was undone.
pub fn expect<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    ctx.node.evictions.expected = Some(ctx.db_key(name));
    ctx.server.watch_deletes();
}

/// A `DEL` has removed this key.
pub fn on_deleted<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    if ctx
        .node
        .evictions
        .expected
        .take()
        .is_some_and(|expected| expected == ctx.db_key(name))
        && let Some(value) = take_unlinked(ctx, name)
    {
        put_back(ctx, name, value);
    }
}

/// The removal is over, and was no eviction.
pub fn forget_unlinked<S: Server>(ctx: &mut CommandCtx<S>) {
    if let Some((_, Some(value))) = ctx.node.evictions.unlinked.take() {
        free(ctx.server, value);
    }
}

fn take_unlinked<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) -> Option<Value> {
    let (db, unlinked) = (ctx.server.db(), &mut ctx.node.evictions.unlinked);
    unlinked
        .take_if(|(db_key, _)| db_key.db == db && *db_key.key == *name.bytes())?
        .1
}

fn put_back<S: Server>(ctx: &CommandCtx<S>, name: &S::Str, value: Value) {
    let mut key = ctx.server.write(name);
    match value {
        Value::Guard(guard) => _ = key.put(*guard),
        Value::Lock(lock) => _ = key.put(lock),
        Value::Sequence(sequence) => _ = key.put(sequence),
        Value::Entry(entry) => key.store_entry(&entry, None, entry.ends_at()),
    }
}

fn free(server: &impl Server, value: Value) {
    let bytes = match &value {
        Value::Guard(guard) => guard.heap_bytes(),
        Value::Lock(lock) => lock.heap_bytes(),
        Value::Sequence(_) | Value::Entry(_) => 0,
    };
    server.free_in_background(bytes, value);
}
