//! What a replica knows about whether its promotion would lose writes. Times are monotonic.

use std::time::Duration;

/// A cluster node's id.
pub type NodeId = [u8; 40];

#[derive(Default)]
pub struct Handover {
    /// The running command is the server's own `FAILOVER`, from a primary that has stepped down
    /// and of whose writes we have all.
    pub is_lossless: bool,
    /// When `CLUSTER FAILOVER` was last asked for with `FORCE` or `TAKEOVER`.
    pub forced_at: Option<Duration>,
    pub pause: Option<Pause>,
    pub dataset: Dataset,
}

/// Whether a replica's offset proves that it has the writes. An older release skips the records
/// of a newer primary, yet moves its offset on, and a partial resync then keeps the gap.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Dataset {
    #[default]
    Whole,
    /// From the files of an older release. The primary's next record shows its own release.
    FromOlderRelease,
    /// Until the next full sync.
    MayLackWrites,
}

/// Our primary takes no writes until then, and we aren't promoted before we have them all.
/// If we are, it must be seen to have stepped down by then.
#[derive(Clone, Copy)]
pub struct Pause {
    pub until: Duration,
    /// In a `CLUSTER FAILOVER`, the primary to watch. Otherwise an operator reports on it.
    pub primary: Option<NodeId>,
}
