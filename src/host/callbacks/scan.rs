//! Scans the keyspace for the values that the expiry index has lost, a little at a time.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};

use crate::command::server::{RedisStr, Server};
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::host::api::panic::catch_panic;
use crate::host::api::string::ModuleString;
use crate::host::value::boxed::Boxed;
use crate::host::value::{expiry, value_of};
use crate::model::guard::Guard;
use crate::model::lock::Lock;
use crate::model::stored::Kind;
use crate::model::time::Millis;
use crate::node::db_key::{Db, DbKey};

/// About a millisecond's work.
const BUCKETS_PER_STEP: usize = 1_000;
const PAUSE_MS: Millis = 20;

static DB: GilCell<Cell<Db>> = GilCell::new(Cell::new(0));
static CURSOR: GilCell<Cell<*mut RedisModuleScanCursor>> = GilCell::new(Cell::new(ptr::null_mut()));
static LAST_STEP: GilCell<Cell<Duration>> = GilCell::new(Cell::new(Duration::ZERO));

pub fn scan_for_unindexed(server: &Context) {
    if !expiry::index().has_lost() {
        return;
    }
    if server.monotonic() >= LAST_STEP.get() + Duration::from_millis(PAUSE_MS) {
        LAST_STEP.set(server.monotonic());
        step(server);
    }
    server.set_timer(server.now_us() / 1_000 + PAUSE_MS);
}

fn step(server: &Context) {
    for _ in 0..BUCKETS_PER_STEP {
        if !server.try_select(DB.get()) {
            return DB.set(0);
        }
        // SAFETY: the cursor is ours and never freed, and `on_key` changes no key.
        unsafe {
            if CURSOR.get().is_null() {
                CURSOR.set(api!(RedisModule_ScanCursorCreate()));
            }
            if api!(RedisModule_Scan(
                server.raw(),
                CURSOR.get(),
                Some(on_key),
                ptr::null_mut()
            )) == 0
            {
                api!(RedisModule_ScanCursorRestart(CURSOR.get()));
                DB.set(DB.get() + 1);
            }
        }
    }
}

unsafe extern "C" fn on_key(
    _: *mut RedisModuleCtx,
    name: *mut RedisModuleString,
    key: *mut RedisModuleKey,
    _: *mut c_void,
) {
    // SAFETY: the name and the key last for this call, and we have no other key open.
    catch_panic(|| unsafe {
        let db_key = || DbKey::new(DB.get(), ModuleString::borrow(name).bytes());
        if let Some(value) = value_of(key, Kind::Lock) {
            Boxed::<Lock>::borrow(value).reschedule(0, db_key);
        } else if let Some(value) = value_of(key, Kind::Guard) {
            Boxed::<Guard>::borrow(value).reschedule(0, db_key);
        }
    });
}
