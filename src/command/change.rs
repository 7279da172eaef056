//! The outcomes that replicas and the AOF receive, as `CACHEGUARD.APPLY key change [body]`.
//!
//! A change is the format version, an [`Op`], the [`Event`] to announce, and the op's payload.
//! The AOF stores these, so codes are only ever added.

use std::ffi::CStr;

use crate::model::codec::{Damaged, Reader, Writer, require};
use crate::model::stored::{FORMAT_VERSION, Stored};
use crate::model::time::{Millis, NEVER};

pub const APPLY: &CStr = c"cacheguard.apply";
pub const RECOVER: &str = "cacheguard.recover";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// A kind, an expiry (zero for none) and a head. An entry sent without a body keeps its value.
    Put,
    Delete,
    /// A table's index and an offset, for the chunk in the body.
    Table,
    Guard,
    Lock,
    Progress,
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

pub struct Change {
    pub event: Event,
    out: Writer,
}

impl Change {
    #[inline]
    pub fn new(op: Op, event: Event, payload: impl FnOnce(&mut Writer)) -> Self {
        let mut out = Writer::default();
        out.raw(&[FORMAT_VERSION, op as u8, event as u8]);
        payload(&mut out);
        Self { event, out }
    }

    /// Leaves the object's tables zeroed.
    pub fn put<T: Stored>(object: &T, expires_at: Millis, event: Event) -> Self {
        Self::new(Op::Put, event, |out| {
            out.byte(T::KIND as u8);
            out.number(if expires_at == NEVER { 0 } else { expires_at });
            object.write_head(out);
        })
    }

    pub fn table(table: usize, offset: usize) -> Self {
        Self::new(Op::Table, Event::Silent, |out| {
            out.number(table as u64);
            out.number(offset as u64);
        })
    }

    pub fn bytes(&self) -> &[u8] {
        self.out.bytes()
    }

    /// Reads up to the payload.
    pub fn open(input: &mut Reader) -> Result<(Op, Event), Damaged> {
        let ops = [
            Op::Put,
            Op::Delete,
            Op::Table,
            Op::Guard,
            Op::Lock,
            Op::Progress,
        ];
        require(input.byte()? == FORMAT_VERSION)?;
        Ok((input.one_of(&ops)?, input.one_of(Event::ALL)?))
    }
}
