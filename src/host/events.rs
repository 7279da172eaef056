//! The server's events, and which of them are recoveries.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::time::{Duration, Instant};

use redis_module::raw::{
    self, RedisModuleCtx, RedisModuleEvent, RedisModuleFlushInfo, RedisModuleSwapDbInfo,
};

use super::boundary::{self, Locked};
use super::context::Context;
use super::{OK, alarm, audience, check, clean_stop, epoch, resident};
use crate::command::node::Call;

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

/// True until the server first runs its cron, unless the last stop is proven clean. A load in
/// that time is the start from files; a later one is a full sync or `DEBUG RELOAD`.
static IS_STARTING_UNPROVEN: Locked<Cell<bool>> = Locked::new(Cell::new(false));
static PRIMARY_SINCE: Locked<Cell<Option<Instant>>> = Locked::new(Cell::new(None));

pub fn subscribe(server: &Context, stopped_cleanly: bool) -> Result<(), String> {
    IS_STARTING_UNPROVEN.set(!stopped_cleanly);
    PRIMARY_SINCE.set(Some(Instant::now()));
    resident::IS_MAIN_THREAD.set(true);
    EVENTS.into_iter().try_for_each(|id| {
        let event = RedisModuleEvent { id, dataver: 1 };
        // SAFETY: the context is valid.
        check(
            unsafe {
                api!(RedisModule_SubscribeToServerEvent(
                    server.raw(),
                    event,
                    Some(happened)
                ))
            },
            "to report its events",
        )
    })
}

pub fn primary_for() -> Duration {
    PRIMARY_SINCE
        .get()
        .map_or(Duration::ZERO, |since| since.elapsed())
}

unsafe extern "C" fn happened(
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
        audience::expect();
    }
    let handle = |call: &mut Call<Context>| match (event.id, subevent) {
        (raw::REDISMODULE_EVENT_CRON_LOOP, _) => cron(call),
        (
            raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED,
        ) => {
            // SAFETY: this is the event's data, in the version that we subscribed to.
            call.disconnected(unsafe { (*data.cast::<raw::RedisModuleClientInfo>()).id });
        }
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, role) => {
            change_role(
                call,
                role == raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER,
            );
        }
        (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_ENDED) => loaded(call),
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_END) => {
            // SAFETY: as above.
            let db = unsafe { (*data.cast::<RedisModuleFlushInfo>()).dbnum };
            call.flushed((db >= 0).then_some(db));
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: as above.
            let swap = unsafe { &*data.cast::<RedisModuleSwapDbInfo>() };
            call.swapped(swap.dbnum_first, swap.dbnum_second);
        }
        (raw::REDISMODULE_EVENT_PERSISTENCE, _) => clean_stop::track_save(call.server, subevent),
        (raw::REDISMODULE_EVENT_SHUTDOWN, _)
            if call.node.is_primary && call.has_nothing_to_replicate() =>
        {
            clean_stop::leave_marker(call.server, call.node.tokens.last());
        }
        _ => {}
    };
    // SAFETY: the server lends the context for this call.
    unsafe { boundary::enter(ctx, handle) };
}

fn cron(call: &mut Call<Context>) {
    IS_STARTING_UNPROVEN.set(false);
    // A cluster replica that has not yet connected to its primary changes role with no event.
    change_role(call, is_primary(call.server));
    alarm::tick(call);
    call.give_back_memory();
    audience::survey(call.server);
}

fn loaded(call: &mut Call<Context>) {
    let is_unproven_start = IS_STARTING_UNPROVEN.replace(false);
    if !is_primary(call.server) {
        change_role(call, false);
    } else if is_unproven_start && epoch::is_in_use() {
        call.recover("a start from files without proof of a clean shutdown");
    }
}

fn change_role(call: &mut Call<Context>, to_primary: bool) {
    if to_primary == call.node.is_primary {
        return;
    }
    clean_stop::forget_save();
    PRIMARY_SINCE.set(to_primary.then(Instant::now));
    if !to_primary {
        return call.demoted();
    }
    call.node.is_primary = true;
    if epoch::is_in_use() {
        // Replicas hear of it later. Anything replicated now would count as a write by the
        // running command, and the server would send them that `REPLICAOF` too.
        call.recover("a promotion");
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
