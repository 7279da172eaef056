//! The outcomes that replicas and the AOF receive, as `CACHEGUARD.APPLY key change [body]`.
//!
//! ```text
//! byte format; byte op; byte event; the op's payload
//! ```
//!
//! The AOF stores these, so ops and events are only ever added at the end.

use std::ffi::CStr;

use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::stored::{Format, Stored};
use crate::model::time::{self, Millis, NEVER};

pub const APPLY: &CStr = c"cacheguard.apply";
pub const RECOVER: &str = "cacheguard.recover";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// A kind, an expiry and a header. An entry sent without a body keeps its value.
    Put,
    Delete,
    /// A table's index and an offset, for the chunk in the body.
    Table,
    /// A `GuardChange`.
    Guard,
    /// A `LockChange`.
    Lock,
    /// A sequence's `Progress`.
    Progress,
    /// An expiry and an `EntryDelta`.
    EntryDelta,
    /// The `DEL` that follows is an eviction, which the primary has undone. A moment, an expiry,
    /// and a flag for whether a `PutBack` comes after the `DEL`.
    Evicted,
    PutBack,
    /// A `Recovery`, for the value of the `RESTORE` that follows.
    Restoring,
}

impl Op {
    const ALL: [Self; 10] = [
        Self::Put,
        Self::Delete,
        Self::Table,
        Self::Guard,
        Self::Lock,
        Self::Progress,
        Self::EntryDelta,
        Self::Evicted,
        Self::PutBack,
        Self::Restoring,
    ];
}

/// A key's TTL, as a number that is zero for none.
pub fn write_expiry(out: &mut Writer, expires_at: Millis) {
    out.varint(if expires_at == NEVER { 0 } else { expires_at });
}

pub fn read_expiry(input: &mut Reader) -> Result<Millis, Corrupt> {
    let moment = input.varint(time::STORED)?;
    Ok(if moment == 0 { NEVER } else { moment })
}

macro_rules! events {
    ($($event:ident = $name:expr,)*) => {
        /// The keyspace notification that a change fires.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Event { $($event),* }

        impl Event {
            const ALL: &[Self] = &[$(Self::$event),*];

            pub fn name(self) -> &'static CStr {
                match self { $(Self::$event => $name),* }
            }
        }
    };
}

events! {
    Silent = c"",
    GuardCreate = c"guard.create",
    GuardAdd = c"guard.add",
    GuardDel = c"guard.del",
    GuardArm = c"guard.arm",
    GuardDisarm = c"guard.disarm",
    GuardRebuild = c"guard.rebuild",
    GuardLoad = c"guard.load",
    GuardCancel = c"guard.cancel",
    CacheLease = c"cache.lease",
    CacheFill = c"cache.fill",
    CacheAbsent = c"cache.absent",
    CacheAbort = c"cache.abort",
    CacheRenew = c"cache.renew",
    CacheSet = c"cache.set",
    CacheInvalidate = c"cache.invalidate",
    CacheBeginWrite = c"cache.beginwrite",
    CacheEndWrite = c"cache.endwrite",
    LockAcquire = c"lock.acquire",
    LockRenew = c"lock.renew",
    LockRelease = c"lock.release",
    LockExpire = c"lock.expire",
    SeqCreate = c"seq.create",
    SeqNext = c"seq.next",
    SeqRange = c"seq.range",
    SeqAdvance = c"seq.advance",
}

pub struct Record {
    pub event: Event,
    out: Writer,
}

impl Record {
    #[inline]
    pub fn new(op: Op, event: Event, payload: impl FnOnce(&mut Writer)) -> Self {
        let mut out = Writer::default();
        out.raw(&[Format::CURRENT as u8, op as u8, event as u8]);
        payload(&mut out);
        Self { event, out }
    }

    /// Leaves the object's tables zeroed.
    pub fn put<T: Stored>(object: &T, expires_at: Millis, event: Event) -> Self {
        Self::new(Op::Put, event, |out| {
            out.byte(T::KIND as u8);
            write_expiry(out, expires_at);
            object.write_header(out);
        })
    }

    pub fn table(table: usize, offset: usize) -> Self {
        Self::new(Op::Table, Event::Silent, |out| {
            out.varint(table as u64);
            out.varint(offset as u64);
        })
    }

    pub fn bytes(&self) -> &[u8] {
        self.out.bytes()
    }

    /// Reads up to the payload.
    pub fn open(input: &mut Reader) -> Result<(Format, Op, Event), Corrupt> {
        let format = Format::from_number(input.byte()?)?;
        Ok((format, input.one_of(&Op::ALL)?, input.one_of(Event::ALL)?))
    }
}
