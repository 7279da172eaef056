//! What a type supplies in order to live in a key.
//!
//! A value is stored as these strings, in this order. RDB, `DUMP`, the AOF, digests and `COPY`
//! all derive from them, and [`codec`](super::codec) defines the encodings.
//!
//! | part | holds |
//! |---|---|
//! | header | the [`Format`] as one byte, then what [`Stored::encode`] writes |
//! | value | a cache entry's bytes, if it has a value |
//! | saved at | a `u64`: the time, for a guard or a sequence in an RDB or a `DUMP`; since format 2 |
//! | tables | a guard's filter bits, each table in chunks of 1 MiB |
//!
//! Released formats must load for ever. To change a layout, add a [`Format`], write only the new
//! one, match on `format` in that type's `decode`, and record new fixtures in `tests/formats`.
//! All types share one `Format`, and so do the replicated changes (`LockChange`, `GuardChange`
//! and the like) that `command/replication.rs` decodes: an old AOF holds those too.

use super::codec::{Corrupt, Reader, Writer};
use super::recovery::Recovery;
use super::time::Millis;
use super::token::Token;
use super::value::Value;

/// The version of the byte layouts. The discriminants are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    V1 = 1,
    V2 = 2,
}

impl Format {
    /// The one that we write.
    pub const CURRENT: Self = Self::V2;

    pub fn from_number(number: u8) -> Result<Self, Corrupt> {
        match number {
            1 => Ok(Self::V1),
            2 => Ok(Self::V2),
            _ => Err(Corrupt),
        }
    }
}

/// The order is the stored code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Guard,
    Entry,
    Lock,
    Sequence,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Guard, Self::Entry, Self::Lock, Self::Sequence];

    /// Whether an old copy would give wrong answers, so that a saved one says when it was made.
    pub fn stores_save_time(self) -> bool {
        match self {
            Self::Guard | Self::Sequence => true,
            Self::Entry | Self::Lock => false,
        }
    }
}

/// A type that a key can hold.
pub trait Stored: Sized + Send + 'static {
    const KIND: Kind;

    /// Writes the header after its first byte, in the current format.
    fn encode(&self, out: &mut Writer);

    /// Whatever this accepts must survive every command. Tables come back zeroed.
    fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt>;

    /// Memory owned beyond the object itself.
    fn heap_bytes(&self) -> usize;

    /// Applying one recovery twice in a row is the same as applying it once.
    fn recover(&mut self, _recovery: &Recovery) {}

    /// The highest token in it, or zero.
    fn newest_token(&self) -> Token {
        0
    }

    /// For a cache entry with tags: purges from this token on matter to it, until that moment.
    fn tagged_lifetime(&self) -> Option<(Token, Millis)> {
        None
    }

    /// What a digest covers, if that is less than all of it.
    fn digested(&self) -> Option<Self> {
        None
    }

    /// Whether a value string follows the header.
    fn has_value(&self) -> bool {
        false
    }

    /// The bulk data that follows, which is too large for one string.
    fn tables(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }

    /// Copies one chunk into a table while loading.
    fn write_table(&mut self, _table: usize, _offset: usize, _: &[u8]) -> Result<(), Corrupt> {
        Err(Corrupt)
    }

    fn write_header(&self, out: &mut Writer) {
        out.byte(Format::CURRENT as u8);
        self.encode(out);
    }

    fn header(&self) -> Writer {
        let mut header = Writer::default();
        self.write_header(&mut header);
        header
    }

    fn from_header(header: &[u8]) -> Result<Self, Corrupt> {
        let mut input = Reader::new(header);
        let format = Format::from_number(input.byte()?)?;
        let object = Self::decode(&mut input, format)?;
        input.finish().map(|()| object)
    }
}

/// A stored type that commands change in place: a guard, a lock or a sequence.
///
/// A cache entry is not one. It is packed into one allocation with its value, so the accessors
/// that take an `Object` would misread its memory.
pub trait Object: Stored {
    /// Whether it is put back after an eviction, because losing it would break a guarantee.
    fn survives_eviction(&self) -> bool;

    /// When the timer must next look at it. It has no server TTL, which would invite eviction.
    fn due_at(&self, _now: Millis) -> Option<Millis> {
        None
    }

    fn into_value(self) -> Value;
}
