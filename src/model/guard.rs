//! A guard: a filter, whether it may block, and the generation being rebuilt beside it.
//!
//! ```text
//! header   byte state; filter; optional { word token; filter }   the second is the rebuild
//! tables   those of the filter, then those of the rebuild
//!
//! change   byte 0, byte state            Become
//!          byte 1, byte state            SwapIn
//!          byte 2, word token, filter    StartRebuild
//!          byte 3                        VoidRebuild
//! ```
//!
//! [`filter`](super::filter) has the layout of a filter.

use super::codec::{Corrupt, Reader, Writer};
use super::filter::Filter;
use super::recovery::Recovery;
use super::stored::{Format, Kind, Object, Stored};
use super::token::{self, Token};
use super::value::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GuardResult {
    Pass,
    Blocked,
    Unguarded,
}

/// The order is the stored code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Armed,
    /// Armed for a set that doesn't change, so lost or lagging writes can't matter.
    Kept,
    NeverArmed,
    Disarmed,
    RefusedAnAdd,
    Recovered,
}

impl State {
    const ALL: [Self; 6] = [
        Self::Armed,
        Self::Kept,
        Self::NeverArmed,
        Self::Disarmed,
        Self::RefusedAnAdd,
        Self::Recovered,
    ];

    pub fn is_armed(self) -> bool {
        matches!(self, Self::Armed | Self::Kept)
    }

    pub fn blocks(self, on_primary: bool) -> bool {
        self == Self::Kept || (self == Self::Armed && on_primary)
    }
}

pub struct Rebuild {
    pub token: Token,
    pub filter: Filter,
}

impl Rebuild {
    fn encode(&self, out: &mut Writer) {
        out.word(self.token);
        self.filter.encode(out);
    }

    fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            token: input.word(token::STORED)?,
            filter: Filter::decode(input)?,
        })
    }
}

/// Everything that happens to a guard but the adding and deleting of items.
pub enum GuardChange {
    Become(State),
    /// The rebuild becomes the generation that answers.
    SwapIn(State),
    StartRebuild(Box<Rebuild>),
    VoidRebuild,
}

impl GuardChange {
    pub fn encode(&self, out: &mut Writer) {
        match self {
            Self::Become(state) => out.raw(&[0, *state as u8]),
            Self::SwapIn(state) => out.raw(&[1, *state as u8]),
            Self::StartRebuild(rebuild) => {
                out.byte(2);
                rebuild.encode(out);
            }
            Self::VoidRebuild => out.byte(3),
        }
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(match input.byte()? {
            0 => Self::Become(input.one_of(&State::ALL)?),
            1 => Self::SwapIn(input.one_of(&State::ALL)?),
            2 => Self::StartRebuild(Box::new(Rebuild::decode(input)?)),
            3 => Self::VoidRebuild,
            _ => return Err(Corrupt),
        })
    }
}

pub struct Guard {
    pub filter: Filter,
    pub rebuild: Option<Box<Rebuild>>,
    state: State,
}

impl Guard {
    pub fn new(filter: Filter) -> Self {
        Self {
            filter,
            rebuild: None,
            state: State::NeverArmed,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn check(&self, item: &[u8], on_primary: bool) -> GuardResult {
        if !self.state.blocks(on_primary) {
            GuardResult::Unguarded
        } else if self.filter.contains(item) {
            GuardResult::Pass
        } else {
            GuardResult::Blocked
        }
    }

    pub fn rebuilding(&mut self, token: Token) -> Option<&mut Filter> {
        let rebuild = self.rebuild.as_mut()?;
        (rebuild.token == token).then_some(&mut rebuild.filter)
    }

    /// It has lost items, or has grown layers that every lookup pays for.
    pub fn is_rebuild_due(&self) -> bool {
        matches!(self.state, State::RefusedAnAdd | State::Recovered) || self.filter.layers() > 1
    }

    /// Returns the generation that this retires, which may be too large to free in line.
    pub fn apply(&mut self, change: GuardChange) -> Option<Filter> {
        let retired = match change {
            GuardChange::Become(state) => {
                self.state = state;
                // The refused item never reached the rebuild either.
                self.rebuild.take_if(|_| state == State::RefusedAnAdd)
            }
            GuardChange::SwapIn(state) => self.rebuild.take().map(|mut rebuild| {
                std::mem::swap(&mut self.filter, &mut rebuild.filter);
                self.state = state;
                rebuild
            }),
            GuardChange::StartRebuild(rebuild) => self.rebuild.replace(rebuild),
            GuardChange::VoidRebuild => self.rebuild.take(),
        };
        retired.map(|rebuild| rebuild.filter)
    }

    fn generations(&self) -> impl Iterator<Item = &Filter> {
        let next = self.rebuild.iter().map(|rebuild| &rebuild.filter);
        std::iter::once(&self.filter).chain(next)
    }
}

impl Stored for Guard {
    const KIND: Kind = Kind::Guard;

    fn encode(&self, out: &mut Writer) {
        out.byte(self.state as u8);
        self.filter.encode(out);
        out.optional(self.rebuild.as_deref(), Rebuild::encode);
    }

    fn decode(input: &mut Reader, _: Format) -> Result<Self, Corrupt> {
        Ok(Self {
            state: input.one_of(&State::ALL)?,
            filter: Filter::decode(input)?,
            rebuild: input.optional(Rebuild::decode)?.map(Box::new),
        })
    }

    fn heap_bytes(&self) -> usize {
        self.generations().map(Filter::bytes).sum::<u64>() as usize
    }

    fn recover(&mut self, _: &Recovery) {
        self.rebuild = None;
        if self.state == State::Armed {
            self.state = State::Recovered;
        }
    }

    fn newest_token(&self) -> Token {
        self.rebuild.as_ref().map_or(0, |rebuild| rebuild.token)
    }

    fn tables(&self) -> impl Iterator<Item = &[u8]> {
        self.generations().flat_map(Filter::tables)
    }

    fn write_table(&mut self, table: usize, offset: usize, bytes: &[u8]) -> Result<(), Corrupt> {
        let Some(in_rebuild) = table.checked_sub(self.filter.table_count()) else {
            return self.filter.write_table(table, offset, bytes);
        };
        let rebuild = self.rebuild.as_mut().ok_or(Corrupt)?;
        rebuild.filter.write_table(in_rebuild, offset, bytes)
    }
}

impl Object for Guard {
    fn survives_eviction(&self) -> bool {
        false
    }

    fn into_value(self) -> Value {
        Value::Guard(Box::new(self))
    }
}
