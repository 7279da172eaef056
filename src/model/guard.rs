//! A guard: a filter, whether it may block, and the generation being rebuilt beside it.
//!
//! ```text
//! header    byte state; filter; optional rebuild; optional string follower (since format 2)
//! rebuild   u64 token; filter; flag keep_only (since format 2)
//! tables    those of the filter, then those of the rebuild
//!
//! change    byte 0, byte state                 Become
//!           byte 1, byte state                 SwapIn
//!           byte 2, rebuild                    StartRebuild
//!           byte 3                             VoidRebuild
//!           byte 4, optional string follower   Follow
//! ```
//!
//! [`filter`](super::filter) has the layout of a filter.

use super::codec::{Corrupt, Reader, Writer};
use super::filter::Filter;
use super::recovery::{Cause, Recovery};
use super::stored::{Format, Kind, Object, Stored};
use super::time::Millis;
use super::token::{self, Token};
use super::value::Value;

pub const MAX_FOLLOWER_BYTES: usize = 128;

/// How often the timer looks whether a guard has been given a TTL.
const TTL_CHECK_MS: Millis = 1_000;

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
    /// By a person, with `GUARD.DISARM`.
    Disarmed,
    RefusedAnAdd,
    Recovered,
    /// Whoever feeds it has said that it lacks items.
    Incomplete,
    /// A probe found a row that it lacked.
    MissedARow,
    /// From an old `DUMP`.
    Restored,
}

impl State {
    const ALL: [Self; 9] = [
        Self::Armed,
        Self::Kept,
        Self::NeverArmed,
        Self::Disarmed,
        Self::RefusedAnAdd,
        Self::Recovered,
        Self::Incomplete,
        Self::MissedARow,
        Self::Restored,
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
    /// It is of a set that doesn't change, and so may only be armed with `KEEP`.
    pub keep_only: bool,
}

impl Rebuild {
    fn encode(&self, out: &mut Writer) {
        out.u64(self.token);
        self.filter.encode(out);
        out.flag(self.keep_only);
    }

    fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt> {
        Ok(Self {
            token: input.u64(token::STORED)?,
            filter: Filter::decode(input)?,
            keep_only: format >= Format::V2 && input.flag()?,
        })
    }
}

type Follower = Option<Box<[u8]>>;

fn encode_follower(follower: &Follower, out: &mut Writer) {
    out.optional(follower.as_ref(), |name, out| out.string(name));
}

fn decode_follower(input: &mut Reader) -> Result<Follower, Corrupt> {
    input.optional(|input| input.string(MAX_FOLLOWER_BYTES).map(Box::from))
}

/// Everything that happens to a guard but the adding and deleting of items.
pub enum GuardChange {
    Become(State),
    /// The rebuild becomes the generation that answers.
    SwapIn(State),
    StartRebuild(Box<Rebuild>),
    VoidRebuild,
    /// Ties it to a follower, or to none.
    Follow(Follower),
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
            Self::Follow(follower) => {
                out.byte(4);
                encode_follower(follower, out);
            }
        }
    }

    pub fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt> {
        Ok(match input.byte()? {
            0 => Self::Become(input.one_of(&State::ALL)?),
            1 => Self::SwapIn(input.one_of(&State::ALL)?),
            2 => Self::StartRebuild(Box::new(Rebuild::decode(input, format)?)),
            3 => Self::VoidRebuild,
            4 => Self::Follow(decode_follower(input)?),
            _ => return Err(Corrupt),
        })
    }
}

pub struct Guard {
    pub filter: Filter,
    pub rebuild: Option<Box<Rebuild>>,
    /// The follower that adds its items. It blocks only while that is alive and caught up.
    pub follower: Follower,
    /// Whether its key had a TTL when the timer last looked. Not stored: the server doesn't tell
    /// a TTL during an eviction, and putting the guard back without it would prolong its life.
    pub has_ttl: bool,
    state: State,
}

impl Guard {
    pub fn new(filter: Filter) -> Self {
        Self {
            filter,
            rebuild: None,
            follower: None,
            has_ttl: false,
            state: State::NeverArmed,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn rebuilding(&mut self, token: Token) -> Option<&mut Filter> {
        let rebuild = self.rebuild.as_mut()?;
        (rebuild.token == token).then_some(&mut rebuild.filter)
    }

    /// It has lost items, or has grown layers that every lookup pays for.
    pub fn is_rebuild_due(&self) -> bool {
        let may_lack_items = match self.state {
            State::Armed | State::Kept | State::NeverArmed | State::Disarmed => false,
            State::RefusedAnAdd
            | State::Recovered
            | State::Incomplete
            | State::MissedARow
            | State::Restored => true,
        };
        may_lack_items || self.filter.layers() > 1
    }

    /// Returns the generation that this retires, which may be too large to free in line.
    pub fn apply(&mut self, change: GuardChange) -> Option<Filter> {
        let retired = match change {
            GuardChange::Become(state) => {
                self.state = state;
                // What it lacks never reached the rebuild either.
                self.rebuild
                    .take_if(|_| matches!(state, State::RefusedAnAdd | State::Incomplete))
            }
            GuardChange::SwapIn(state) => self.rebuild.take().map(|mut rebuild| {
                std::mem::swap(&mut self.filter, &mut rebuild.filter);
                self.state = state;
                rebuild
            }),
            GuardChange::StartRebuild(rebuild) => self.rebuild.replace(rebuild),
            GuardChange::VoidRebuild => self.rebuild.take(),
            GuardChange::Follow(follower) => {
                self.follower = follower;
                None
            }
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
        encode_follower(&self.follower, out);
    }

    fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt> {
        Ok(Self {
            state: input.one_of(&State::ALL)?,
            filter: Filter::decode(input)?,
            rebuild: input
                .optional(|input| Rebuild::decode(input, format))?
                .map(Box::new),
            follower: match format {
                Format::V1 => None,
                Format::V2 => decode_follower(input)?,
            },
            has_ttl: false,
        })
    }

    fn heap_bytes(&self) -> usize {
        self.generations().map(Filter::bytes).sum::<u64>() as usize
    }

    fn recover(&mut self, recovery: &Recovery) {
        self.rebuild = None;
        self.state = match self.state {
            State::Armed | State::Recovered if recovery.cause == Cause::OldDump => State::Restored,
            State::Armed => State::Recovered,
            unaffected => unaffected,
        };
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
        !self.has_ttl && (self.state.is_armed() || self.rebuild.is_some())
    }

    fn due_at(&self, now: Millis) -> Option<Millis> {
        Some(now + TTL_CHECK_MS)
    }

    fn into_value(self) -> Value {
        Value::Guard(Box::new(self))
    }
}
