//! The one timer, for whichever deadline comes first.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use redis_module::raw::RedisModuleCtx;

use super::boundary::{self, Locked};
use super::context::Context;
use super::{eviction, sweep};
use crate::command::node::Call;
use crate::command::server::Server;
use crate::model::time::{Millis, NEVER};

/// A timer that an earlier one overtakes is left to fire for nothing, so none is set far ahead.
const LONGEST_MS: Millis = 1_000;

static SET_FOR: Locked<Cell<Millis>> = Locked::new(Cell::new(NEVER));

pub fn set(server: &Context, moment: Millis) {
    if moment == NEVER {
        return;
    }
    let now = server.now_us() / 1_000;
    let moment = moment.clamp(now, now + LONGEST_MS);
    if moment < SET_FOR.get() {
        SET_FOR.set(moment);
        // SAFETY: the context is valid, and the timer carries no data.
        unsafe {
            api!(RedisModule_CreateTimer(
                server.raw(),
                (moment - now) as i64,
                Some(ring),
                ptr::null_mut()
            ))
        };
    }
}

unsafe extern "C" fn ring(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: the server lends the context for this call.
    unsafe { boundary::enter(ctx, tick) };
}

/// The server's cron calls this too, which covers a clock that steps and a pause that ends.
pub fn tick(call: &mut Call<Context>) {
    if SET_FOR.get() <= call.now() {
        SET_FOR.set(NEVER);
    }
    eviction::forget();
    call.upkeep();
    sweep::tick(call);
}
