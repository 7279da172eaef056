//! What a type supplies in order to live in a key.
//!
//! An object is stored as a *head* (the format version, then [`Stored::encode`]), a *body* if it
//! has one, and its *tables* in chunks. RDB, `DUMP`, the AOF, digests and `COPY` all use that form.

use super::codec::{Damaged, Reader, Writer, require};
use super::time::{self, Millis};
use super::token::Token;

pub const FORMAT_VERSION: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Guard,
    Entry,
    Lock,
    Sequence,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Guard, Self::Entry, Self::Lock, Self::Sequence];

    /// Losing one of these would break a promise, so eviction is undone.
    pub fn survives_eviction(self) -> bool {
        matches!(self, Self::Lock | Self::Sequence)
    }
}

/// A moment at which acknowledged writes may have been lost.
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

    pub fn decode(input: &mut Reader) -> Result<Self, Damaged> {
        Ok(Self {
            at: input.word(time::STORED)?,
            margin_ms: input.number(0..=time::LONGEST)?,
        })
    }
}

pub trait Stored: Sized + Send + 'static {
    const KIND: Kind;

    fn encode(&self, out: &mut Writer);

    /// Whatever this accepts must survive every command. Tables come back zeroed.
    fn decode(input: &mut Reader) -> Result<Self, Damaged>;

    /// Memory owned beyond the object itself.
    fn heap_bytes(&self) -> usize;

    /// Applying one recovery twice in a row is the same as applying it once.
    fn recover(&mut self, _recovery: &Recovery) {}

    /// Zero if it holds none.
    fn newest_token(&self) -> Token {
        0
    }

    /// When to clean up an object that carries no server TTL.
    fn abandoned_at(&self) -> Option<Millis> {
        None
    }

    fn has_body(&self) -> bool {
        false
    }

    fn tables(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }

    fn write_table(&mut self, _table: usize, _offset: usize, _: &[u8]) -> Result<(), Damaged> {
        Err(Damaged)
    }

    fn write_head(&self, out: &mut Writer) {
        out.byte(FORMAT_VERSION);
        self.encode(out);
    }

    fn head(&self) -> Writer {
        let mut head = Writer::default();
        self.write_head(&mut head);
        head
    }

    fn from_head(head: &[u8]) -> Result<Self, Damaged> {
        let mut input = Reader::new(head);
        require(input.byte()? == FORMAT_VERSION)?;
        let object = Self::decode(&mut input)?;
        input.finish().map(|()| object)
    }
}
