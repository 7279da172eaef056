//! The module's options: what it tells the server that it handles by itself.

use std::ffi::c_int;
use std::sync::LazyLock;

use redis_module::raw;

use super::context::Context;

/// Valkey moves slots atomically only if every module says that it can cope.
const HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;
/// A hit opens its key for writing too, and must not disturb `WATCH` or client-side caches.
const SILENT_CLOSE: u32 = raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED;

static OPTIONS: LazyLock<u32> = LazyLock::new(|| {
    // SAFETY: the function exists, and takes nothing.
    let known = has_api!(RedisModule_GetModuleOptionsAll)
        .then(|| unsafe { api!(RedisModule_GetModuleOptionsAll()) } as u32);
    raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
        | SILENT_CLOSE
        | (HANDLE_ATOMIC_SLOT_MIGRATION & known.unwrap_or(0))
});

pub fn register(server: &Context) {
    set(server, *OPTIONS);
}

/// Has the server signal a change to the key that `close` closes. On Redis 8, `SignalModifiedKey`
/// would look the key up again.
#[inline]
pub fn with_signal(server: &Context, close: impl FnOnce()) {
    set(server, *OPTIONS & !SILENT_CLOSE);
    close();
    register(server);
}

#[inline]
fn set(server: &Context, options: u32) {
    // SAFETY: the context is valid.
    unsafe { api!(RedisModule_SetModuleOptions(server.raw(), options as c_int)) };
}
