//! The server's events, and which of them are recoveries.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{
    self, RedisModuleClientInfo, RedisModuleCtx, RedisModuleEvent, RedisModuleFlushInfo,
    RedisModuleSwapDbInfo,
};

use super::{blocked, filter, timer};
use crate::command::context::CommandCtx;
use crate::command::{cron, events, recovery};
use crate::host::api::context::{Context, is_valkey};
use crate::host::api::gil::GilCell;
use crate::host::api::panic::catch_panic;
use crate::host::api::{OK, check, consumers, is_redis_7_0};
use crate::host::files::{clean_shutdown, token_floor};
use crate::host::state;
use crate::host::value::recoveries;
use crate::node::db_key::Db;

const EVENTS: [u64; 10] = [
    raw::REDISMODULE_EVENT_FORK_CHILD,
    raw::REDISMODULE_EVENT_CONFIG,
    raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
    raw::REDISMODULE_EVENT_PERSISTENCE,
    raw::REDISMODULE_EVENT_FLUSHDB,
    raw::REDISMODULE_EVENT_LOADING,
    raw::REDISMODULE_EVENT_CLIENT_CHANGE,
    raw::REDISMODULE_EVENT_SHUTDOWN,
    raw::REDISMODULE_EVENT_CRON_LOOP,
    raw::REDISMODULE_EVENT_SWAPDB,
];

/// Valkey 9's event for `MIGRATESLOTS`. Redis gives this number to another.
const VALKEY_SLOT_MIGRATION: u64 = 19;
const VALKEY_IMPORT_COMPLETED: u64 = 4;

/// True until the server first runs its cron, unless the last stop is proven clean. A load in
/// that time is the start from files; a later one is a full sync or `DEBUG RELOAD`.
static IS_STARTING_UNPROVEN: GilCell<Cell<bool>> = GilCell::new(Cell::new(false));

pub fn subscribe(server: &Context, stopped_cleanly: bool) -> Result<(), String> {
    IS_STARTING_UNPROVEN.set(!stopped_cleanly);
    let subscribe_to = |id, callback: raw::RedisModuleEventCallback| {
        let event = RedisModuleEvent { id, dataver: 1 };
        // SAFETY: the context is valid.
        let status = unsafe {
            api!(RedisModule_SubscribeToServerEvent(
                server.raw(),
                event,
                callback
            ))
        };
        check(status, "to report its events")
    };
    if is_redis_7_0() {
        subscribe_to(raw::REDISMODULE_EVENT_EVENTLOOP, Some(on_event_loop))?;
    }
    if is_valkey() {
        // Valkey 8 has neither the event nor the command.
        let _ = subscribe_to(VALKEY_SLOT_MIGRATION, Some(on_event));
    }
    EVENTS
        .into_iter()
        .try_for_each(|id| subscribe_to(id, Some(on_event)))
}

extern "C" fn on_event_loop(
    _: *mut RedisModuleCtx,
    _: RedisModuleEvent,
    subevent: u64,
    _: *mut c_void,
) {
    if subevent == raw::REDISMODULE_SUBEVENT_EVENTLOOP_BEFORE_SLEEP {
        catch_panic(blocked::before_sleep);
    }
}

unsafe extern "C" fn on_event(
    ctx: *mut RedisModuleCtx,
    event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    if !matches!(
        event.id,
        raw::REDISMODULE_EVENT_CRON_LOOP
            | raw::REDISMODULE_EVENT_CLIENT_CHANGE
            | raw::REDISMODULE_EVENT_FLUSHDB
    ) {
        consumers::assume_present();
    }
    let handle = |ctx: &mut CommandCtx<Context>| match (event.id, subevent) {
        (raw::REDISMODULE_EVENT_CRON_LOOP, _) => on_cron(ctx),
        (
            raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED,
        ) => {
            // SAFETY: this is the event's data, in the version that we subscribed to.
            events::on_disconnect(ctx, unsafe { (*data.cast::<RedisModuleClientInfo>()).id });
        }
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, role) => {
            set_role(
                ctx,
                role == raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER,
            );
        }
        (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_ENDED) => on_loaded(ctx),
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_END) => {
            // SAFETY: as above.
            let db = unsafe { (*data.cast::<RedisModuleFlushInfo>()).dbnum };
            events::on_flush(ctx, (db >= 0).then_some(db));
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: as above.
            let swap = unsafe { &*data.cast::<RedisModuleSwapDbInfo>() };
            events::on_swapdb(ctx, swap.dbnum_first, swap.dbnum_second);
        }
        (raw::REDISMODULE_EVENT_PERSISTENCE, _) => {
            clean_shutdown::track_save(ctx.server, subevent);
            if subevent == raw::REDISMODULE_SUBEVENT_PERSISTENCE_SYNC_RDB_START {
                token_floor::update(ctx.server, &ctx.node.tokens);
            }
        }
        (raw::REDISMODULE_EVENT_SHUTDOWN, _)
            if ctx.node.is_primary() && ctx.node.unreplicated_recoveries.is_empty() =>
        {
            clean_shutdown::leave_marker(ctx.server, ctx.node.tokens.last());
        }
        (VALKEY_SLOT_MIGRATION, VALKEY_IMPORT_COMPLETED) => on_slots_imported(ctx),
        _ => {}
    };
    // SAFETY: the server lends the context for this call.
    unsafe { state::enter(ctx, handle) };
}

fn on_cron(ctx: &mut CommandCtx<Context>) {
    IS_STARTING_UNPROVEN.set(false);
    refresh_role(ctx);
    timer::tick(ctx, cron::on_cron);
    filter::set_enabled(ctx.server, false);
    consumers::refresh(ctx.server);
    token_floor::update(ctx.server, &ctx.node.tokens);
}

fn on_loaded(ctx: &mut CommandCtx<Context>) {
    let is_unproven_start = IS_STARTING_UNPROVEN.replace(false);
    if !is_primary(ctx.server) {
        set_role(ctx, false);
    } else if is_unproven_start && recoveries::has_held_values() {
        recovery::recover(ctx, "a start from files without proof of a clean shutdown");
    }
}

/// Valkey sends the writes made during a migration to the wrong database if the slots have keys
/// in several. We can't see which slots came, so any second database counts.
fn on_slots_imported(ctx: &mut CommandCtx<Context>) {
    let server = ctx.server;
    // SAFETY: the context is valid.
    let has_keys = |_: &Db| unsafe { api!(RedisModule_DbSize(server.raw())) } > 0;
    let in_use = (0..)
        .take_while(|&db| server.try_select(db))
        .filter(has_keys)
        .count();
    if in_use > 1 && ctx.node.is_primary() && recoveries::has_held_values() {
        recovery::recover(
            ctx,
            "an import of slots into a node that uses several databases",
        );
    }
}

/// A cluster replica that has not yet connected to its primary changes role with no event.
pub fn refresh_role(ctx: &mut CommandCtx<Context>) {
    set_role(ctx, is_primary(ctx.server));
}

fn set_role(ctx: &mut CommandCtx<Context>, to_primary: bool) {
    if to_primary == ctx.node.is_primary() {
        return;
    }
    clean_shutdown::forget_save();
    if !to_primary {
        return recovery::on_demoted(ctx);
    }
    recovery::on_promoted(ctx);
    if recoveries::has_held_values() {
        recovery::recover(ctx, "a promotion");
    }
}

fn is_primary(server: &Context) -> bool {
    !server.has_flag(raw::REDISMODULE_CTX_FLAGS_SLAVE) && !is_cluster_replica(server)
}

/// A cluster replica loads its files as a primary would, and takes up its role afterwards.
fn is_cluster_replica(server: &Context) -> bool {
    let mut flags: c_int = 0;
    // SAFETY: the id is null outside a cluster, and the server skips the outputs that are null.
    let known = unsafe {
        let myself = api!(RedisModule_GetMyClusterID());
        !myself.is_null()
            && api!(RedisModule_GetClusterNodeInfo(
                server.raw(),
                myself,
                ptr::null_mut(),
                ptr::null_mut(),
                ptr::null_mut(),
                &mut flags
            )) == OK
    };
    known && flags as u32 & raw::REDISMODULE_NODE_SLAVE != 0
}
