//! What a value depends on, and what a purge of any of that does to it.
//!
//! ```text
//! varint db; u64 token; varint count of tags; each as a u64
//! ```
//!
//! A purge visits no entry. It leaves a token under its tag in `node/purges.rs`, and an entry is
//! compared with that whenever it is read, saved, copied or digested.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use super::Entry;
use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::time::{self, Millis, NEVER};
use crate::model::token::{self, Token};

pub const MAX_TAGS: u64 = 64;

/// The hash of a tag and its database. It is even: `node/purges.rs` has a use for the odd ones.
pub type Tag = u64;

/// The same on every node and in every release, since it is replicated and saved.
pub fn hash_tag(db: i32, name: &[u8]) -> Tag {
    let mut hasher = SipHasher13::new_with_keys(db as u64, 1);
    hasher.write(name);
    hasher.finish() & !1
}

/// Stands for every tag of a database.
pub fn every_tag(db: i32) -> Tag {
    (db as Tag) << 1
}

/// Never wrong about one that `every_tag` made.
pub fn may_be_every_tag(tag: Tag) -> bool {
    tag >> 32 == 0
}

/// As clients see a tag.
pub fn hex(tag: Tag) -> [u8; 16] {
    std::array::from_fn(|index| b"0123456789abcdef"[(tag >> (60 - 4 * index)) as usize & 15])
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tags {
    /// In any other database it counts as purged, since that one's purges name other hashes.
    db: i32,
    /// Issued before the value was read. A purge with this token or a higher one came later.
    pub(super) token: Token,
    hashes: SmallVec<[[u8; 8]; 4]>,
}

impl Tags {
    pub fn new(db: i32, token: Token, hashes: impl IntoIterator<Item = Tag>) -> Self {
        let hashes = hashes.into_iter().map(Tag::to_le_bytes).collect();
        Self { db, token, hashes }
    }
    pub(super) fn encode(&self, out: &mut Writer) {
        out.varint(self.db as u64);
        out.u64(self.token);
        out.varint(self.hashes.len() as u64);
        out.raw(self.hashes.as_flattened());
    }

    pub(super) fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        let TagsRef { db, token, hashes } = TagsRef::decode(input)?;
        Ok(Self {
            db,
            token,
            hashes: hashes.into(),
        })
    }

    #[inline]
    pub fn borrow(&self) -> TagsRef<'_> {
        TagsRef {
            db: self.db,
            token: self.token,
            hashes: &self.hashes,
        }
    }
}

/// [`Tags`], perhaps still in their stored form.
#[derive(Clone, Copy)]
pub struct TagsRef<'a> {
    pub db: i32,
    pub token: Token,
    hashes: &'a [[u8; 8]],
}

impl<'a> TagsRef<'a> {
    #[inline(always)]
    pub fn hashes(self) -> impl ExactSizeIterator<Item = Tag> {
        self.hashes.iter().copied().map(Tag::from_le_bytes)
    }

    /// Its own hashes, and the one for every tag.
    pub fn purged_by(self) -> impl Iterator<Item = Tag> {
        self.hashes().chain([every_tag(self.db)])
    }

    #[inline(always)]
    pub(super) fn decode(input: &mut Reader<'a>) -> Result<Self, Corrupt> {
        let (db, token) = (
            input.varint(0..=i32::MAX as u64)? as i32,
            input.u64(token::STORED)?,
        );
        let len = input.varint(1..=MAX_TAGS)? as usize * size_of::<Tag>();
        Ok(Self {
            db,
            token,
            hashes: input.raw(len)?.as_chunks().0,
        })
    }
}

impl Entry {
    #[inline]
    pub fn tags(&self) -> Option<TagsRef<'_>> {
        self.tags.as_ref().map(Tags::borrow)
    }

    /// Its value has been purged, and may be served as stale until then. No clock is asked, so
    /// that every node comes to the same entry.
    #[cold]
    pub fn purge(&mut self, stale_until: Millis) {
        let Some(content) = self.content else {
            return;
        };
        if let Some(floor) = self.floor.as_mut().filter(|_| content.found) {
            // The floor lasts as long as it would have, whenever a node first sees the purge.
            floor.until = floor.until.max(content.ends_at().min(*time::STORED.end()));
        }
        self.content = content.outdated(stale_until, 0);
        self.drop_unused_tags();
    }

    /// Writes the purges so far into the entry, which may be going where they are unknown.
    pub fn seal(&mut self, stale_until: Millis, last_purge: Token) {
        if stale_until != NEVER {
            self.purge(stale_until);
        }
        for lease in &mut self.leases {
            lease.may_be_purged |= lease.token <= last_purge;
        }
    }

    /// For a state from our primary or our AOF, whose author didn't have to seal its leases.
    pub fn keep_seals_of(&mut self, old: &Self) {
        let sealed = old.leases.iter().filter(|lease| lease.may_be_purged);
        let last_purge = sealed.map(|lease| lease.token).max();
        self.seal(NEVER, last_purge.unwrap_or(0));
    }

    /// Tags go with the content.
    pub(super) fn drop_unused_tags(&mut self) {
        if self.content.is_none() {
            self.tags = None;
        }
    }
}
