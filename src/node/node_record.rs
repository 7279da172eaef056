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
//! ```
//!
//! Applying a record twice, or an old one, does no harm: each only tightens a limit or raises
//! the last token.

use super::windows::Scope;
use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::entry::Window;
use crate::model::recovery::Recovery;
use crate::model::slot::{SLOTS, Slot};
use crate::model::stored::Format;
use crate::model::token::{self, Token};

pub const NODE: &str = "cacheguard.node";

pub enum NodeRecord {
    Window(Scope, Window),
    Margin(Recovery),
    LastToken(Token),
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

    fn encode(&self, out: &mut Writer) {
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
        }
    }

    fn decode(input: &mut Reader, format: Format) -> Result<Self, Corrupt> {
        let scope = match input.byte()? {
            0 => Scope::Key(input.u64(0..=u64::MAX)?),
            1 => Scope::Cell(input.varint(0..=u16::MAX.into())? as u16),
            2 => Scope::Slot(input.varint(0..=(SLOTS - 1).into())? as Slot),
            3 => return Recovery::decode(input, format).map(Self::Margin),
            4 => return input.u64(token::STORED).map(Self::LastToken),
            _ => return Err(Corrupt),
        };
        Ok(Self::Window(scope, Window::decode(input)?))
    }
}
