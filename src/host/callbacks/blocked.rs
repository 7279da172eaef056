//! Blocks and unblocks clients in the server.
//!
//! They are blocked *on their key*, since only then does a cluster redirect them when the slot
//! leaves. But the key is never signalled, which would call back for every waiter: the wait queues
//! choose, and we unblock only the chosen. The server runs the *timeout* callback for that, and
//! that is where the prepared reply is sent.
//!
//! The client then counts as blocked until the end of the event loop's turn, and `CLIENT UNBLOCK`
//! or a redirection may answer it first. Redis 8 and Valkey drop our reply in that case, and say so
//! when they free the handle. Redis 7.0 would send both, so there we unblock only in the event
//! that directly precedes its handling of unblocked clients.
//!
//! The caller of a purge has no key. The server sends its reply through the reply callback, and
//! frees its handle only once we have unblocked it, however the wait ended.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::timer;
use crate::command::blocking;
use crate::command::error::Error;
use crate::command::reply::DeferredReply;
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::host::api::panic::catch_panic;
use crate::host::api::string::ModuleString;
use crate::host::api::{ERR, OK, is_redis_7_0};
use crate::host::state::{self, with_state};
use crate::node::db_key::ClientId;

struct Blocked {
    /// The server frees it only after a callback below has removed this from `BLOCKED`.
    handle: *mut RedisModuleBlockedClient,
    /// What `on_handle_freed` gets.
    wait: *mut c_void,
    has_key: bool,
    /// Tells this wait from the client's earlier ones.
    serial: u64,
    reply: Option<DeferredReply>,
    /// Whether we have called `UnblockClient`.
    is_released: bool,
}

static BLOCKED: GilCell<RefCell<BTreeMap<ClientId, Blocked>>> =
    GilCell::new(RefCell::new(BTreeMap::new()));
static LAST_SERIAL: GilCell<Cell<u64>> = GilCell::new(Cell::new(0));
/// On Redis 7.0: clients with a reply, to be released before the server sleeps.
static READY: GilCell<RefCell<Vec<ClientId>>> = GilCell::new(RefCell::new(Vec::new()));

pub fn block(server: &Context, name: Option<&ModuleString>) -> bool {
    // The server checks its timeouts only ten times a second, so we keep the deadlines ourselves.
    const NO_TIMEOUT: i64 = 0;
    let (client, serial) = (server.client_id(), LAST_SERIAL.get() + 1);
    LAST_SERIAL.set(serial);
    let wait = Box::into_raw(Box::new((client, serial))).cast::<c_void>();
    // SAFETY: the context is that of a command which may block, the server copies the key, and
    // it gives `wait` back to `on_handle_freed`, unless it makes no handle.
    let handle = unsafe {
        let handle = match name {
            Some(name) => api!(RedisModule_BlockClientOnKeys(
                server.raw(),
                Some(on_key_signalled),
                Some(on_timeout),
                Some(on_handle_freed),
                NO_TIMEOUT,
                &mut name.raw(),
                1,
                wait
            )),
            None => api!(RedisModule_BlockClient(
                server.raw(),
                Some(on_timeout),
                Some(on_timeout),
                Some(on_handle_freed),
                NO_TIMEOUT
            )),
        };
        if handle.is_null() {
            drop(Box::from_raw(wait.cast::<(ClientId, u64)>()));
            return false;
        }
        api!(RedisModule_SetDisconnectCallback(
            handle,
            Some(on_disconnect)
        ));
        handle
    };
    let blocked = Blocked {
        handle,
        wait,
        has_key: name.is_some(),
        serial,
        reply: None,
        is_released: false,
    };
    BLOCKED.borrow_mut().insert(client, blocked);
    true
}

pub fn unblock(server: &Context, client: ClientId, reply: DeferredReply) {
    if let Some(blocked) = BLOCKED.borrow_mut().get_mut(&client) {
        blocked.reply = Some(reply);
    }
    if is_redis_7_0() {
        READY.borrow_mut().push(client);
        // If this turn's event is past, the server must not sleep before the next one.
        timer::set(server, 0);
    } else {
        release(client);
    }
}

pub fn before_sleep() {
    READY.take().into_iter().for_each(release);
}

fn release(client: ClientId) {
    let (handle, wait) = match BLOCKED.borrow_mut().get_mut(&client) {
        Some(blocked) if blocked.reply.is_some() && !blocked.is_released => {
            blocked.is_released = true;
            (blocked.handle, blocked.wait)
        }
        _ => return,
    };
    // SAFETY: the handle is alive, as it is still in the map, and is unblocked only this once.
    unsafe { api!(RedisModule_UnblockClient(handle, wait)) };
}

/// The server has ended the client's wait by itself.
fn forget(client: ClientId) {
    let blocked = BLOCKED.borrow_mut().remove(&client);
    if let Some(blocked) = blocked.filter(|it| !it.has_key && !it.is_released) {
        // SAFETY: such a handle lives until it is unblocked, which is only this once.
        unsafe { api!(RedisModule_UnblockClient(blocked.handle, blocked.wait)) };
    }
}

/// The server calls this when the key is created anew.
extern "C" fn on_key_signalled(
    _: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    ERR
}

/// We have released the client, or `CLIENT UNBLOCK` has.
unsafe extern "C" fn on_timeout(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the server lends the context for this call.
    let server = unsafe { Context::new(ctx) };
    let client = server.client_id();
    let answered = catch_panic(|| {
        let (reply, is_released) = (BLOCKED.borrow_mut())
            .get_mut(&client)
            .map(|it| (it.reply.take(), it.is_released))?;
        if is_released {
            return reply.map(|reply| reply.send(&server));
        }
        forget(client);
        let timed_out = with_state(&server, |ctx| {
            blocking::on_reply_done(ctx, client, true);
            blocking::stop_waiting(ctx, client)
        });
        let reply = reply.or(timed_out.flatten());
        reply
            .unwrap_or(DeferredReply::Error(Error::Reentered))
            .send(&server);
        Some(())
    });
    if answered.is_none() {
        server.fail(&Error::Panicked);
    }
    OK
}

/// The client has closed, or the server has answered it with an error or a redirection.
unsafe extern "C" fn on_disconnect(ctx: *mut RedisModuleCtx, _: *mut RedisModuleBlockedClient) {
    // SAFETY: the server lends the context for this call.
    let client = unsafe { Context::new(ctx) }.client_id();
    catch_panic(|| forget(client));
    // SAFETY: as above.
    unsafe { state::enter(ctx, |ctx| blocking::on_client_gone(ctx, client)) };
}

/// The wait is over: the server has sent our reply, or has dropped it.
unsafe extern "C" fn on_handle_freed(ctx: *mut RedisModuleCtx, wait: *mut c_void) {
    // SAFETY: `block` made `wait`, and the server gives it back once.
    let (client, serial) = *unsafe { Box::from_raw(wait.cast::<(ClientId, u64)>()) };
    let was_current = catch_panic(|| {
        let mut all = BLOCKED.borrow_mut();
        all.get(&client)
            .is_some_and(|blocked| blocked.serial == serial)
            && all.remove(&client).is_some()
    });
    if was_current == Some(true) {
        // SAFETY: the server lends the context for this call.
        unsafe {
            let was_sent = api!(RedisModule_BlockedClientDisconnected(ctx)) == 0;
            state::enter(ctx, |ctx| blocking::on_reply_done(ctx, client, was_sent));
        }
    }
}
