//! What readers and lockers ask for. A blocked client's request is kept, and tried again for it.

use crate::model::entry::ReadOptions;
use crate::model::lock::Mode;
use crate::model::name::Name;
use crate::model::time::Millis;

pub enum Request {
    Read(BlockedRead),
    Lock(LockRequest),
}

impl Request {
    /// The name of a read's budget.
    pub fn budget(&self) -> Option<&Name> {
        match self {
            Self::Read(read) => read.request.budget.as_ref().map(|(name, _)| name),
            Self::Lock(_) => None,
        }
    }
}

/// The options of a `CACHE.LOCKGET`.
pub struct ReadRequest {
    pub options: ReadOptions,
    /// The budget's name and size.
    pub budget: Option<(Name, u64)>,
}

pub struct BlockedRead {
    pub request: ReadRequest,
    /// The filter and the item. The filter is in the key's slot, so whoever serves it may open it.
    pub guard: Option<(Name, Name)>,
}

/// The arguments of a `LOCK.ACQUIRE`.
pub struct LockRequest {
    pub owner: Name,
    pub mode: Mode,
    /// Names the keys of a `LOCK.MACQUIRE`; zero for one key.
    pub group: u64,
    pub ttl_ms: Millis,
    pub bound: bool,
    /// Whether the default quarantine after a recovery applies: it passed no `QUARANTINE`.
    pub quarantine: bool,
    /// It was blocked during a quarantine, when a free lock has waiters but no key.
    pub may_create_key: bool,
}
