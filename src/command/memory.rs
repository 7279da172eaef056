//! When a command may allocate. The `deny-oom` flag can't decide that: it would also refuse hits
//! and releases, and refuse `GUARD.ADD` before the guard could be disarmed.

use super::error::{CommandResult, Error, MemoryRefusal};
use super::server::Server;
use crate::model::filter::Memory;
use crate::node::settings::MAX_FILTER_BYTES;

/// A server that evicts hovers around its limit. Well past it, eviction has nothing left to take.
const EVICTING_RATIO: f64 = 1.1;

fn is_full(server: &impl Server) -> bool {
    let ratio = server.memory_ratio();
    ratio > EVICTING_RATIO || (ratio > 1.0 && !server.evicts())
}

pub fn require_room_for_key(server: &impl Server) -> CommandResult {
    if is_full(server) {
        Err(Error::OutOfMemory)
    } else {
        Ok(())
    }
}

/// Grants a filter its memory, and remembers why it didn't.
pub struct FilterMemory<'a, S> {
    server: &'a S,
    pub refusal: MemoryRefusal,
}

impl<'a, S: Server> FilterMemory<'a, S> {
    pub fn new(server: &'a S) -> Self {
        let refusal = MemoryRefusal::System;
        Self { server, refusal }
    }

    fn fits_max_memory(&self, more_bytes: u64, total_bytes: u64) -> bool {
        let ratio = self.server.memory_ratio();
        if ratio == 0.0 {
            return true;
        }
        let limit = self.server.max_memory();
        let fits_now = ratio + more_bytes as f64 / limit as f64 <= 1.0;
        // A full cache makes room by evicting, but one filter may not crowd out most of it.
        fits_now || (self.server.evicts() && !is_full(self.server) && total_bytes <= limit / 2)
    }
}

impl<S: Server> Memory for FilterMemory<'_, S> {
    fn admit(&mut self, more_bytes: u64, total_bytes: u64) -> bool {
        let limit = MAX_FILTER_BYTES.get();
        self.refusal = if self.server.must_obey_client() {
            return true;
        } else if total_bytes > limit {
            MemoryRefusal::Cap {
                bytes: total_bytes,
                limit,
            }
        } else if !self.fits_max_memory(more_bytes, total_bytes) {
            MemoryRefusal::MaxMemory { bytes: more_bytes }
        } else {
            return true;
        };
        false
    }

    fn prefetch<T>(place: &T) {
        S::prefetch(place);
    }
}
