//! The steps that every write to a cache entry shares.

use crate::command::blocking::{self, ServeScope};
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::node_sync;
use crate::command::server::{CachedEntry, Key, RedisStr, Server};
use crate::model::entry::{Entry, EntryDelta, MARK_GRACE_MS};
use crate::model::stored::Stored;
use crate::model::time::Millis;
use crate::node::apply_record::{Event, Op, Record, write_expiry};
use crate::node::windows::KeyWindows;

/// What a write did to an entry.
pub enum Edit<'a, T> {
    Nothing,
    /// It changed the entry, but stored no new value.
    State(Event),
    Value(Event, &'a T),
}

impl<T> Edit<'_, T> {
    pub fn state_if(changed: bool, event: Event) -> Self {
        if changed {
            Self::State(event)
        } else {
            Self::Nothing
        }
    }
}

/// The windows that the node keeps for this key, from when it had no entry.
#[inline(always)]
pub fn node_windows<S: Server>(ctx: &CommandCtx<S>, name: &S::Str) -> KeyWindows {
    if ctx.node.windows.len() == 0 {
        return KeyWindows::default();
    }
    ctx.node
        .windows
        .of_key(ctx.server.db(), name.bytes(), ctx.now())
}

/// What the key holds, with every purge applied.
#[inline(always)]
pub fn entry_in<'k, S: Server>(
    ctx: &CommandCtx<S>,
    key: &'k impl Key,
) -> CommandResult<Option<CachedEntry<'k>>> {
    let mut cached = key.entry()?;
    if let Some(cached) = &mut cached {
        ctx.node.purges.apply(&mut cached.entry, || ctx.server.db());
    }
    Ok(cached)
}

/// Runs one write on an entry and its old value, stores and replicates the outcome, and serves its waiters.
pub fn edit_entry<'v, S: Server, R>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    write: impl FnOnce(&mut Entry, &[u8], Millis) -> (R, Edit<'v, S::Str>),
) -> CommandResult<R> {
    let (key, now) = (ctx.server.write(name), ctx.now());
    let CachedEntry {
        mut entry, value, ..
    } = entry_in(ctx, &key)?.unwrap_or_default();
    entry.drop_ended(now);
    let live_token = |entry: &Entry| entry.live_lease(now).map(|lease| lease.token);
    let leased = live_token(&entry);
    let (result, edit) = write(&mut entry, value, now);
    let (event, value) = match edit {
        Edit::Nothing => return Ok(result),
        Edit::State(event) => (event, None),
        Edit::Value(event, value) => (event, Some(value)),
    };
    if let Some(token) = leased.filter(|_| live_token(&entry).is_none()) {
        ctx.node.loads.void(token);
    }
    entry.drop_ended(now);
    if let Some(window) = entry.as_window(now).filter(|_| !key.exists()) {
        drop(key);
        node_sync::add_window(ctx, name, window);
        return Ok(result);
    }
    let value = value.filter(|_| entry.content(now).is_some());
    ctx.node.purges.keep_for(entry.tagged_lifetime());
    save_entry(ctx, key, name, entry, value, event);
    blocking::serve(
        ctx,
        name,
        value.map_or(ServeScope::Front, |_| ServeScope::Everyone),
    );
    Ok(result)
}

/// Stores an entry again with the TTL that its parts need, or deletes it if they have all ended.
pub fn reset_ttl<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    // A key of another type has no TTL of ours.
    let _ = edit_entry(ctx, name, |_, _, _| ((), Edit::State(Event::Silent)));
}

/// Stores and replicates an entry, with a new value or with the key's present one.
pub fn save_entry<S: Server>(
    ctx: &CommandCtx<S>,
    mut key: S::Key<'_>,
    name: &S::Str,
    mut entry: Entry,
    value: Option<&S::Str>,
    event: Event,
) {
    if value.is_none() && entry.has_value() {
        // An `EXPIRE` that cut the value's life short must outlast the TTL that we set below.
        let expires_at = key.expires_at();
        if matches!(key.entry(), Ok(Some(old)) if expires_at < old.entry.ends_at()) {
            entry.end_content_by(expires_at);
        }
    }
    let ends_at = match entry.ends_at() {
        // A waiter takes a missing key for a sign that its slot has left.
        0 if key.exists() && blocking::waiters_on(ctx, name) > 0 => ctx.now() + MARK_GRACE_MS,
        0 if key.exists() => {
            key.delete();
            return ctx.replicate_and_notify(
                key,
                name,
                &Record::new(Op::Delete, event, |_| {}),
                None,
            );
        }
        0 => return,
        moment => moment,
    };
    let record = if value.is_none() && entry.has_long_lists() {
        let old = key.entry().ok().flatten().unwrap_or_default().entry;
        Record::new(Op::EntryDelta, event, |out| {
            write_expiry(out, ends_at);
            EntryDelta::between(&old, &entry).encode(out);
        })
    } else {
        Record::put(&entry, ends_at, event)
    };
    key.store_entry(&entry, value.map(RedisStr::bytes), ends_at);
    ctx.replicate_and_notify(key, name, &record, value);
}
