//! Removes the locks that ran out and that nobody touches again, a bounded number at a time.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};

use super::boundary::{self, Locked};
use super::context::Context;
use super::resident::Boxed;
use super::text::ServerText;
use super::{reminder, types};
use crate::command::node::Call;
use crate::command::server::{Key, Server, Text};
use crate::model::lock::Lock;
use crate::model::place::{Db, Place};
use crate::model::stored::Kind;
use crate::model::time::Millis;

/// Each is about a millisecond's work.
const LOCKS_A_TICK: usize = 500;
const BUCKETS_A_TICK: usize = 1_000;

const BACKLOG_PAUSE_MS: Millis = 1;
const SCAN_PAUSE_MS: Millis = 20;

static SCAN_DB: Locked<Cell<Db>> = Locked::new(Cell::new(0));
static CURSOR: Locked<Cell<*mut RedisModuleScanCursor>> = Locked::new(Cell::new(ptr::null_mut()));

pub fn tick(call: &mut Call<Context>) {
    if !call.may_write() {
        return;
    }
    let (server, now) = (call.server, call.now());
    for _ in 0..LOCKS_A_TICK {
        let Some(place) = reminder::take_due(now) else {
            if reminder::any_lost() {
                scan(server);
                server.set_alarm(now + SCAN_PAUSE_MS);
            }
            return;
        };
        call.visit(&place, |call, name| {
            call.expire_lock(name);
            server.write(name).reschedule::<Lock>();
        });
    }
    server.set_alarm(now + BACKLOG_PAUSE_MS);
}

/// Goes on through the databases, looking for locks whose reminder is lost.
fn scan(server: &Context) {
    for _ in 0..BUCKETS_A_TICK {
        if !server.try_select(SCAN_DB.get()) {
            return SCAN_DB.set(0);
        }
        // SAFETY: the cursor is ours and never freed, and `look_at` changes no key.
        unsafe {
            if CURSOR.get().is_null() {
                CURSOR.set(api!(RedisModule_ScanCursorCreate()));
            }
            if api!(RedisModule_Scan(
                server.raw(),
                CURSOR.get(),
                Some(look_at),
                ptr::null_mut()
            )) == 0
            {
                api!(RedisModule_ScanCursorRestart(CURSOR.get()));
                SCAN_DB.set(SCAN_DB.get() + 1);
            }
        }
    }
}

unsafe extern "C" fn look_at(
    _: *mut RedisModuleCtx,
    name: *mut RedisModuleString,
    key: *mut RedisModuleKey,
    _: *mut c_void,
) {
    // SAFETY: the name and the key last for this call, and we have no other key open.
    boundary::contain(|| unsafe {
        if let Some(value) = types::value_of(key, Kind::Lock) {
            Boxed::<Lock>::borrow(value)
                .remind_earlier(|| Place::new(SCAN_DB.get(), ServerText::borrow(name).bytes()));
        }
    });
}
