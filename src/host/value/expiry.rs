//! This process's expiry index, and a value's handle on its entry there.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::time::Millis;
use crate::node::db_key::DbKey;
use crate::node::expiry_index::{ExpiryIndex, IndexHandle};

/// Behind a mutex, since a lazy flush frees values on another thread.
static INDEX: Mutex<ExpiryIndex> = Mutex::new(ExpiryIndex::new());

pub fn index() -> MutexGuard<'static, ExpiryIndex> {
    INDEX.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes the entry when it is dropped.
pub struct ExpiryHandle(IndexHandle);

impl ExpiryHandle {
    pub fn new(moment: Millis, db_key: Option<DbKey>) -> Self {
        Self(index().insert(moment, db_key))
    }

    pub fn covers(&self, moment: Millis) -> bool {
        index().covers(&self.0, moment)
    }
}

impl Drop for ExpiryHandle {
    fn drop(&mut self) {
        index().remove(&self.0);
    }
}
