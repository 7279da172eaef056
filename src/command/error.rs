//! Every error that a command can reply with.

use std::fmt;

use super::server::WrongType;
use super::spec::Arg;
use crate::model::codec::Corrupt;
use crate::model::entry::MAX_MARKS;
use crate::model::lines::BadLines;
use crate::model::sequence::{DrawError, LAST_NUMBER};

pub type CommandResult<T = ()> = Result<T, Error>;

#[derive(thiserror::Error)]
pub enum Error {
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,

    #[error("ERR {name} must be an integer from {min} to {max}")]
    Integer {
        name: &'static str,
        min: u64,
        max: u64,
    },
    #[error("ERR {name} must be a number from {min} to {max}")]
    Decimal {
        name: &'static str,
        min: f64,
        max: f64,
    },
    #[error("ERR {name} must be at most {max_len} bytes long")]
    TooLong { name: &'static str, max_len: usize },
    #[error("ERR {} must be one of {}", .0, .1.iter().map(Arg::label).collect::<Vec<_>>().join(", "))]
    Choice(&'static str, &'static [Arg]),
    #[error("ERR {0} is missing")]
    Missing(&'static str),
    #[error("ERR {0} is missing a value")]
    MissingValue(&'static str),
    #[error("ERR numkeys is more than the number of keys that follow")]
    TooFewKeys,
    #[error("ERR unknown option {0}")]
    UnknownOption(Quoted),
    #[error("ERR {0} is given twice")]
    Repeated(&'static str),
    #[error("ERR {0} and {1} can't be used together")]
    Conflict(&'static str, &'static str),
    #[error("ERR {0} needs {1}")]
    Needs(&'static str, &'static str),

    #[error(
        "ERR a key or a name before the {0} option can't be spelled {0}: the server would take the next argument for a key"
    )]
    Ambiguous(&'static str),
    #[error("CROSSSLOT Keys in request don't hash to the same slot")]
    CrossSlot,
    #[error("TRYAGAIN Multiple keys request during rehashing of slot")]
    SlotMoving,

    #[error("OOM command not allowed when used memory > 'maxmemory'")]
    OutOfMemory,
    #[error(
        "OOM {0} can't be evicted, and have used up their part of cacheguard.max-pinned-percent"
    )]
    TooMuchPinned(&'static str),
    #[error("OOM {0}")]
    FilterRefused(MemoryRefusal),
    #[error("OOM {0}; the guard is now disarmed")]
    AddRefused(MemoryRefusal),
    #[error("OOM {0}; the rebuild is now void")]
    LoadRefused(MemoryRefusal),

    #[error("NOFILTER no such filter")]
    NoFilter,
    #[error("NOREBUILD the token names no rebuild in progress; start again with GUARD.REBUILD")]
    NoRebuild,
    #[error("ERR the filter has {items} items, fewer than MINITEMS {min}")]
    TooFewItems { items: u64, min: u64 },
    #[error("TRYAGAIN the replaced primary may still be taking adds; try again in {ms} ms")]
    InMargin { ms: u64 },
    #[error("ERR the rebuild was started with KEEP, and can only be armed with KEEP")]
    KeepOnly,
    #[error("ERR a follower can't arm this guard as it stands: {0}")]
    NotForFollower(&'static str),
    #[error(
        "ERR this node already knows {} followers; retire one",
        crate::node::followers::MAX_FOLLOWERS
    )]
    TooManyFollowers,
    #[error("ERR a Bloom filter can't delete; rebuild it as CUCKOO")]
    CannotDelete,
    #[error("ERR lines is UTF-16, so the rebuild is now void; save it as UTF-8")]
    Utf16,
    #[error(
        "ERR lines has a carriage return inside a line, so the rebuild is now void; end lines with LF or CRLF"
    )]
    LoneCarriageReturn,

    #[error("ERR the key already has {MAX_MARKS} write marks")]
    TooManyMarks,
    #[error(
        "ERR in a cluster a purge waits for the other nodes, so it can't be in MULTI or a script, or on Valkey come from a subscriber"
    )]
    PurgeCannotWait,
    #[error("TRYAGAIN the purge was not confirmed by {0}")]
    PurgeUnconfirmed(Box<str>),
    #[error("ERR a purge needs CLUSTER NODES, which this server has disabled")]
    NoClusterNodes,

    #[error("ERR owner is empty; give each acquisition a random string")]
    EmptyOwner,
    #[error("ERR BOUND can't be used in a script, which has no connection of its own")]
    BoundInScript,
    #[error("ERR this owner already holds or awaits the lock in another mode or with other keys")]
    OtherAcquisition,
    #[error("TRYAGAIN the lock's key vanished during the wait")]
    LockVanished,
    #[error(
        "TRYAGAIN a recovery may have lost this lock's holder; try again in {ms} ms, or pass QUARANTINE 0"
    )]
    Quarantined { ms: u64 },
    #[error(
        "TRYAGAIN too many clients are waiting, for cacheguard.max-waiters or for a full cache"
    )]
    TooManyWaiters,

    #[error("NOSEQ no such sequence; SEQ.CREATE it, starting above every number already in use")]
    NoSequence,
    #[error("RATELIMIT the sequence issues at most {rate} numbers a second (RATE)")]
    TooFast { rate: u64 },
    #[error("ERR n must be at most {rate}, the sequence's RATE")]
    AboveRate { rate: u64 },
    #[error("ERR the sequence has run out: numbers end at {LAST_NUMBER}")]
    Exhausted,
    #[error("ERR TZ must be an IANA time zone such as UTC or Asia/Shanghai, not {0}")]
    UnknownZone(Quoted),
    #[error("ERR the sequence's time zone can't place the server's present time")]
    NoCalendar,

    #[error("ERR only a replica can take over from its primary")]
    NotAReplica,
    #[error("READONLY a replica issues no token or serial number, even if it is writable")]
    ReadOnly,
    #[error("ERR this command is only accepted from a primary or the AOF")]
    ReplicationOnly,
    #[error("ERR damaged or newer cacheguard data")]
    Corrupt,
    #[error("ERR cacheguard can't be called from inside one of its own commands")]
    Reentered,
    #[error("ERR internal error in cacheguard; see the server log")]
    Panicked,
}

/// Why a filter got no memory.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum MemoryRefusal {
    #[error("the filter would take {bytes} bytes, above cacheguard.max-filter-bytes {limit}")]
    Cap { bytes: u64, limit: u64 },
    #[error("the filter needs {bytes} more bytes, and maxmemory leaves no room for them")]
    MaxMemory { bytes: u64 },
    #[error("the system refused the memory that the filter needs")]
    System,
}

/// A user's bytes, cut short and escaped so that they stay text in a reply or a log.
pub struct Quoted(Box<[u8]>);

impl From<&[u8]> for Quoted {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes[..bytes.len().min(128)].into())
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "'{}'", self.0.escape_ascii())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Error {
    pub fn clash(first: &'static str, second: &'static str) -> Self {
        if first == second {
            Self::Repeated(first)
        } else {
            Self::Conflict(first, second)
        }
    }
}

impl From<WrongType> for Error {
    fn from(_: WrongType) -> Self {
        Self::WrongType
    }
}

impl From<Corrupt> for Error {
    fn from(_: Corrupt) -> Self {
        Self::Corrupt
    }
}

impl From<BadLines> for Error {
    fn from(misread: BadLines) -> Self {
        match misread {
            BadLines::Utf16 => Self::Utf16,
            BadLines::LoneCarriageReturn => Self::LoneCarriageReturn,
        }
    }
}

impl From<DrawError> for Error {
    fn from(refusal: DrawError) -> Self {
        match refusal {
            DrawError::TooFast { rate } => Self::TooFast { rate },
            DrawError::AboveRate { rate } => Self::AboveRate { rate },
            DrawError::Exhausted => Self::Exhausted,
            DrawError::NoCalendar => Self::NoCalendar,
        }
    }
}
