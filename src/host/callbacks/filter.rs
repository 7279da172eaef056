//! A command filter, registered only while it is needed, since every command pays for it.
//!
//! A replica needs it to see a planned failover coming. Redis 7.0 needs it to put an evicted
//! value back before the next command.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};
use smallvec::SmallVec;

use crate::command::server::RedisStr;
use crate::command::{eviction, handover};
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::host::api::string::ModuleString;
use crate::host::state;

/// One more than any command of interest needs.
const MAX_WORDS: usize = 5;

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

unsafe extern "C" fn before_command(command: *mut RedisModuleCommandFilterCtx) {
    state::enter_detached(|ctx| {
        eviction::put_back_or_free(ctx);
        if ctx.node.is_primary() {
            return;
        }
        // SAFETY: the server lends the command and its words for this call.
        let words: SmallVec<[_; MAX_WORDS]> = unsafe {
            let count = api!(RedisModule_CommandFilterArgsCount(command));
            let word = |index| {
                ModuleString::borrow(api!(RedisModule_CommandFilterArgGet(command, index))).bytes()
            };
            (0..count).take(MAX_WORDS).map(word).collect()
        };
        handover::on_command(ctx, &words);
    });
}
