//! A recovery: a moment at which acknowledged writes may have been lost.
//!
//! ```text
//! word    at
//! number  margin_ms
//! ```

use super::codec::{Corrupt, Reader, Writer};
use super::stored::Format;
use super::time::{self, Millis};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Recovery {
    pub at: Millis,
    /// Allows for clock skew, and for an old primary that is still answering.
    pub margin_ms: Millis,
}

impl Recovery {
    pub fn encode(&self, out: &mut Writer) {
        out.word(self.at);
        out.number(self.margin_ms);
    }

    pub fn decode(input: &mut Reader, _: Format) -> Result<Self, Corrupt> {
        Ok(Self {
            at: input.word(time::STORED)?,
            margin_ms: input.number(0..=time::MAX_DURATION_MS)?,
        })
    }
}
