//! Applies a recovery to every object without visiting them.
//!
//! Each object in memory remembers how many recoveries it has seen, and catches up whenever it is
//! read, saved, copied or digested. Epochs are never stored: what is written out has caught up.

use std::cell::{Cell, RefCell};

use super::boundary::Locked;
use crate::model::stored::{Recovery, Stored};

pub type Epoch = u32;

static RECOVERIES: Locked<RefCell<Vec<Recovery>>> = Locked::new(RefCell::new(Vec::new()));
static IS_IN_USE: Locked<Cell<bool>> = Locked::new(Cell::new(false));

pub fn begin(recovery: Recovery) {
    RECOVERIES.borrow_mut().push(recovery);
}

pub fn of_new_object() -> Epoch {
    IS_IN_USE.set(true);
    RECOVERIES.borrow().len() as Epoch
}

/// Whether this process has ever held an object. If not, it has nothing to recover.
pub fn is_in_use() -> bool {
    IS_IN_USE.get()
}

#[inline]
pub fn catch_up(object: &mut impl Stored, seen: Epoch) -> Epoch {
    let recoveries = RECOVERIES.borrow();
    for recovery in &recoveries[seen as usize..] {
        object.recover(recovery);
    }
    recoveries.len() as Epoch
}
