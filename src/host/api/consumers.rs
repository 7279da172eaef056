//! Whether a replica or the AOF could receive what we replicate.
//!
//! Building an outcome for the server to propagate is a fifth of the cost of a small write, and
//! the server does that work even when it then has nobody to tell. So we keep track. When
//! unsure whether a replica or the AOF is listening, replicate: consumers count as absent only
//! after `INFO` has shown a lone primary, and as present again from the first sign of a save, a
//! fork, a new role or a changed setting. No replica and no AOF can start without one of those.

use std::cell::Cell;

use redis_module::raw;

use super::context::Context;
use super::gil::GilCell;
use super::server_info::Section;

static IS_ABSENT: GilCell<Cell<bool>> = GilCell::new(Cell::new(false));

#[inline]
pub fn are_absent() -> bool {
    IS_ABSENT.get()
}

pub fn assume_present() {
    IS_ABSENT.set(false);
}

pub fn refresh(server: &Context) {
    // A cluster node can start to stream a slot to another at any time.
    let may_have_consumers = raw::REDISMODULE_CTX_FLAGS_AOF
        | raw::REDISMODULE_CTX_FLAGS_CLUSTER
        | raw::REDISMODULE_CTX_FLAGS_SLAVE
        | raw::REDISMODULE_CTX_FLAGS_ACTIVE_CHILD;
    IS_ABSENT.set(!server.has_flag(may_have_consumers) && has_no_replicas(server));
}

/// A backlog means that a replica which left may come back for what it missed.
fn has_no_replicas(server: &Context) -> bool {
    let replication = Section::read(server, c"replication");
    [c"connected_slaves", c"repl_backlog_active"]
        .into_iter()
        .all(|field| replication.number(field) == Some(0))
}
