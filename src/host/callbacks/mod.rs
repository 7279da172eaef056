//! Everything that the server calls.
//!
//! | callback | thread |
//! |---|---|
//! | a type's `free` | also the lazy-free thread, **without the GIL** |
//! | `INFO`, for a crash report | whichever crashed, **without the GIL**; it returns at once |
//! | a type's `rdb_save` and `aof_rewrite`; the persistence event | also a forked child, alone with its own copy of memory |
//! | all others | the main thread, or another module's thread that holds the GIL |
//!
//! I/O threads call nothing of ours. Redis 8 and Valkey would run a getkeys callback on them, so
//! we register none: see `command/routing.rs`.

pub mod blocked;
mod cluster;
mod commands;
mod config;
mod events;
mod filter;
mod info;
pub mod keyspace;
mod scan;
pub mod timer;
mod types;

use super::api::context::Context;

/// Registers our settings, types, commands and `INFO` section.
pub fn register(server: &Context) -> Result<(), String> {
    config::register(server)?;
    types::register(server)?;
    commands::register(server)?;
    info::register(server)
}

/// Subscribes to the server's events. The state must be ready for them.
pub fn subscribe(server: &Context, stopped_cleanly: bool) -> Result<(), String> {
    keyspace::subscribe(server)?;
    cluster::subscribe(server);
    events::subscribe(server, stopped_cleanly)
}
