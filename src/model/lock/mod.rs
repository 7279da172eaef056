//! A lock: who holds it, in which mode, and until when. Its queue belongs to the node.

mod encoding;
mod holds;

use std::hash::Hash;

use siphasher::sip::SipHasher13;

use super::name::Name;
use super::time::{Millis, NEVER};
use super::token::Token;
use holds::Holds;

pub use holds::Hold;

pub const MAX_HOLDERS: u64 = 100_000;
pub const MAX_OWNER_BYTES: usize = 1_024;

/// One change drops at most this many ended holds one by one, which takes well under a millisecond.
const MAX_ENDED_PER_CHANGE: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
    Permits(u64),
}

impl Mode {
    fn max_holders(self) -> u64 {
        match self {
            Self::Exclusive => 1,
            Self::Shared => MAX_HOLDERS,
            Self::Permits(permits) => permits,
        }
    }
}

/// Names a set of keys, given in order and without repeats.
pub fn group_of(keys: &[&[u8]]) -> u64 {
    if keys.len() == 1 {
        return 0;
    }
    let mut hasher = SipHasher13::new();
    for key in keys {
        // The hash is stored, so it avoids the forms of `Hash` that may vary by platform.
        for part in [&(key.len() as u64).to_le_bytes()[..], key] {
            u8::hash_slice(part, &mut hasher);
        }
    }
    std::hash::Hasher::finish(&hasher) | 1
}

/// What an acquisition would meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AcquireCheck {
    Free,
    /// This is a retry of the acquisition with that token.
    Held(Token),
    /// Others hold it; one of them ends by then.
    Taken {
        until: Millis,
    },
    /// This owner holds it in another mode, or with other keys.
    Mismatch,
}

/// One write. It carries its moment, so a replica drops the same ended holds as its primary.
#[derive(Debug, Clone)]
pub struct LockChange {
    pub at: Millis,
    pub step: Step,
}

#[derive(Debug, Clone)]
pub enum Step {
    /// A grant, a retry or a renewal.
    Hold(Mode, Hold),
    Release(Name),
    Expire,
}

#[derive(Debug, Clone)]
pub struct Lock {
    mode: Mode,
    holds: Holds,
}

impl Default for Lock {
    fn default() -> Self {
        Self {
            mode: Mode::Exclusive,
            holds: Holds::Single(None),
        }
    }
}

impl Lock {
    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn is_empty(&self) -> bool {
        self.holds.len() == 0
    }

    /// The last holder's deadline; zero without one.
    pub fn ends_at(&self) -> Millis {
        self.holds.iter().next_back().map_or(0, |hold| hold.until)
    }

    pub fn hold_of(&self, owner: &[u8], now: Millis) -> Option<&Hold> {
        self.holds.get(owner).filter(|hold| now < hold.until)
    }

    /// Latest deadline first.
    pub fn holders(&self, now: Millis) -> impl Iterator<Item = &Hold> {
        let holds = self.holds.iter().rev();
        holds.take_while(move |hold| now < hold.until)
    }

    /// The tokens of the holders, in any order.
    pub fn tokens(&self, now: Millis) -> impl Iterator<Item = Token> {
        let holds = self.holds.in_any_order();
        holds.filter_map(move |hold| (now < hold.until).then_some(hold.token))
    }

    pub fn check_acquire(&self, owner: &[u8], mode: Mode, group: u64, now: Millis) -> AcquireCheck {
        if let Some(hold) = self.hold_of(owner, now) {
            let is_retry = mode == self.mode && group == hold.group;
            return if is_retry {
                AcquireCheck::Held(hold.token)
            } else {
                AcquireCheck::Mismatch
            };
        }
        let in_the_way = if mode != self.mode {
            self.holds.iter().next_back()
        } else if self.holds.len() as u64 >= mode.max_holders() {
            self.holds.iter().next()
        } else {
            None
        };
        match in_the_way {
            Some(&Hold { until, .. }) if now < until => AcquireCheck::Taken { until },
            _ => AcquireCheck::Free,
        }
    }

    /// Calls `ended` with the token of each hold that this ends. If it ends too many for that,
    /// they are returned together instead, as a lock to be freed in the background.
    pub fn apply(&mut self, change: LockChange, mut ended: impl FnMut(Token)) -> Option<Self> {
        let dropped = std::iter::from_fn(|| self.holds.pop_ended(change.at));
        dropped
            .take(MAX_ENDED_PER_CHANGE)
            .for_each(|hold| ended(hold.token));
        let changes_mode = matches!(change.step, Step::Hold(mode, _) if mode != self.mode);
        let retired = (!self.is_empty() && (changes_mode || self.ends_at() <= change.at))
            .then(|| std::mem::take(self));
        match change.step {
            Step::Hold(mode, hold) => {
                self.holds.remove(&hold.owner);
                if self.holds.len() as u64 >= mode.max_holders() {
                    // Only a replica that was written to gets here. Its primary's grant wins.
                    self.holds.pop_ended(NEVER);
                }
                self.mode = mode;
                self.holds.insert(hold);
            }
            Step::Release(owner) => {
                if let Some(hold) = self.holds.remove(&owner) {
                    ended(hold.token);
                }
            }
            Step::Expire => {}
        }
        retired
    }
}
