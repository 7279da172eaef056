//! A guard: a filter, whether it may block, and the generation being rebuilt beside it.

use super::codec::{Damaged, Reader, Writer};
use super::filter::Filter;
use super::stored::{Kind, Recovery, Stored};
use super::token::{self, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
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

    fn decode(input: &mut Reader) -> Result<Self, Damaged> {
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

    pub fn decode(input: &mut Reader) -> Result<Self, Damaged> {
        Ok(match input.byte()? {
            0 => Self::Become(input.one_of(&State::ALL)?),
            1 => Self::SwapIn(input.one_of(&State::ALL)?),
            2 => Self::StartRebuild(Box::new(Rebuild::decode(input)?)),
            3 => Self::VoidRebuild,
            _ => return Err(Damaged),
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

    pub fn check(&self, item: &[u8], on_primary: bool) -> Verdict {
        if !self.state.blocks(on_primary) {
            Verdict::Unguarded
        } else if self.filter.contains(item) {
            Verdict::Pass
        } else {
            Verdict::Blocked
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

    fn decode(input: &mut Reader) -> Result<Self, Damaged> {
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

    fn write_table(&mut self, table: usize, offset: usize, bytes: &[u8]) -> Result<(), Damaged> {
        let Some(in_rebuild) = table.checked_sub(self.filter.tables().count()) else {
            return self.filter.write_table(table, offset, bytes);
        };
        let rebuild = self.rebuild.as_mut().ok_or(Damaged)?;
        rebuild.filter.write_table(in_rebuild, offset, bytes)
    }
}
