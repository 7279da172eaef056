//! Frees large things without making clients wait.

use std::thread;

use super::gil::IS_MAIN_THREAD;

/// Freeing this much takes a millisecond or more.
const SLOW_TO_FREE_BYTES: usize = 32 << 20;

/// Frees it on another thread if it is large, unless the server is waiting for the memory:
/// eviction would go on taking other keys until it saw the memory come back.
#[inline]
pub fn free_in_background(bytes: usize, garbage: impl Send + 'static) {
    // SAFETY: it takes nothing, and we are on the main thread.
    let is_short = || unsafe { api!(RedisModule_GetUsedMemoryRatio()) } > 1.0;
    if bytes >= SLOW_TO_FREE_BYTES && IS_MAIN_THREAD.get() && !is_short() {
        // If no thread can be had, the closure is dropped here, and the garbage with it.
        let _ = thread::Builder::new().spawn(move || drop(garbage));
    }
}
