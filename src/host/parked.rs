//! Parks and wakes clients.
//!
//! They are blocked *on their key*, since only then does a cluster redirect them when the slot
//! leaves. But the key is never signalled, which would call back for every waiter: the waiting
//! room chooses, and we unblock only the chosen. The server runs the *timeout* callback for that,
//! at once or later by version, and that is where the prepared answer is sent.
//!
//! Either way the client counts as blocked until the end of the loop turn, and a cluster may
//! redirect it before then. So that it never gets two replies, its answer there goes into the
//! handle's own buffer, which the server passes on only if it has not answered itself.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::boundary::{self, Locked, contain, with_node};
use super::context::Context;
use super::text::ServerText;
use super::{ERR, OK};
use crate::command::error::Error;
use crate::command::reply::Answer;
use crate::command::server::Server;
use crate::model::place::ClientId;

enum Parked {
    /// The server frees the handle only after one of the callbacks below, which all remove it.
    Waiting(*mut RedisModuleBlockedClient),
    Woken(Answer),
}

static PARKED: Locked<RefCell<BTreeMap<ClientId, Parked>>> =
    Locked::new(RefCell::new(BTreeMap::new()));

pub fn park(server: &Context, name: &ServerText) {
    // The server checks its timeouts only ten times a second, so we keep the deadlines ourselves.
    const NO_TIMEOUT: i64 = 0;
    // The server skips that callback for null, and no client's id is zero.
    let for_buffer_settled = if server.is_cluster() {
        server.client()
    } else {
        0
    };
    // SAFETY: the context is that of a command which may block, and the server copies the key.
    let handle = unsafe {
        let handle = api!(RedisModule_BlockClientOnKeys(
            server.raw(),
            Some(signalled),
            Some(unblocked),
            Some(buffer_settled),
            NO_TIMEOUT,
            &mut name.raw(),
            1,
            ptr::without_provenance_mut(for_buffer_settled as usize)
        ));
        api!(RedisModule_SetDisconnectCallback(handle, Some(gone)));
        handle
    };
    PARKED
        .borrow_mut()
        .insert(server.client(), Parked::Waiting(handle));
}

/// Whether the answer is out already.
pub fn wake(client: ClientId, answer: Answer) -> bool {
    let Some(&Parked::Waiting(handle)) = PARKED.borrow().get(&client) else {
        return true;
    };
    // SAFETY: the handle is alive, as it is still in the map, and is unblocked only this once.
    unsafe {
        if !boundary::detached().is_cluster() {
            PARKED.borrow_mut().insert(client, Parked::Woken(answer));
            api!(RedisModule_UnblockClient(handle, ptr::null_mut()));
            return !PARKED.borrow().contains_key(&client);
        }
        PARKED.borrow_mut().remove(&client);
        let buffer = api!(RedisModule_GetThreadSafeContext(handle));
        answer.send(&Context::new(buffer));
        api!(RedisModule_FreeThreadSafeContext(buffer));
        api!(RedisModule_UnblockClient(handle, ptr::null_mut()));
    }
    false
}

/// The server is about to pass a buffered answer on, or to drop it.
unsafe extern "C" fn buffer_settled(ctx: *mut RedisModuleCtx, client: *mut c_void) {
    let client = client.addr() as ClientId;
    // SAFETY: the server lends the context for this call.
    unsafe {
        let dropped = api!(RedisModule_BlockedClientDisconnected(ctx)) != 0;
        boundary::enter(ctx, |call| {
            if dropped {
                call.undelivered(client);
            } else {
                call.delivered(client);
            }
        });
    }
}

/// The server calls this when the key is created anew.
extern "C" fn signalled(_: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    ERR
}

unsafe extern "C" fn unblocked(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the server lends the context for this call.
    let server = unsafe { Context::new(ctx) };
    let client = server.client();
    let answered = contain(|| {
        let parked = PARKED.borrow_mut().remove(&client);
        match parked {
            Some(Parked::Woken(answer)) => {
                with_node(&server, |call| call.delivered(client));
                answer.send(&server);
            }
            // CLIENT UNBLOCK.
            Some(Parked::Waiting(_)) => {
                let answer = with_node(&server, |call| call.stop_waiting(client)).flatten();
                answer
                    .unwrap_or(Answer::Error(Error::Reentered))
                    .send(&server);
            }
            None => {}
        }
    });
    if answered.is_none() {
        server.fail(&Error::Panicked);
    }
    OK
}

/// The client closed, or the server has answered it with an error or a redirection.
unsafe extern "C" fn gone(ctx: *mut RedisModuleCtx, _: *mut RedisModuleBlockedClient) {
    // SAFETY: the server lends the context for this call.
    let client = unsafe { Context::new(ctx) }.client();
    contain(|| PARKED.borrow_mut().remove(&client));
    // SAFETY: as above.
    unsafe { boundary::enter(ctx, |call| call.vanished(client)) };
}
