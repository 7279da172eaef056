//! The keyspace notifications by which `command/eviction.rs` tells an eviction from other removals.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::{filter, timer};
use crate::command::eviction;
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::host::api::string::ModuleString;
use crate::host::api::{OK, check, is_redis_7_0};
use crate::host::state;

static IS_WATCHING_DELETES: GilCell<Cell<bool>> = GilCell::new(Cell::new(false));

pub fn subscribe(server: &Context) -> Result<(), String> {
    check(
        subscribe_to(server, raw::REDISMODULE_NOTIFY_EVICTED),
        "to report evictions",
    )
}

/// Not from the start, since every `DEL` and `EXPIRE` then pays for a callback.
pub fn watch_deletes(server: &Context) {
    if !IS_WATCHING_DELETES.replace(true) {
        subscribe_to(server, raw::REDISMODULE_NOTIFY_GENERIC);
    }
}

fn subscribe_to(server: &Context, class: c_int) -> c_int {
    // SAFETY: the context is valid.
    unsafe {
        api!(RedisModule_SubscribeToKeyspaceEvents(
            server.raw(),
            class,
            Some(on_notification)
        ))
    }
}

unsafe extern "C" fn on_notification(
    ctx: *mut RedisModuleCtx,
    _: c_int,
    event: *const c_char,
    name: *mut RedisModuleString,
) -> c_int {
    // SAFETY: the server lends the context, the event and the name for this call.
    unsafe {
        let name = ModuleString::borrow(name);
        state::enter(ctx, |ctx| match CStr::from_ptr(event).to_bytes() {
            b"evicted" => eviction::on_evicted(ctx, name),
            b"del" => eviction::on_deleted(ctx, name),
            _ => ctx.node.evictions.expected = None,
        });
    }
    OK
}

/// Has the value that was just set aside forgotten before the next command. That might create a
/// key of the same name, whose eviction would bring the old value back.
pub fn forget_unlinked_soon(server: &Context) {
    if is_redis_7_0() {
        filter::set_enabled(server, true);
    } else {
        // SAFETY: the function exists, the context is valid, and the job carries no data.
        let status = unsafe {
            api!(RedisModule_AddPostNotificationJob(
                server.raw(),
                Some(after_command),
                ptr::null_mut(),
                None
            ))
        };
        if status == OK {
            return;
        }
    }
    // No command may follow, and a read-only replica takes no jobs.
    timer::set(server, 0);
}

unsafe extern "C" fn after_command(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: the server lends the context for this call.
    unsafe { state::enter(ctx, eviction::forget_unlinked) };
}
