//! The cluster's checks on the keys that the server may not have routed by.
//!
//! Redis 7 and Valkey route by the keys at fixed positions, and ask a getkeys callback for the
//! rest. We register none, because Redis 8 and Valkey run it on an I/O thread, where the server's
//! own handling of its context races with the main thread. So such a command is routed by its
//! first key, and checks the others here. ACLs use the key specs, which cover every key.

use super::error::{CommandResult, Error};
use super::server::{RedisStr, Server};
use crate::model::slot::slot_of;

#[inline]
pub fn require_same_slot<S: Server>(
    server: &S,
    first: &S::Str,
    others: &[&S::Str],
) -> CommandResult {
    if server.is_cluster() {
        let slot = slot_of(first.bytes());
        if others.iter().any(|name| slot_of(name.bytes()) != slot) {
            return Err(Error::CrossSlot);
        }
    }
    Ok(())
}

/// Must precede creating any of these keys: while their slot moves, it may be on the other node.
pub fn require_served_here<S: Server>(server: &S, names: &[&S::Str]) -> CommandResult {
    if server.is_cluster() && names.len() > 1 && !server.serves_keys(names) {
        return Err(Error::SlotMoving);
    }
    Ok(())
}
