//! The callbacks on an object in memory: copying, measuring, moving and freeing it.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{RedisModuleDefragCtx, RedisModuleKeyOptCtx, RedisModuleString};

use super::chunks::filled_chunks;
use super::db_key;
use super::{lent, view};
use crate::command::{events, eviction};
use crate::host::api::free::free_in_background;
use crate::host::api::gil::{GilCell, IS_MAIN_THREAD};
use crate::host::api::panic::catch_panic;
use crate::host::callbacks::keyspace;
use crate::host::state;
use crate::host::value::ModuleValue;
use crate::model::codec::Corrupt;
use crate::model::stored::{Kind, Stored};

/// The server frees in the background above an effort of 64, which this puts at 256 KiB.
const BYTES_PER_EFFORT: usize = 4_096;

/// The value that `free` is to set aside instead, in case it is being evicted.
static TO_SET_ASIDE: GilCell<Cell<*const c_void>> = GilCell::new(Cell::new(ptr::null()));

pub unsafe extern "C" fn copy<R: ModuleValue>(
    ctx: *mut RedisModuleKeyOptCtx,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: the server lends both for this call.
    let copied = unsafe {
        view::<R, _>(value, |object, body| {
            let mut copy = R::Stored::from_header(object.header().bytes())?;
            for (table, offset, chunk) in filled_chunks(object) {
                copy.write_table(table, offset, chunk)?;
            }
            let place = db_key(
                api!(RedisModule_GetToDbIdFromOptCtx(ctx)),
                api!(RedisModule_GetToKeyNameFromOptCtx(ctx)),
            );
            Ok::<_, Corrupt>(R::new(copy, body, place))
        })
    };
    copied
        .and_then(Result::ok)
        .map_or(ptr::null_mut(), R::into_raw)
}

/// Our own commands handle what they delete, and the state can't be entered from inside them.
pub unsafe extern "C" fn unlink<R: ModuleValue>(
    ctx: *mut RedisModuleKeyOptCtx,
    raw: *const c_void,
) {
    // SAFETY: the server lends `ctx`, and the name that it gives, for this call.
    let db_key = || unsafe {
        db_key(
            api!(RedisModule_GetDbIdFromOptCtx(ctx)),
            api!(RedisModule_GetKeyNameFromOptCtx(ctx)),
        )
        .unwrap_or_default()
    };
    state::enter_detached(|ctx| {
        // SAFETY: the server lends the value for this call, and none of our calls is using it.
        let mut value = unsafe { lent::<R>(raw) };
        events::on_unlink(ctx, db_key);
        if !eviction::on_unlink(ctx) {
            if R::Stored::KIND == Kind::Entry {
                ctx.node
                    .loads
                    .void(value.view(|entry, _| entry.newest_token()));
            }
        } else if value.survives_eviction() || ctx.node.evictions.is_expected(db_key) {
            ctx.node.evictions.unlinked = Some((db_key(), None));
            TO_SET_ASIDE.set(raw);
            keyspace::put_back_or_free_soon(ctx.server);
        }
    });
}

/// May run on any thread.
pub unsafe extern "C" fn free<R: ModuleValue>(raw: *mut c_void) {
    // SAFETY: the server gives the value back for good.
    let mut value = Some(unsafe { R::from_raw(raw) });
    if IS_MAIN_THREAD.get() && TO_SET_ASIDE.replace(ptr::null()) == raw {
        state::enter_detached(|ctx| {
            if let Some((_, slot @ None)) = &mut ctx.node.evictions.unlinked {
                *slot = value.take().map(R::into_value);
            }
        });
    }
    catch_panic(|| value.map(|value| free_in_background(value.bytes(), value)));
}

pub unsafe extern "C" fn memory_usage<R: ModuleValue>(value: *const c_void) -> usize {
    // SAFETY: the server lends the value for this call.
    catch_panic(|| unsafe { lent::<R>(value) }.bytes()).unwrap_or(0)
}

pub unsafe extern "C" fn free_effort<R: ModuleValue>(
    _: *mut RedisModuleString,
    value: *const c_void,
) -> usize {
    if TO_SET_ASIDE.get() == value {
        // `free` must get it at once, on this thread.
        return 1;
    }
    // SAFETY: the same promise as the server's to us. Zero would mean "always in the background".
    1 + unsafe { memory_usage::<R>(value) } / BYTES_PER_EFFORT
}

pub unsafe extern "C" fn defrag(
    ctx: *mut RedisModuleDefragCtx,
    _: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: a value is the server's own allocation, and nothing else points into it.
    unsafe {
        let moved = api!(RedisModule_DefragAlloc(ctx, *value));
        if !moved.is_null() {
            *value = moved;
        }
    }
    0
}
