//! The keyspace notifications by which `command/eviction.rs` tells an eviction from other removals,
//! and `command/restore.rs` learns that a `RESTORE` has succeeded.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::{filter, timer};
use crate::command::{eviction, restore};
use crate::host::api::context::{Context, is_valkey};
use crate::host::api::gil::GilCell;
use crate::host::api::string::ModuleString;
use crate::host::api::{OK, check, is_redis_7_0};
use crate::host::state;

static IS_WATCHING_GENERIC: GilCell<Cell<bool>> = GilCell::new(Cell::new(false));

pub fn subscribe(server: &Context) -> Result<(), String> {
    check(
        subscribe_to(server, raw::REDISMODULE_NOTIFY_EVICTED),
        "to report evictions",
    )
}

/// Not from the start, since every `DEL` and `EXPIRE` then pays for a callback.
///
/// Never on Valkey, where notifying a module of a `MOVE` or a `COPY` leaves the client in the
/// other database. There the command filter stands in.
pub fn watch_generic_events(server: &Context) -> bool {
    if !is_valkey() && !IS_WATCHING_GENERIC.replace(true) {
        subscribe_to(server, raw::REDISMODULE_NOTIFY_GENERIC);
    }
    IS_WATCHING_GENERIC.get()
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
            b"restore" => restore::on_restored(ctx, name),
            _ => eviction::clear_expected_del(ctx),
        });
    }
    OK
}

/// Has the value that was just set aside dealt with before the next command. That might create a
/// key of the same name, whose eviction would bring the old value back.
pub fn put_back_or_free_soon(server: &Context) {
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
    unsafe { state::enter(ctx, eviction::after_removal) };
}
