//! The server's events, and which of them are recoveries.

use std::cell::Cell;
use std::ffi::c_void;

use redis_module::raw::{
    self, RedisModuleClientInfo, RedisModuleCtx, RedisModuleEvent, RedisModuleFlushInfo,
    RedisModuleSwapDbInfo,
};

use super::{blocked, filter, timer, types};
use crate::command::context::CommandCtx;
use crate::command::server::Server;
use crate::command::{cron, events, eviction, node_sync, recovery};
use crate::host::api::context::{Context, is_valkey};
use crate::host::api::gil::GilCell;
use crate::host::api::panic::catch_panic;
use crate::host::api::server_info::refresh_config;
use crate::host::api::{check, consumers, is_redis_7_0};
use crate::host::files::{clean_shutdown, node_state, token_floor};
use crate::host::state;
use crate::host::value::recoveries;
use crate::model::recovery::Cause;
use crate::node::db_key::Db;
use crate::node::handover::Dataset;

const EVENTS: [u64; 11] = [
    raw::REDISMODULE_EVENT_REPLICA_CHANGE,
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

/// Whether the running load is of our primary's data.
static IS_FULL_SYNC: GilCell<Cell<bool>> = GilCell::new(Cell::new(false));

pub fn subscribe(server: &Context, stopped_cleanly: bool) -> Result<(), String> {
    IS_STARTING_UNPROVEN.set(!stopped_cleanly);
    filter::set_enabled(server, server.has_flag(raw::REDISMODULE_CTX_FLAGS_SLAVE));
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
        (raw::REDISMODULE_EVENT_LOADING, subevent) => {
            IS_FULL_SYNC.set(subevent == raw::REDISMODULE_SUBEVENT_LOADING_REPL_START);
        }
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
            if !matches!(
                subevent,
                raw::REDISMODULE_SUBEVENT_PERSISTENCE_ENDED
                    | raw::REDISMODULE_SUBEVENT_PERSISTENCE_FAILED
            ) {
                node_state::save(ctx);
            }
            if subevent == raw::REDISMODULE_SUBEVENT_PERSISTENCE_SYNC_RDB_START {
                token_floor::update(ctx.server, &ctx.node.tokens);
            }
        }
        (raw::REDISMODULE_EVENT_CONFIG, _) => refresh_config(ctx.server),
        (
            raw::REDISMODULE_EVENT_REPLICA_CHANGE,
            raw::REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE,
        ) => node_sync::resend_all(ctx),
        (raw::REDISMODULE_EVENT_SHUTDOWN, _) => on_shutdown(ctx),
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
    filter::set_enabled(ctx.server, !ctx.node.is_primary());
    consumers::refresh(ctx.server);
    token_floor::update(ctx.server, &ctx.node.tokens);
}

fn on_shutdown(ctx: &CommandCtx<Context>) {
    let node = &*ctx.node;
    node_state::save(ctx);
    let owes_a_recovery = !node.outbox.recoveries.is_empty();
    if node.is_primary() && !owes_a_recovery && node.handover.pause.is_none() {
        clean_shutdown::leave_marker(ctx.server, node.tokens.last());
    }
}

fn on_loaded(ctx: &mut CommandCtx<Context>) {
    eviction::clear_expected_del(ctx);
    if IS_FULL_SYNC.take() {
        ctx.node.purges.clear();
    }
    let is_unproven_start = IS_STARTING_UNPROVEN.replace(false);
    let was_older_format = types::take_older_format_seen();
    if !is_primary(ctx.server) {
        set_role(ctx, false);
        ctx.node.handover.dataset = if is_unproven_start && was_older_format {
            Dataset::FromOlderRelease
        } else {
            Dataset::Whole
        };
    } else if is_unproven_start && (recoveries::has_held_values() || token_floor::exists()) {
        recovery::recover(
            ctx,
            Cause::Loss,
            "a start from files without proof of a clean shutdown",
        );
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
            Cause::Loss,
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
    if to_primary {
        recovery::on_promoted(ctx);
    } else {
        recovery::on_demoted(ctx);
        filter::set_enabled(ctx.server, true);
    }
}

/// A cluster replica loads its files as a primary would, and takes up its role afterwards.
fn is_primary(server: &Context) -> bool {
    !server.has_flag(raw::REDISMODULE_CTX_FLAGS_SLAVE) && server.cluster_primary().is_none()
}
