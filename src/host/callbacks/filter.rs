//! A command filter, registered only while it is needed, since every command pays for it.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};

use crate::command::eviction;
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::host::state;

static FILTER: GilCell<Cell<*mut RedisModuleCommandFilter>> =
    GilCell::new(Cell::new(ptr::null_mut()));

pub fn set_enabled(server: &Context, is_wanted: bool) {
    let flags = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
    // SAFETY: the context is valid, and the filter is the one that we registered.
    unsafe {
        if is_wanted && FILTER.get().is_null() {
            FILTER.set(api!(RedisModule_RegisterCommandFilter(
                server.raw(),
                Some(before_command),
                flags
            )));
        } else if !is_wanted && !FILTER.get().is_null() {
            api!(RedisModule_UnregisterCommandFilter(
                server.raw(),
                FILTER.replace(ptr::null_mut())
            ));
        }
    }
}

extern "C" fn before_command(_: *mut RedisModuleCommandFilterCtx) {
    state::enter_detached(eviction::forget_unlinked);
}
