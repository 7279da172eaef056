//! A change to an entry with many leases or write marks, without the ones that it leaves alone.
//!
//! ```text
//! varint count of removed tokens; each as a u64; then an entry's header
//! ```
//!
//! That entry is the new state, except that it lists only the leases and marks that are new or changed.

use super::{Entry, MAX_LEASES, MAX_MARKS};
use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::stored::Stored;
use crate::model::token::{self, Token};

/// Up to this many leases and marks, the whole entry is about as short as a delta.
const FEW: usize = 4;

pub struct EntryDelta {
    removed: Vec<Token>,
    changed: Entry,
}

impl Entry {
    /// Whether a change to it is better replicated as an [`EntryDelta`].
    pub fn has_long_lists(&self) -> bool {
        self.leases.len() + self.marks.len() > FEW
    }
}

impl EntryDelta {
    pub fn between(old: &Entry, new: &Entry) -> Self {
        let (mut removed, mut changed) = (Vec::new(), new.clone());
        let kept = common(&old.leases, &new.leases, |lease| removed.push(lease.token));
        changed.leases.drain(..kept);
        let kept = common(&old.marks, &new.marks, |mark| removed.push(mark.token));
        changed.marks.drain(..kept);
        // A replica looks them up by binary search.
        removed.sort_unstable();
        Self { removed, changed }
    }

    /// The new entry. It is a valid one even if `old` is not what the primary had.
    pub fn apply(self, mut old: Entry) -> Entry {
        let mut new = self.changed;
        new.keep_seals_of(&old);
        let stays = |token| self.removed.binary_search(&token).is_err();
        old.leases.retain(|lease| stays(lease.token));
        old.marks.retain(|mark| stays(mark.token));
        if new.marks.is_empty() && old.leases.len() + new.leases.len() <= MAX_LEASES {
            new.leases.insert_from_slice(0, &old.leases);
        }
        let takes_marks = new.content.is_none() && new.leases.is_empty();
        if takes_marks && old.marks.len() + new.marks.len() <= MAX_MARKS {
            new.marks.splice(..0, old.marks);
        }
        new
    }

    pub fn encode(&self, out: &mut Writer) {
        out.varint(self.removed.len() as u64);
        self.removed.iter().for_each(|&token| out.u64(token));
        self.changed.write_header(out);
    }

    pub fn decode(mut input: Reader) -> Result<Self, Corrupt> {
        let count = input.varint(0..=(MAX_LEASES + MAX_MARKS) as u64)?;
        let removed = (0..count)
            .map(|_| input.u64(token::STORED))
            .collect::<Result<_, _>>()?;
        let changed = Entry::from_header(input.rest())?;
        Ok(Self { removed, changed })
    }
}

/// How many of the first items of `new` come from `old`, in order. Reports the others of `old`.
fn common<T: PartialEq>(old: &[T], new: &[T], mut removed: impl FnMut(&T)) -> usize {
    old.iter().fold(0, |kept, item| {
        let is_kept = new.get(kept) == Some(item);
        if !is_kept {
            removed(item);
        }
        kept + usize::from(is_kept)
    })
}
