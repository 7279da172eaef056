//! Wrappers of the server's functions. None of them knows our state or our callbacks.

#[cfg(not(test))]
mod allocator;
pub mod cluster;
pub mod consumers;
pub mod context;
pub mod free;
pub mod gil;
pub mod log;
pub mod options;
pub mod panic;
pub mod prefetch;
pub mod server_info;
pub mod string;

use std::ffi::c_int;

use redis_module::raw;

pub const OK: c_int = raw::REDISMODULE_OK as c_int;
pub const ERR: c_int = raw::REDISMODULE_ERR as c_int;

/// The error completes "the server refused ...".
pub fn check(status: c_int, what: &str) -> Result<(), String> {
    (status == OK)
        .then_some(())
        .ok_or_else(|| format!("the server refused {what}"))
}

/// Redis 7.0 lacks the jobs that run after a command, and unblocks clients differently.
pub fn is_redis_7_0() -> bool {
    !has_api!(RedisModule_AddPostNotificationJob)
}
