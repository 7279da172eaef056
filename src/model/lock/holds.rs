//! The holders of one lock, found by owner or by deadline.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::name::Name;
use crate::model::time::Millis;
use crate::model::token::Token;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    pub owner: Name,
    pub token: Token,
    pub until: Millis,
    /// Names the set of keys that were taken together; zero for a key taken alone.
    pub group: u64,
}

impl Hold {
    fn heap_bytes(&self) -> usize {
        if self.owner.spilled() {
            self.owner.len()
        } else {
            0
        }
    }
}

/// Nearly every lock has one holder, which shouldn't pay for the indexes that thousands need.
#[derive(Debug, Clone)]
pub enum Holds {
    Single(Option<Hold>),
    Indexed(Box<Indexed>),
}

#[derive(Debug, Clone, Default)]
pub struct Indexed {
    by_owner: BTreeMap<Name, Hold>,
    by_deadline: BTreeSet<(Millis, Name)>,
    /// The total of [`Hold::heap_bytes`].
    owner_bytes: usize,
}

impl Indexed {
    fn insert(&mut self, hold: Hold) {
        self.owner_bytes += hold.heap_bytes();
        self.by_deadline.insert((hold.until, hold.owner.clone()));
        self.by_owner.insert(hold.owner.clone(), hold);
    }

    fn remove(&mut self, owner: &[u8]) -> Option<Hold> {
        let (owner, hold) = self.by_owner.remove_entry(owner)?;
        self.by_deadline.remove(&(hold.until, owner));
        self.owner_bytes -= hold.heap_bytes();
        Some(hold)
    }
}

impl Holds {
    pub fn len(&self) -> usize {
        match self {
            Self::Single(hold) => hold.iter().len(),
            Self::Indexed(indexed) => indexed.by_owner.len(),
        }
    }

    pub fn get(&self, owner: &[u8]) -> Option<&Hold> {
        match self {
            Self::Single(hold) => hold.as_ref().filter(|hold| *hold.owner == *owner),
            Self::Indexed(indexed) => indexed.by_owner.get(owner),
        }
    }

    fn parts(&self) -> (Option<&Hold>, Option<&Indexed>) {
        match self {
            Self::Single(hold) => (hold.as_ref(), None),
            Self::Indexed(indexed) => (None, Some(indexed)),
        }
    }

    /// Unlike `iter`, it needs no lookup for each hold.
    pub fn in_any_order(&self) -> impl Iterator<Item = &Hold> {
        let (lone, indexed) = self.parts();
        let indexed = indexed
            .into_iter()
            .flat_map(|indexed| indexed.by_owner.values());
        lone.into_iter().chain(indexed)
    }

    /// Soonest deadline first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Hold> {
        let (lone, indexed) = self.parts();
        let indexed = indexed.into_iter().flat_map(|indexed| {
            let owners = indexed.by_deadline.iter();
            owners.map(|(_, owner)| &indexed.by_owner[owner])
        });
        lone.into_iter().chain(indexed)
    }

    /// Replaces any hold of the same owner.
    pub fn insert(&mut self, hold: Hold) {
        self.remove(&hold.owner);
        match self {
            Self::Single(vacant @ None) => *vacant = Some(hold),
            Self::Single(first) => {
                let mut indexed = Box::<Indexed>::default();
                first
                    .take()
                    .into_iter()
                    .chain([hold])
                    .for_each(|hold| indexed.insert(hold));
                *self = Self::Indexed(indexed);
            }
            Self::Indexed(indexed) => indexed.insert(hold),
        }
    }

    pub fn remove(&mut self, owner: &[u8]) -> Option<Hold> {
        match self {
            Self::Single(hold) => hold.take_if(|hold| *hold.owner == *owner),
            Self::Indexed(indexed) => indexed.remove(owner),
        }
    }

    pub fn pop_ended(&mut self, now: Millis) -> Option<Hold> {
        match self {
            Self::Single(hold) => hold.take_if(|hold| hold.until <= now),
            Self::Indexed(indexed) => {
                let (_, owner) = indexed
                    .by_deadline
                    .first()
                    .filter(|(until, _)| *until <= now)?;
                indexed.remove(&owner.clone())
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Single(hold) => hold.as_ref().map_or(0, Hold::heap_bytes),
            Self::Indexed(indexed) => {
                // A B-tree's nodes are about two thirds full.
                let slots = (size_of::<(Name, Hold)>() + size_of::<(Millis, Name)>()) * 3 / 2;
                slots * indexed.by_owner.len() + 3 * indexed.owner_bytes
            }
        }
    }
}
