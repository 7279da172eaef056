//! A settle window and a version floor, apart from any entry.
//!
//! ```text
//! varint settle_until; varint settle_ms; varint floor_until; varint version
//! ```

use super::MAX_VERSION;
use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::time::{self, Millis};

/// Limits on what may be stored under a key for a while.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Window {
    /// Nothing loaded before this moment outlives it.
    pub settle_until: Millis,
    /// The length of the shortest settle window that was merged into this one.
    pub settle_ms: u32,
    /// Until this moment, no row below `version` is stored.
    pub floor_until: Millis,
    pub version: u64,
}

impl Window {
    pub fn ends_at(&self) -> Millis {
        self.settle_until.max(self.floor_until)
    }

    pub fn settle_until(&self, now: Millis) -> Option<Millis> {
        (now < self.settle_until).then_some(self.settle_until)
    }

    pub fn floor(&self, now: Millis) -> Option<u64> {
        (now < self.floor_until).then_some(self.version)
    }

    /// When what is loaded now must end, if several keys share this window. The loader's own part
    /// of it may end sooner than the whole, but then its row lasts no longer than that part did.
    pub fn shared_settle_until(&self, now: Millis) -> Option<Millis> {
        Some(
            self.settle_until(now)?
                .min(now + Millis::from(self.settle_ms)),
        )
    }

    #[must_use]
    pub fn merge(self, other: Self, now: Millis) -> Self {
        let settling = [self, other].into_iter().filter(|it| now < it.settle_until);
        Self {
            settle_ms: settling.map(|it| it.settle_ms).min().unwrap_or(0),
            settle_until: self.settle_until.max(other.settle_until),
            floor_until: self.floor_until.max(other.floor_until),
            version: self.floor(now).max(other.floor(now)).unwrap_or(0),
        }
    }

    pub fn encode(&self, out: &mut Writer) {
        out.varint(self.settle_until);
        out.varint(self.settle_ms.into());
        out.varint(self.floor_until);
        out.varint(self.version);
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            settle_until: input.varint(time::STORED)?,
            settle_ms: input.varint(0..=u32::MAX.into())? as u32,
            floor_until: input.varint(time::STORED)?,
            version: input.varint(0..=MAX_VERSION)?,
        })
    }
}
