//! The one timer, set for whichever deadline comes first.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::scan;
use crate::command::context::CommandCtx;
use crate::command::server::Server;
use crate::command::{cron, eviction};
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::host::state;
use crate::model::time::{Millis, NEVER};

/// The clock may step, so a far deadline is looked at again this often.
const LONGEST_MS: Millis = 1_000;

static SET_FOR: GilCell<Cell<Millis>> = GilCell::new(Cell::new(NEVER));
/// The timer that has yet to fire. Two would each work a slice, with no turn for clients between.
static PENDING: GilCell<Cell<Option<RedisModuleTimerID>>> = GilCell::new(Cell::new(None));

pub fn set(server: &Context, moment: Millis) {
    if moment == NEVER {
        return;
    }
    let now = server.now_us() / 1_000;
    let moment = moment.clamp(now, now + LONGEST_MS);
    if moment < SET_FOR.get() {
        SET_FOR.set(moment);
        // SAFETY: the context is valid, a pending timer isn't running, and timers carry no data.
        unsafe {
            if let Some(id) = PENDING.take() {
                api!(RedisModule_StopTimer(server.raw(), id, ptr::null_mut()));
            }
            PENDING.set(Some(api!(RedisModule_CreateTimer(
                server.raw(),
                (moment - now) as i64,
                Some(on_timer),
                ptr::null_mut()
            ))));
        }
    }
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    PENDING.set(None);
    SET_FOR.set(NEVER);
    // SAFETY: the server lends the context for this call.
    unsafe { state::enter(ctx, |ctx| tick(ctx, cron::on_timer)) };
}

/// Runs the timer's work, or the cron's.
pub fn tick<'a>(ctx: &mut CommandCtx<'a, Context>, work: fn(&mut CommandCtx<'a, Context>)) {
    if SET_FOR.get() <= ctx.now() {
        SET_FOR.set(NEVER);
    }
    eviction::put_back_or_free(ctx);
    work(ctx);
    if ctx.may_write() {
        scan::scan_for_unindexed(ctx.server);
    }
}
