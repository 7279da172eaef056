//! The holders of one lock, found by owner or by deadline.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::place::Name;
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

/// Nearly every lock has one holder, which shouldn't pay for the indexes that thousands need.
#[derive(Debug, Clone)]
pub enum Holds {
    Lone(Option<Hold>),
    Crowd(Box<Crowd>),
}

#[derive(Debug, Clone, Default)]
pub struct Crowd {
    by_owner: BTreeMap<Name, Hold>,
    by_deadline: BTreeSet<(Millis, Name)>,
}

impl Crowd {
    fn insert(&mut self, hold: Hold) {
        self.by_deadline.insert((hold.until, hold.owner.clone()));
        self.by_owner.insert(hold.owner.clone(), hold);
    }

    fn remove(&mut self, owner: &[u8]) -> Option<Hold> {
        let (owner, hold) = self.by_owner.remove_entry(owner)?;
        self.by_deadline.remove(&(hold.until, owner));
        Some(hold)
    }
}

impl Holds {
    pub fn len(&self) -> usize {
        match self {
            Self::Lone(hold) => hold.iter().len(),
            Self::Crowd(crowd) => crowd.by_owner.len(),
        }
    }

    pub fn get(&self, owner: &[u8]) -> Option<&Hold> {
        match self {
            Self::Lone(hold) => hold.as_ref().filter(|hold| *hold.owner == *owner),
            Self::Crowd(crowd) => crowd.by_owner.get(owner),
        }
    }

    fn parts(&self) -> (Option<&Hold>, Option<&Crowd>) {
        match self {
            Self::Lone(hold) => (hold.as_ref(), None),
            Self::Crowd(crowd) => (None, Some(crowd)),
        }
    }

    /// Unlike `iter`, it needs no lookup for each hold.
    pub fn in_any_order(&self) -> impl Iterator<Item = &Hold> {
        let (lone, crowd) = self.parts();
        let crowd = crowd.into_iter().flat_map(|crowd| crowd.by_owner.values());
        lone.into_iter().chain(crowd)
    }

    /// Soonest deadline first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Hold> {
        let (lone, crowd) = self.parts();
        let crowd = crowd.into_iter().flat_map(|crowd| {
            let owners = crowd.by_deadline.iter();
            owners.map(|(_, owner)| &crowd.by_owner[owner])
        });
        lone.into_iter().chain(crowd)
    }

    /// Replaces any hold of the same owner.
    pub fn insert(&mut self, hold: Hold) {
        self.remove(&hold.owner);
        match self {
            Self::Lone(vacant @ None) => *vacant = Some(hold),
            Self::Lone(first) => {
                let mut crowd = Box::<Crowd>::default();
                first
                    .take()
                    .into_iter()
                    .chain([hold])
                    .for_each(|hold| crowd.insert(hold));
                *self = Self::Crowd(crowd);
            }
            Self::Crowd(crowd) => crowd.insert(hold),
        }
    }

    pub fn remove(&mut self, owner: &[u8]) -> Option<Hold> {
        match self {
            Self::Lone(hold) => hold.take_if(|hold| *hold.owner == *owner),
            Self::Crowd(crowd) => crowd.remove(owner),
        }
    }

    pub fn pop_ended(&mut self, now: Millis) -> Option<Hold> {
        match self {
            Self::Lone(hold) => hold.take_if(|hold| hold.until <= now),
            Self::Crowd(crowd) => {
                let (_, owner) = crowd
                    .by_deadline
                    .first()
                    .filter(|(until, _)| *until <= now)?;
                crowd.remove(&owner.clone())
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let spilled = |hold: &Hold| {
            if hold.owner.spilled() {
                hold.owner.len()
            } else {
                0
            }
        };
        match self {
            Self::Lone(hold) => hold.as_ref().map_or(0, spilled),
            Self::Crowd(crowd) => {
                // A B-tree's nodes are about two thirds full.
                let slots = (size_of::<(Name, Hold)>() + size_of::<(Millis, Name)>()) * 3 / 2;
                let holds = crowd.by_owner.values();
                holds.map(|hold| slots + 3 * spilled(hold)).sum()
            }
        }
    }
}
