//! The one `ModuleState`, and the way into it from a callback.

use std::cell::{Cell, RefCell};
use std::ptr;

use redis_module::raw::RedisModuleCtx;

use super::api::context::Context;
use super::api::gil::{GilCell, IS_MAIN_THREAD};
use super::api::panic::catch_panic;
use crate::command::context::CommandCtx;
use crate::node::ModuleState;

static STATE: GilCell<RefCell<Option<ModuleState>>> = GilCell::new(RefCell::new(None));
static DETACHED: GilCell<Cell<*mut RedisModuleCtx>> = GilCell::new(Cell::new(ptr::null_mut()));

pub fn init(server: &Context, node: ModuleState) {
    IS_MAIN_THREAD.set(true);
    // SAFETY: the context is valid. The detached one is never freed.
    DETACHED.set(unsafe { api!(RedisModule_GetDetachedThreadSafeContext(server.raw())) });
    STATE.replace(Some(node));
}

/// A context for the callbacks that are given none. It has no client to reply to.
pub fn detached() -> Context {
    // SAFETY: `init` set it before any such callback could run, and it lives for ever.
    unsafe { Context::new(DETACHED.get()) }
}

/// `None` if the server is calling back from inside one of our own calls.
#[inline]
pub fn with_state<R>(
    server: &Context,
    work: impl FnOnce(&mut CommandCtx<Context>) -> R,
) -> Option<R> {
    let mut node = STATE.try_borrow_mut().ok()?;
    let node = node.as_mut()?;
    Some(work(&mut CommandCtx { server, node }))
}

/// The usual body of a callback that has a context: `with_state`, with panics caught.
///
/// # Safety
/// `ctx` is the context that the server gave to the running callback.
pub unsafe fn enter<R>(
    ctx: *mut RedisModuleCtx,
    work: impl FnOnce(&mut CommandCtx<Context>) -> R,
) -> Option<R> {
    // SAFETY: the caller's promise.
    let server = unsafe { Context::new(ctx) };
    catch_panic(|| with_state(&server, work)).flatten()
}

/// As `enter`, for a callback that holds the GIL but is given no context.
pub fn enter_detached<R>(work: impl FnOnce(&mut CommandCtx<Context>) -> R) -> Option<R> {
    catch_panic(|| with_state(&detached(), work)).flatten()
}
