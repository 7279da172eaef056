//! An entry's stored form, which is also its form in memory. The first byte says which parts
//! follow, so a fresh value and nothing else takes about 14 bytes.
//!
//! ```text
//! byte parts, then each part whose bit is set:
//!    1 content  byte kind; u64 fresh_until; varint stale_ms; varint refresh_ms;
//!               optional { varint idle_ms; u64 idle_until }
//!    2 leases   varint count of them; each: u64 token, until, granted_at, not_after
//!    4 marks    varint count of them; each: u64 token, until
//!    8 floor    varint version; varint until
//!   16 backoff  u64 until
//!   32 settle   u64 until
//!   64 tags     as in `tags.rs`; since format 2
//! ```
//!
//! The kind is 0 for "no such row", 1 for a value and, since format 2, 2 for a value that a
//! recovery has made suspect. Since format 2 the top bit of a lease's token says that it may have
//! been purged. A value follows as a string of its own.

use super::TagsRef;
use super::{Content, Entry, Floor, Lease, MAX_LEASES, MAX_MARKS, MAX_VERSION, Mark, Tags};
use crate::model::codec::{Corrupt, Reader, Writer, require};
use crate::model::recovery::{Cause, Recovery};
use crate::model::stored::{Format, Kind, Stored};
use crate::model::time::{self, Millis, NEVER};
use crate::model::token::{self, Token};

const CONTENT: u8 = 1;
const LEASES: u8 = 1 << 1;
const MARKS: u8 = 1 << 2;
const FLOOR: u8 = 1 << 3;
const BACKOFF: u8 = 1 << 4;
const SETTLE: u8 = 1 << 5;
const TAGS: u8 = 1 << 6;

const MAY_BE_PURGED: u64 = 1 << 63;

/// An entry with no load or write under way, as nearly all are when they are read. It is several
/// times cheaper to decode than an [`Entry`].
pub struct Settled<'a> {
    pub content: Content,
    pub tags: Option<TagsRef<'a>>,
}

impl<'a> Settled<'a> {
    /// `None` for any other entry.
    #[inline(always)]
    pub fn decode(input: &mut Reader<'a>) -> Option<Self> {
        let parts = input
            .byte()
            .ok()
            .filter(|parts| parts & !(FLOOR | TAGS) == CONTENT)?;
        let content = Content::decode(input, Format::CURRENT).ok()?;
        if parts & FLOOR != 0 {
            Floor::decode(input).ok()?;
        }
        let tags = (parts & TAGS != 0)
            .then(|| TagsRef::decode(input))
            .transpose()
            .ok()?;
        Some(Self { content, tags })
    }
}

impl Floor {
    fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            version: input.varint(0..=MAX_VERSION)?,
            until: input.varint(time::STORED)?,
        })
    }
}

impl Entry {
    fn parts(&self) -> u8 {
        let part = |bit, present| if present { bit } else { 0 };
        part(CONTENT, self.content.is_some())
            | part(LEASES, !self.leases.is_empty())
            | part(MARKS, !self.marks.is_empty())
            | part(FLOOR, self.floor.is_some())
            | part(BACKOFF, self.backoff_until > 0)
            | part(SETTLE, self.settle_until > 0)
            | part(TAGS, self.tags.is_some())
    }

    fn decode_rare_parts(&mut self, parts: u8, input: &mut Reader) -> Result<(), Corrupt> {
        let has = |part| parts & part != 0;
        if has(LEASES) {
            for _ in 0..input.varint(1..=MAX_LEASES as u64)? {
                let token = input.u64(0..=u64::MAX)?;
                self.leases.push(Lease {
                    token: token & !MAY_BE_PURGED,
                    may_be_purged: token & MAY_BE_PURGED != 0,
                    until: input.u64(time::STORED)?,
                    granted_at: input.u64(time::STORED)?,
                    not_after: input.u64(0..=NEVER)?,
                });
            }
        }
        if has(MARKS) {
            for _ in 0..input.varint(1..=MAX_MARKS as u64)? {
                self.marks.push(Mark {
                    token: input.u64(token::STORED)?,
                    until: input.u64(time::STORED)?,
                });
            }
        }
        if has(FLOOR) {
            self.floor = Some(Floor::decode(input)?);
        }
        if has(BACKOFF) {
            self.backoff_until = input.u64(time::STORED)?;
        }
        if has(SETTLE) {
            self.settle_until = input.u64(time::STORED)?;
        }
        if has(TAGS) {
            require(has(CONTENT))?;
            self.tags = Some(Tags::decode(input)?);
        }
        let is_sound = |lease: &Lease| {
            token::STORED.contains(&lease.token)
                && (lease.not_after == NEVER || time::STORED.contains(&lease.not_after))
        };
        require(self.leases.iter().all(is_sound))?;
        require(parts == self.parts() && !(has(MARKS) && has(CONTENT | LEASES)))
    }
}

impl Stored for Entry {
    const KIND: Kind = Kind::Entry;

    fn encode(&self, out: &mut Writer) {
        out.byte(self.parts());
        if let Some(content) = &self.content {
            content.encode(out);
        }
        if !self.leases.is_empty() {
            out.varint(self.leases.len() as u64);
            for lease in &self.leases {
                out.u64(lease.token | (u64::from(lease.may_be_purged) * MAY_BE_PURGED));
                out.u64(lease.until);
                out.u64(lease.granted_at);
                out.u64(lease.not_after);
            }
        }
        if !self.marks.is_empty() {
            out.varint(self.marks.len() as u64);
            for mark in &self.marks {
                out.u64(mark.token);
                out.u64(mark.until);
            }
        }
        if let Some(floor) = self.floor {
            out.varint(floor.version);
            out.varint(floor.until);
        }
        for deadline in [self.backoff_until, self.settle_until] {
            if deadline > 0 {
                out.u64(deadline);
            }
        }
        if let Some(tags) = &self.tags {
            tags.encode(out);
        }
    }

    #[inline(always)]
    fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt> {
        let parts = input.byte()?;
        let mut entry = Self::default();
        if parts & CONTENT != 0 {
            entry.content = Some(Content::decode(input, format)?);
        }
        if parts != CONTENT {
            entry.decode_rare_parts(parts, input)?;
        }
        Ok(entry)
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.leases) + size_of_val(&*self.marks)
    }

    /// An invalidation of its value and its leases may be among the lost writes.
    #[cold]
    fn recover(&mut self, recovery: &Recovery) {
        self.leases.clear();
        if recovery.cause != Cause::Unknown {
            self.content = self.content.map(|content| content.suspect_from(0));
        }
    }

    fn newest_token(&self) -> Token {
        let leases = self.leases.iter().map(|lease| lease.token);
        let marks = self.marks.iter().map(|mark| mark.token);
        let tags = self.tags.iter().map(|tags| tags.token);
        leases.chain(marks).chain(tags).max().unwrap_or(0)
    }

    fn tagged_lifetime(&self) -> Option<(Token, Millis)> {
        Some((self.tags.as_ref()?.token, self.content?.ends_at()))
    }

    /// Not a stale value with tags: a node that knows more purges drops that sooner.
    fn digested(&self) -> Option<Self> {
        let is_stale = self.tags.is_some() && self.content?.fresh_until() == 0;
        let mut entry = is_stale.then(|| self.clone())?;
        entry.purge(0);
        Some(entry)
    }

    fn has_value(&self) -> bool {
        self.content.is_some_and(|content| content.found)
    }
}
