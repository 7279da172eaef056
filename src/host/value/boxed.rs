//! A guard, a lock or a sequence in memory, where commands change it in place.

use std::ffi::c_void;

use super::expiry::ExpiryHandle;
use super::usage::Usage;
use super::{ModuleValue, recoveries};
use crate::model::stored::Object;
use crate::model::time::Millis;
use crate::model::value::Value;
use crate::node::db_key::DbKey;
use crate::node::recovery_log::Epoch;

pub struct Boxed<T> {
    object: T,
    epoch: Epoch,
    expiry: Option<ExpiryHandle>,
    usage: Usage,
}

impl<T: Object> Boxed<T> {
    /// # Safety
    /// `raw` came from `into_raw`, and nothing else uses it during `'a`.
    pub unsafe fn borrow<'a>(raw: *mut c_void) -> &'a mut Self {
        // SAFETY: the caller's promise.
        unsafe { &mut *raw.cast() }
    }

    /// Caught up with every recovery.
    #[inline]
    pub fn object(&mut self) -> &mut T {
        self.epoch = recoveries::catch_up(&mut self.object, self.epoch);
        &mut self.object
    }

    /// Makes sure that it is in the expiry index for when it is due. An entry for an earlier
    /// moment will do: the timer then finds that it isn't due yet, and calls this again.
    /// Also counts its memory anew.
    pub fn reschedule(&mut self, now: Millis, db_key: impl FnOnce() -> DbKey) {
        self.usage
            .resize(size_of::<Self>() + self.object.heap_bytes());
        let Some(due) = self.object.due_at(now).map(|due| due.max(now + 1)) else {
            return;
        };
        if !self
            .expiry
            .as_ref()
            .is_some_and(|expiry| expiry.covers(due))
        {
            self.expiry = Some(ExpiryHandle::new(due, Some(db_key())));
        }
    }
}

impl<T: Object> ModuleValue for Box<Boxed<T>> {
    type Stored = T;

    fn new(object: T, _: &[u8], db_key: Option<DbKey>) -> Self {
        const {
            assert!(
                align_of::<Boxed<T>>() <= 8,
                "defrag needs the server's own pointer"
            )
        };
        // The expiry index has a copy of the name.
        let name_bytes = db_key.as_ref().map_or(0, |db_key| 2 * db_key.key.len());
        Box::new(Boxed {
            usage: Usage::new(
                T::KIND,
                name_bytes,
                size_of::<Boxed<T>>() + object.heap_bytes(),
            ),
            expiry: object.due_at(0).map(|due| ExpiryHandle::new(due, db_key)),
            epoch: recoveries::epoch_of_new_value(),
            object,
        })
    }

    fn view<R>(&mut self, look: impl FnOnce(&T, &[u8]) -> R) -> R {
        look(self.object(), &[])
    }

    fn survives_eviction(&mut self) -> bool {
        self.object().survives_eviction()
    }

    fn into_value(self) -> Value {
        self.object.into_value()
    }

    fn bytes(&self) -> usize {
        size_of::<Boxed<T>>() + self.object.heap_bytes()
    }

    fn into_raw(self) -> *mut c_void {
        Box::into_raw(self).cast()
    }

    unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Box::from_raw(raw.cast()) }
    }
}
