//! Keeps panics from unwinding into the server, which would end it.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::log;

static PANICS: AtomicU64 = AtomicU64::new(0);

pub fn log_panics() {
    panic::set_hook(Box::new(|panic| {
        PANICS.fetch_add(1, Relaxed);
        log::warn(&format!("cacheguard {panic}").replace('\n', " "));
    }));
}

/// `None` if `work` panicked, which the hook has logged.
#[inline]
pub fn catch_panic<R>(work: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

pub fn count() -> u64 {
    PANICS.load(Relaxed)
}
