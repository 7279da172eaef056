//! What one server holds beside its keys. Nothing here calls the server.
//!
//! A new node-wide table gets a file here and a field in [`ModuleState`]. Work on it that no
//! client asks for goes in `command/cron.rs`, a bounded amount at a time, and its figures go in
//! `command/info.rs`. A new setting goes in [`settings`].

pub mod bound_locks;
pub mod db_key;
pub mod evictions;
pub mod expiry_index;
pub mod grants;
pub mod inflight_loads;
pub mod record;
pub mod recovery_log;
pub mod requests;
pub mod settings;
mod shrink;
pub mod stats;
pub mod wait_queues;

use std::rc::Rc;
use std::time::Duration;

use crate::model::recovery::Recovery;
use crate::model::token::Tokens;
use bound_locks::BoundLocks;
use evictions::Evictions;
use grants::PendingGrants;
use inflight_loads::InflightLoads;
use requests::Request;
use stats::Stats;
use wait_queues::WaitQueues;

/// How many small steps of deferred work are done at once: about a millisecond's worth.
pub const BATCH: usize = 500;

/// The state that commands and events work on.
///
/// The [`recovery_log`] and the [`expiry_index`] are not in it. Values need those while a command
/// has this borrowed, or on another thread, so the host keeps them.
pub struct ModuleState {
    /// By the monotonic clock; `None` on a replica.
    pub primary_since: Option<Duration>,
    pub tokens: Tokens,
    pub stats: Stats,
    pub rng: fastrand::Rng,
    pub wait_queues: WaitQueues<Rc<Request>>,
    pub loads: InflightLoads,
    pub bound_locks: BoundLocks,
    pub grants: PendingGrants,
    pub evictions: Evictions,
    /// Recoveries that replicas and the AOF have yet to be sent.
    pub unreplicated_recoveries: Vec<Recovery>,
}

impl ModuleState {
    pub fn new(primary_since: Option<Duration>, seed: u64) -> Self {
        Self {
            primary_since,
            tokens: Tokens::default(),
            stats: Stats::default(),
            rng: fastrand::Rng::with_seed(seed),
            wait_queues: WaitQueues::default(),
            loads: InflightLoads::default(),
            bound_locks: BoundLocks::default(),
            grants: PendingGrants::default(),
            evictions: Evictions::default(),
            unreplicated_recoveries: Vec::new(),
        }
    }

    pub fn is_primary(&self) -> bool {
        self.primary_since.is_some()
    }

    /// Gives back the memory that hash tables needed for a burst.
    pub fn shrink(&mut self) {
        self.wait_queues.shrink();
        self.loads.shrink();
        self.grants.shrink();
    }
}
