//! Puts back the locks and sequences that `allkeys-*` evicts, since no key can be pinned.
//!
//! The server unlinks a key without saying why, and says `evicted` only once the value is freed.
//! So each unlink leaves a copy here, which the notification uses or the end of the command drops.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::boundary::{self, Locked};
use super::context::Context;
use super::text::ServerText;
use super::{OK, check};
use crate::command::server::{Server, Text};
use crate::model::codec::Writer;
use crate::model::lock::Lock;
use crate::model::place::Place;
use crate::model::sequence::Sequence;
use crate::model::stored::{Kind, Stored};

struct Unlinked {
    kind: Kind,
    place: Place,
    head: Writer,
}

static LAST_UNLINKED: Locked<RefCell<Option<Unlinked>>> = Locked::new(RefCell::new(None));

pub fn subscribe(server: &Context) -> Result<(), String> {
    // SAFETY: the context is valid.
    let status = unsafe {
        api!(RedisModule_SubscribeToKeyspaceEvents(
            server.raw(),
            raw::REDISMODULE_NOTIFY_EVICTED,
            Some(evicted)
        ))
    };
    check(status, "to report evictions")
}

pub fn remember(server: &Context, kind: Kind, place: Place, head: Writer) {
    LAST_UNLINKED.replace(Some(Unlinked { kind, place, head }));
    // SAFETY: the function exists, and the context is valid.
    let queued = has_api!(RedisModule_AddPostNotificationJob)
        && unsafe {
            api!(RedisModule_AddPostNotificationJob(
                server.raw(),
                Some(afterwards),
                ptr::null_mut(),
                None
            ))
        } == OK;
    if !queued {
        // Redis 7.0 has no such jobs. The alarm does the same at the end of this loop turn.
        server.set_alarm(0);
    }
}

pub fn forget() {
    LAST_UNLINKED.take();
}

unsafe extern "C" fn evicted(
    ctx: *mut RedisModuleCtx,
    _: c_int,
    _: *const c_char,
    name: *mut RedisModuleString,
) -> c_int {
    let Some(Unlinked { kind, place, head }) = LAST_UNLINKED.take() else {
        return OK;
    };
    // SAFETY: the server lends the context and the name for this call.
    unsafe {
        boundary::enter(ctx, |call| {
            let name = ServerText::borrow(name);
            if place != Place::new(call.server.db(), name.bytes()) {
                return;
            }
            match kind {
                Kind::Lock => Lock::from_head(head.bytes()).map(|lock| call.put_back(name, lock)),
                _ => {
                    Sequence::from_head(head.bytes()).map(|sequence| call.put_back(name, sequence))
                }
            }
            .expect("we wrote this head a moment ago");
        });
    }
    OK
}

unsafe extern "C" fn afterwards(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    forget();
    // SAFETY: the server lends the context for this call.
    unsafe { boundary::enter(ctx, |call| call.replicate_put_back()) };
}
