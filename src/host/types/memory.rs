//! The callbacks on an object in memory: copying, measuring, moving and freeing it.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{RedisModuleDefragCtx, RedisModuleKeyOptCtx, RedisModuleString};

use super::chunks::filled_chunks;
use super::{lent, place, view};
use crate::command::node::Call;
use crate::host::boundary::{self, contain};
use crate::host::context::Context;
use crate::host::eviction;
use crate::host::resident::{self, Resident};
use crate::model::codec::Damaged;
use crate::model::stored::{Kind, Stored};

/// The server frees in the background above an effort of 64, which this puts at 256 KiB.
const BYTES_AN_EFFORT: usize = 4_096;

pub unsafe extern "C" fn copy<R: Resident>(
    ctx: *mut RedisModuleKeyOptCtx,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: the server lends both for this call.
    let copied = unsafe {
        view::<R, _>(value, |object, body| {
            let mut copy = R::Object::from_head(object.head().bytes())?;
            for (table, offset, chunk) in filled_chunks(object) {
                copy.write_table(table, offset, chunk)?;
            }
            let place = place(
                api!(RedisModule_GetToDbIdFromOptCtx(ctx)),
                api!(RedisModule_GetToKeyNameFromOptCtx(ctx)),
            );
            Ok::<_, Damaged>(R::settle(copy, body, place))
        })
    };
    copied
        .and_then(Result::ok)
        .map_or(ptr::null_mut(), R::into_raw)
}

/// Our own commands handle what they delete, so `with_node` rightly skips those.
pub unsafe extern "C" fn unlink<R: Resident>(ctx: *mut RedisModuleKeyOptCtx, value: *const c_void) {
    // SAFETY: the server lends `ctx`, and the name that it gives, for this call.
    let place = || unsafe {
        place(
            api!(RedisModule_GetDbIdFromOptCtx(ctx)),
            api!(RedisModule_GetKeyNameFromOptCtx(ctx)),
        )
    };
    let server = boundary::detached();
    let unlinked = |call: &mut Call<Context>| {
        // SAFETY: the server lends the value for this call, and none of our calls is using it.
        unsafe { lent::<R>(value) }.view(|object, _| {
            let kind = R::Object::KIND;
            if kind == Kind::Entry {
                call.lease_unlinked(object.newest_token());
            } else if let Some(place) = place().filter(|_| kind.survives_eviction()) {
                eviction::remember(&server, kind, place, object.head());
            }
        });
        if call.is_watching_keys() {
            place().into_iter().for_each(|place| call.unlinked(place));
        }
    };
    contain(|| boundary::with_node(&server, unlinked));
}

/// May run on any thread.
pub unsafe extern "C" fn free<R: Resident>(value: *mut c_void) {
    // SAFETY: the server gives the value back for good.
    let resident = unsafe { R::from_raw(value) };
    contain(|| resident::drop_without_stalling(resident.bytes(), resident));
}

pub unsafe extern "C" fn memory_usage<R: Resident>(value: *const c_void) -> usize {
    // SAFETY: the server lends the value for this call.
    contain(|| unsafe { lent::<R>(value) }.bytes()).unwrap_or(0)
}

pub unsafe extern "C" fn free_effort<R: Resident>(
    _: *mut RedisModuleString,
    value: *const c_void,
) -> usize {
    // SAFETY: the same promise as the server's to us. Zero would mean "always in the background".
    1 + unsafe { memory_usage::<R>(value) } / BYTES_AN_EFFORT
}

pub unsafe extern "C" fn defrag(
    ctx: *mut RedisModuleDefragCtx,
    _: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: a resident is the server's own allocation, and nothing else points into it.
    unsafe {
        let moved = api!(RedisModule_DefragAlloc(ctx, *value));
        if !moved.is_null() {
            *value = moved;
        }
    }
    0
}
