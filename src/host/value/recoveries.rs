//! This process's recovery log.

use std::cell::{Cell, RefCell};

use crate::host::api::gil::GilCell;
use crate::model::recovery::Recovery;
use crate::model::stored::Stored;
use crate::node::recovery_log::{Epoch, RecoveryLog};

static LOG: GilCell<RefCell<RecoveryLog>> = GilCell::new(RefCell::new(RecoveryLog::new()));
static HAS_HELD_VALUES: GilCell<Cell<bool>> = GilCell::new(Cell::new(false));

pub fn push(recovery: Recovery) {
    LOG.borrow_mut().push(recovery);
}

pub fn epoch_of_new_value() -> Epoch {
    HAS_HELD_VALUES.set(true);
    LOG.borrow().epoch()
}

/// Whether this process has ever held a value of ours.
pub fn has_held_values() -> bool {
    HAS_HELD_VALUES.get()
}

#[inline]
pub fn is_current(seen: Epoch) -> bool {
    LOG.borrow().epoch() == seen
}

#[inline]
pub fn catch_up(value: &mut impl Stored, seen: Epoch) -> Epoch {
    LOG.borrow().catch_up(value, seen)
}
