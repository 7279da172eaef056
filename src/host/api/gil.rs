//! State under the server's global lock, the GIL.

use std::cell::Cell;
use std::ops::Deref;

/// A static that is only touched while the GIL is held.
pub struct GilCell<T>(T);

// SAFETY: the callbacks that can run without the GIL use no `GilCell`; `callbacks` lists them.
// A thread-local wouldn't do: another module's thread may take the GIL and call our commands.
unsafe impl<T> Sync for GilCell<T> {}

impl<T> GilCell<T> {
    pub const fn new(state: T) -> Self {
        Self(state)
    }
}

impl<T> Deref for GilCell<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

thread_local! {
    /// Whenever the main thread calls us, it holds the GIL.
    pub static IS_MAIN_THREAD: Cell<bool> = const { Cell::new(false) };
}
