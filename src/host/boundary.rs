//! What every call from the server passes through: a net for panics, and the way to our state.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis_module::raw::RedisModuleCtx;

use super::context::Context;
use crate::command::node::{Call, Node};

/// State that is only touched under the server's global lock.
pub struct Locked<T>(T);

// SAFETY: the only callback that runs without the server's lock is `free`, which uses no `Locked`.
// A thread-local wouldn't do: another module's thread may take the lock and call our commands.
unsafe impl<T> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(state: T) -> Self {
        Self(state)
    }
}

impl<T> Deref for Locked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

static NODE: Locked<RefCell<Option<Node>>> = Locked::new(RefCell::new(None));
static DETACHED: Locked<Cell<*mut RedisModuleCtx>> = Locked::new(Cell::new(ptr::null_mut()));
static PANICS: AtomicU64 = AtomicU64::new(0);

pub fn start(server: &Context, node: Node) {
    panic::set_hook(Box::new(|panic| {
        PANICS.fetch_add(1, Relaxed);
        warn(&format!("cacheguard {panic}").replace('\n', " "));
    }));
    // SAFETY: the context is valid. The detached one is never freed.
    DETACHED.set(unsafe { api!(RedisModule_GetDetachedThreadSafeContext(server.raw())) });
    NODE.replace(Some(node));
}

/// A context for the callbacks that are given none. It must not reply or replicate.
pub fn detached() -> Context {
    // SAFETY: `start` set it before any such callback could run, and it lives for ever.
    unsafe { Context::new(DETACHED.get()) }
}

/// `None` if `work` panicked, which the hook has logged.
#[inline]
pub fn contain<R>(work: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

/// `None` if the server is calling back from inside one of our own calls.
#[inline]
pub fn with_node<R>(server: &Context, work: impl FnOnce(&mut Call<Context>) -> R) -> Option<R> {
    let mut node = NODE.try_borrow_mut().ok()?;
    let node = node.as_mut()?;
    Some(work(&mut Call { server, node }))
}

/// The usual body of a callback that has a context.
///
/// # Safety
/// `ctx` is the context that the server gave to the running callback.
pub unsafe fn enter<R>(
    ctx: *mut RedisModuleCtx,
    work: impl FnOnce(&mut Call<Context>) -> R,
) -> Option<R> {
    // SAFETY: the caller's promise.
    let server = unsafe { Context::new(ctx) };
    contain(|| with_node(&server, work)).flatten()
}

pub fn panics() -> u64 {
    PANICS.load(Relaxed)
}

pub fn warn(message: &str) {
    if let Ok(message) = CString::new(message) {
        warn_c_str(&message);
    }
}

pub fn warn_c_str(message: &CStr) {
    // SAFETY: logging needs no context, and the message is an argument, never the format.
    unsafe {
        api!(RedisModule_Log(
            ptr::null_mut(),
            c"warning".as_ptr(),
            c"%s".as_ptr(),
            message.as_ptr()
        ))
    };
}
