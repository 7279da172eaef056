//! The part of a node's state that must reach its replicas, its next start and, in a cluster, the
//! nodes that may take over its slots. `CACHEGUARD.NODE`, a file and a cluster message carry it:
//!
//! ```text
//! byte format; then any number of
//!   byte 0, u64 hash, window       the window of a key
//!   byte 1, varint cell, window     of a shared cell
//!   byte 2, varint slot, window     of a slot
//!   byte 3, recovery                the last recovery, for its margin alone
//!   byte 4, u64 token              the last token
//!   byte 5, u64 tag, u64 token, varint stale_until, varint at      a purge; `at` is 0 unless it is new
//!   byte 6, byte shard, u64 token   a floor of the table of purges
//! ```
//!
//! Applying a record twice, or an old one, does no harm: each only tightens a limit or raises
//! the last token.

use super::purges::{Floor, Purge};
use super::windows::Scope;
use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::entry::Window;
use crate::model::recovery::Recovery;
use crate::model::slot::{SLOTS, Slot};
use crate::model::stored::Format;
use crate::model::time;
use crate::model::token::{self, Token};

pub const NODE: &str = "cacheguard.node";

pub enum NodeRecord {
    Window(Scope, Window),
    Margin(Recovery),
    LastToken(Token),
    Purge(Purge),
    PurgeFloor(Floor),
}

impl NodeRecord {
    pub fn encode_all(records: impl IntoIterator<Item = Self>) -> Writer {
        let mut out = Writer::default();
        out.byte(Format::CURRENT as u8);
        records
            .into_iter()
            .for_each(|record| record.encode(&mut out));
        out
    }

    pub fn decode_all(bytes: &[u8], mut each: impl FnMut(Self)) -> Result<(), Corrupt> {
        let mut input = Reader::new(bytes);
        let format = Format::from_number(input.byte()?)?;
        while !input.is_empty() {
            each(Self::decode(&mut input, format)?);
        }
        Ok(())
    }

    /// Appends it to what `encode_all` has begun.
    pub fn encode(&self, out: &mut Writer) {
        match self {
            Self::Window(scope, window) => {
                match *scope {
                    Scope::Key(hash) => {
                        out.byte(0);
                        out.u64(hash);
                    }
                    Scope::Cell(cell) => {
                        out.byte(1);
                        out.varint(cell.into());
                    }
                    Scope::Slot(slot) => {
                        out.byte(2);
                        out.varint(slot.into());
                    }
                }
                window.encode(out);
            }
            Self::Margin(recovery) => {
                out.byte(3);
                recovery.encode(out);
            }
            Self::LastToken(token) => {
                out.byte(4);
                out.u64(*token);
            }
            Self::Purge(purge) => {
                out.byte(5);
                out.u64(purge.tag);
                out.u64(purge.token);
                out.varint(purge.stale_until);
                out.varint(purge.at);
            }
            Self::PurgeFloor(Floor(shard, token)) => {
                out.byte(6);
                out.byte(*shard);
                out.u64(*token);
            }
        }
    }

    fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt> {
        let scope = match input.byte()? {
            0 => Scope::Key(input.u64(0..=u64::MAX)?),
            1 => Scope::Cell(input.varint(0..=u16::MAX.into())? as u16),
            2 => Scope::Slot(input.varint(0..=(SLOTS - 1).into())? as Slot),
            3 => return Recovery::decode(input, format).map(Self::Margin),
            4 => return input.u64(token::STORED).map(Self::LastToken),
            5 => {
                return Ok(Self::Purge(Purge {
                    tag: input.u64(0..=u64::MAX)?,
                    token: input.u64(0..=*token::STORED.end())?,
                    stale_until: input.varint(time::STORED)?,
                    at: input.varint(time::STORED)?,
                }));
            }
            6 => {
                let floor = Floor(input.byte()?, input.u64(0..=*token::STORED.end())?);
                return Ok(Self::PurgeFloor(floor));
            }
            _ => return Err(Corrupt),
        };
        Ok(Self::Window(scope, Window::decode(input)?))
    }
}
