//! The module API, and all the `unsafe`. From the bottom up, each importing only those before it:
//!
//! | | |
//! |---|---|
//! | [`api`] | wrappers of the server's functions |
//! | [`value`] | how our values sit in memory, and open keys |
//! | [`state`] | the one `ModuleState`, and the way into it from a callback |
//! | [`files`] | what we keep in the server's directory |
//! | [`callbacks`] | everything that the server calls, and on which thread |
//! | [`server`] | the commands' `Server` trait, made of the above |
//!
//! Every function that `api!` calls has been there since Redis 7.0, unless the call is behind
//! `has_api!`.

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

mod api;
mod callbacks;
mod files;
mod server;
mod state;
mod value;

use std::ffi::c_int;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use crate::command::context::CommandCtx;
use crate::command::server::Server;
use crate::node::ModuleState;
use api::context::Context;
use api::{ERR, OK, log, panic};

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
        log::warn_c_str(c"cacheguard needs Redis 7.0 or later, or Valkey");
        return ERR;
    }
    // SAFETY: `ctx` is valid until we return.
    let server = unsafe { Context::new(ctx) };
    let loaded = panic::catch_panic(|| load(&server, argc).inspect_err(|why| log::warn(why)));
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
    panic::log_panics();
    api::options::register(server);
    callbacks::register(server)?;

    let [a, b, c, d, e, f, g, h, ..] = server.random_bytes();
    let seed = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
    let is_primary = !server.has_flag(raw::REDISMODULE_CTX_FLAGS_SLAVE);
    let mut node = ModuleState::new(is_primary.then(|| server.monotonic()), seed);
    api::server_info::refresh_config(server);
    let last_token = files::clean_shutdown::take_marker(server);
    let floor = files::token_floor::read(server);
    node.tokens.observe(last_token.or(floor).unwrap_or(0));
    files::node_state::load(&mut CommandCtx {
        server,
        node: &mut node,
    });
    state::init(server, node);
    callbacks::subscribe(server, last_token.is_some())
}
