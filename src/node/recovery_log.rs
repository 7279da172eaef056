//! Applies a recovery to every value without visiting them.
//!
//! Each value in memory keeps its *epoch*: how many of the log's recoveries it has seen. It catches
//! up whenever it is read, saved, copied or digested, so epochs are never stored.

use crate::model::recovery::Recovery;
use crate::model::stored::Stored;

pub type Epoch = u32;

#[derive(Default, Clone)]
pub struct RecoveryLog(Vec<Recovery>);

impl RecoveryLog {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, recovery: Recovery) {
        self.0.push(recovery);
    }

    /// The epoch of a value that is made now.
    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.0.len() as Epoch
    }

    /// Applies the recoveries that the value has not seen, and returns its new epoch.
    #[inline]
    pub fn catch_up(&self, value: &mut impl Stored, seen: Epoch) -> Epoch {
        for recovery in &self.0[seen as usize..] {
            value.recover(recovery);
        }
        self.epoch()
    }
}
