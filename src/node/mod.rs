//! What one server holds beside its keys. Nothing here calls the server.
//!
//! A new node-wide table gets a file here and a field in [`ModuleState`]. Work on it that no
//! client asks for goes in `command/cron.rs`, a bounded amount at a time, and its figures go in
//! `command/info.rs`. A new setting goes in [`settings`].
//!
//! A table is local unless it has a variant of [`node_record::NodeRecord`], handled in
//! `command/node_sync.rs`. Those reach replicas, the AOF and a file beside the RDB, never the RDB
//! itself; `host/files` says why.

pub mod apply_record;
pub mod bound_locks;
pub mod cluster_purges;
pub mod db_key;
pub mod evictions;
pub mod expiry_index;
pub mod followers;
pub mod grants;
pub mod handover;
pub mod inflight_loads;
pub mod node_record;
pub mod outbox;
pub mod prefixes;
pub mod probes;
pub mod purges;
pub mod recovery_log;
pub mod requests;
pub mod settings;
mod shrink;
pub mod stats;
pub mod wait_queues;
pub mod windows;

use std::rc::Rc;
use std::time::Duration;

use crate::model::recovery::Recovery;
use crate::model::time::Millis;
use crate::model::token::Tokens;
use bound_locks::BoundLocks;
use cluster_purges::ClusterPurges;
use db_key::DbKey;
use evictions::Evictions;
use followers::Followers;
use grants::PendingGrants;
use handover::Handover;
use inflight_loads::InflightLoads;
use outbox::Outbox;
use probes::Probes;
use purges::Purges;
use requests::Request;
use stats::Stats;
use wait_queues::WaitQueues;
use windows::Windows;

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
    pub windows: Windows,
    pub purges: Purges,
    pub cluster_purges: ClusterPurges,
    pub probes: Probes,
    pub followers: Followers,
    pub handover: Handover,
    pub outbox: Outbox,
    /// This node's own, or its primary's. Its margin may still be running.
    pub last_recovery: Option<Recovery>,
    /// On a replica: the primary has put the value of the next `RESTORE` through this recovery.
    pub expected_restore: Option<(DbKey, Recovery)>,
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
            windows: Windows::default(),
            purges: Purges::default(),
            cluster_purges: ClusterPurges::default(),
            probes: Probes::default(),
            followers: Followers::default(),
            handover: Handover::default(),
            outbox: Outbox::default(),
            last_recovery: None,
            expected_restore: None,
        }
    }

    pub fn is_primary(&self) -> bool {
        self.primary_since.is_some()
    }

    /// When the last recovery's margin ends or ended; zero without one.
    pub fn margin_ends_at(&self) -> Millis {
        self.last_recovery
            .map_or(0, |recovery| recovery.margin_ends_at())
    }

    /// Gives back the memory that hash tables needed for a burst.
    pub fn shrink(&mut self) {
        self.wait_queues.shrink();
        self.loads.shrink();
        self.grants.shrink();
    }
}
