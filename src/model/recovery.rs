//! A recovery: a moment at which acknowledged writes may have been lost.
//!
//! ```text
//! u64     at
//! varint  margin_ms
//! byte    cause        since format 2
//! ```

use super::codec::{Corrupt, Reader, Writer};
use super::stored::Format;
use super::time::{self, Millis};

/// The order is the stored code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Recorded in format 1, whose recoveries left cached values fresh.
    Unknown,
    /// This node lost the writes, and no other is taking any.
    Loss,
    /// The replaced primary may go on taking writes until the margin ends.
    Promotion,
    /// One value has come back from an old `DUMP`.
    OldDump,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Recovery {
    pub at: Millis,
    /// Allows for clock skew, and for an old primary that is still answering.
    pub margin_ms: Millis,
    pub cause: Cause,
}

impl Recovery {
    pub fn margin_ends_at(&self) -> Millis {
        self.at + self.margin_ms
    }

    pub fn encode(&self, out: &mut Writer) {
        out.u64(self.at);
        out.varint(self.margin_ms);
        out.byte(self.cause as u8);
    }

    pub fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt> {
        Ok(Self {
            at: input.u64(time::STORED)?,
            margin_ms: input.varint(0..=time::MAX_DURATION_MS)?,
            cause: match format {
                Format::V1 => Cause::Unknown,
                Format::V2 => input.one_of(&[
                    Cause::Unknown,
                    Cause::Loss,
                    Cause::Promotion,
                    Cause::OldDump,
                ])?,
            },
        })
    }
}
