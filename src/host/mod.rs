//! The module's side of the server API. All unsafe code is here.
//!
//! Two facts stand behind most of it. The server calls us with its global lock held, one call at
//! a time, except for `free`. And every function that `api!` calls has been there since Redis 7.0,
//! unless the call is behind `has_api!`.

macro_rules! api {
    ($function:ident($($arg:expr),* $(,)?)) => {
        (redis_module::raw::$function.unwrap_unchecked())($($arg),*)
    };
}

macro_rules! has_api {
    ($function:ident) => {{
        // SAFETY: the function table is written once, when the module loads.
        let function = unsafe { redis_module::raw::$function };
        function.is_some()
    }};
}

mod alarm;
#[cfg(not(test))]
mod allocator;
mod audience;
mod boundary;
mod clean_stop;
mod config;
mod context;
mod epoch;
mod events;
mod eviction;
mod info;
mod key;
mod parked;
mod prefetch;
mod register;
mod reminder;
mod resident;
mod sweep;
mod text;
mod types;

use std::ffi::c_int;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use crate::command::node::Node;
use crate::command::server::Server;
use context::Context;

const OK: c_int = raw::REDISMODULE_OK as c_int;
const ERR: c_int = raw::REDISMODULE_ERR as c_int;

/// Valkey moves slots atomically only if every module says that it can cope.
const HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

/// # Safety
/// Only the server may call this, to load the module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn RedisModule_OnLoad(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    let api_version = raw::REDISMODULE_APIVER_1 as c_int;
    // SAFETY: `ctx` is the server's. Nothing allocates before this has found the allocator.
    if unsafe { raw::Export_RedisModule_Init(ctx, c"cacheguard".as_ptr(), VERSION, api_version) }
        != OK
    {
        return ERR;
    }
    if !has_api!(RedisModule_LoadConfigs) {
        // Such a server also lacks the allocator that we use, so this must not allocate.
        boundary::warn_c_str(c"cacheguard needs Redis 7.0 or later, or Valkey");
        return ERR;
    }
    // SAFETY: `ctx` is valid until we return.
    let server = unsafe { Context::new(ctx) };
    let loaded = boundary::contain(|| load(&server, argc).inspect_err(|why| boundary::warn(why)));
    if let Some(Ok(())) = loaded { OK } else { ERR }
}

/// As `MODULE LIST` shows it: 1.2.3 is 10203.
const VERSION: c_int = {
    const fn part(digits: &str) -> c_int {
        match c_int::from_str_radix(digits, 10) {
            Ok(part) => part,
            Err(_) => panic!("a version part is a number"),
        }
    }
    part(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
        + part(env!("CARGO_PKG_VERSION_MINOR")) * 100
        + part(env!("CARGO_PKG_VERSION_PATCH"))
};

fn load(server: &Context, argc: c_int) -> Result<(), String> {
    if argc > 0 {
        return Err("cacheguard takes no arguments; its settings are named cacheguard.*".into());
    }
    config::register(server)?;
    set_options(server);
    types::register(server)?;
    register::commands(server)?;
    info::register(server)?;

    let [a, b, c, d, e, f, g, h, ..] = server.entropy();
    let seed = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
    let mut node = Node::new(!server.has_flag(raw::REDISMODULE_CTX_FLAGS_SLAVE), seed);
    let last_token = clean_stop::take_marker(server);
    node.tokens.observe(last_token.unwrap_or(0));
    boundary::start(server, node);
    eviction::subscribe(server)?;
    events::subscribe(server, last_token.is_some())
}

fn set_options(server: &Context) {
    let mut options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
    if has_api!(RedisModule_GetModuleOptionsAll) {
        // SAFETY: the function exists, and takes nothing.
        options |= HANDLE_ATOMIC_SLOT_MIGRATION
            & unsafe { api!(RedisModule_GetModuleOptionsAll()) } as u32;
    }
    // SAFETY: the context is valid.
    unsafe { api!(RedisModule_SetModuleOptions(server.raw(), options as c_int)) };
}

fn check(status: c_int, what: &str) -> Result<(), String> {
    (status == OK)
        .then_some(())
        .ok_or_else(|| format!("the server refused {what}"))
}
