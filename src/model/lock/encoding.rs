//! The stored forms of a lock and of a change to one.
//!
//! ```text
//! header   mode; varint count of holds; each hold, soonest deadline first
//! mode     varint: 0 exclusive, 1 shared, 1 + n for n permits
//! hold     string owner; u64 token; u64 until; varint group
//!
//! change   u64 at; then  byte 0, mode, hold     a grant or a renewal
//!                         byte 1, string owner   a release
//!                         byte 2                 an expiry
//! ```

use super::{Hold, Holds, Lock, LockChange, MAX_HOLDERS, MAX_OWNER_BYTES, Mode, Step};
use crate::model::codec::{Corrupt, Reader, Writer, require};
use crate::model::name::Name;
use crate::model::stored::{Format, Kind, Object, Stored};
use crate::model::time::{self, Millis};
use crate::model::token::{self, Token};
use crate::model::value::Value;

impl Mode {
    fn encode(self, out: &mut Writer) {
        out.varint(match self {
            Self::Exclusive => 0,
            Self::Shared => 1,
            Self::Permits(permits) => 1 + permits,
        });
    }

    fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(match input.varint(0..=1 + MAX_HOLDERS)? {
            0 => Self::Exclusive,
            1 => Self::Shared,
            code => Self::Permits(code - 1),
        })
    }
}

impl Hold {
    fn encode(&self, out: &mut Writer) {
        out.string(&self.owner);
        out.u64(self.token);
        out.u64(self.until);
        out.varint(self.group);
    }

    fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            owner: Name::from_slice(input.string(MAX_OWNER_BYTES)?),
            token: input.u64(token::STORED)?,
            until: input.u64(time::STORED)?,
            group: input.varint(0..=u64::MAX)?,
        })
    }
}

impl LockChange {
    pub fn encode(&self, out: &mut Writer) {
        out.u64(self.at);
        match &self.step {
            Step::Hold(mode, hold) => {
                out.byte(0);
                mode.encode(out);
                hold.encode(out);
            }
            Step::Release(owner) => {
                out.byte(1);
                out.string(owner);
            }
            Step::Expire => out.byte(2),
        }
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        let at = input.u64(time::STORED)?;
        let step = match input.byte()? {
            0 => Step::Hold(Mode::decode(input)?, Hold::decode(input)?),
            1 => Step::Release(Name::from_slice(input.string(MAX_OWNER_BYTES)?)),
            2 => Step::Expire,
            _ => return Err(Corrupt),
        };
        Ok(Self { at, step })
    }
}

impl Stored for Lock {
    const KIND: Kind = Kind::Lock;

    fn encode(&self, out: &mut Writer) {
        self.mode.encode(out);
        out.varint(self.holds.len() as u64);
        self.holds.iter().for_each(|hold| hold.encode(out));
    }

    fn decode(input: &mut Reader, _: Format) -> Result<Self, Corrupt> {
        let mode = Mode::decode(input)?;
        let count = input.varint(0..=mode.max_holders())?;
        let mut holds = Holds::Single(None);
        for _ in 0..count {
            holds.insert(Hold::decode(input)?);
        }
        require(holds.len() as u64 == count)?;
        Ok(Self { mode, holds })
    }

    fn heap_bytes(&self) -> usize {
        self.holds.heap_bytes()
    }

    fn newest_token(&self) -> Token {
        let tokens = self.holds.in_any_order().map(|hold| hold.token);
        tokens.max().unwrap_or(0)
    }
}

impl Object for Lock {
    fn survives_eviction(&self) -> bool {
        true
    }

    fn due_at(&self, _: Millis) -> Option<Millis> {
        Some(self.ends_at())
    }

    fn into_value(self) -> Value {
        Value::Lock(self)
    }
}
