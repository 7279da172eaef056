//! When a command may allocate. The `deny-oom` flag can't decide that: it would also refuse hits
//! and releases, and refuse `GUARD.ADD` before the guard could be disarmed.
//!
//! What survives eviction is *pinned*, and may take `cacheguard.max-pinned-percent` of `maxmemory`.
//! Locks and sequences may have three fifths of that and the node's windows one fifth, so that
//! neither can leave the cache without room for leases.

use super::context::CommandCtx;
use super::error::{CommandResult, Error, MemoryRefusal};
use super::server::{MemoryLimit, Policy, Server};
use crate::model::filter::Memory;
use crate::model::stored::Kind;
use crate::node::purges::{BYTES_PER_BUCKET, SHARDS};
use crate::node::settings::{MAX_FILTER_BYTES, MAX_PINNED_PERCENT};
use crate::node::windows::BYTES_PER_WINDOW;

/// A server that evicts hovers around its limit. Well past it, eviction has nothing left to take.
const EVICTING_RATIO: f64 = 1.1;

/// The server gives each blocked module client two more client structures, with their buffers.
const BYTES_PER_WAITER: u64 = 40 << 10;
const WAITERS_PERCENT: u64 = 5;

/// Guards are put back only while they and what is pinned leave the cache this much.
const CACHE_PERCENT: u64 = 25;

/// The lower and upper bound on the number of per-key windows.
const WINDOWS: std::ops::RangeInclusive<u64> = 1 << 10..=1 << 18;

/// The same for the buckets in a shard of the table of purges: 54 MB in all, for over 3.2 M purges.
const PURGE_BUCKETS: std::ops::RangeInclusive<u64> = 1 << 6..=1 << 14;
const PURGES_PERCENT: u64 = 5;

fn is_full(server: &impl Server) -> bool {
    let ratio = server.memory_ratio();
    ratio > EVICTING_RATIO || (ratio > 1.0 && !evicts(server))
}

fn evicts(server: &impl Server) -> bool {
    server.memory_limit().policy != Policy::NoEviction
}

/// `None` if the server doesn't evict, so that what is pinned displaces nothing.
#[inline]
fn pinned_limit(server: &impl Server) -> Option<u64> {
    let MemoryLimit { bytes, policy } = server.memory_limit();
    (bytes > 0 && policy != Policy::NoEviction).then(|| bytes / 100 * MAX_PINNED_PERCENT.get())
}

fn lock_and_sequence_bytes(server: &impl Server) -> u64 {
    server.bytes_of(Kind::Lock) + server.bytes_of(Kind::Sequence)
}

pub fn pinned_bytes<S: Server>(ctx: &CommandCtx<S>) -> u64 {
    let windows = ctx.node.windows.len() as u64 * BYTES_PER_WINDOW;
    lock_and_sequence_bytes(ctx.server)
        + ctx.server.bytes_of(Kind::Entry)
        + ctx.node.loads.bytes()
        + windows
}

/// Before a new lease or write mark.
#[inline]
pub fn require_room_to_pin<S: Server>(ctx: &CommandCtx<S>) -> CommandResult {
    match pinned_limit(ctx.server) {
        Some(limit) if pinned_bytes(ctx) >= limit => {
            Err(Error::TooMuchPinned("leases and write marks"))
        }
        _ => Ok(()),
    }
}

/// Before a new hold or sequence.
#[inline]
pub fn require_room_for_object<S: Server>(ctx: &CommandCtx<S>) -> CommandResult {
    require_room_for_key(ctx.server)?;
    match pinned_limit(ctx.server) {
        Some(limit)
            if lock_and_sequence_bytes(ctx.server) >= limit / 5 * 3
                || pinned_bytes(ctx) >= limit =>
        {
            Err(Error::TooMuchPinned("locks and sequences"))
        }
        _ => Ok(()),
    }
}

pub fn require_room_for_key(server: &impl Server) -> CommandResult {
    if is_full(server) {
        Err(Error::OutOfMemory)
    } else {
        Ok(())
    }
}

pub fn window_capacity(server: &impl Server) -> usize {
    let windows = match server.memory_limit().bytes {
        0 => *WINDOWS.end(),
        bytes => bytes / 100 * MAX_PINNED_PERCENT.get() / 5 / BYTES_PER_WINDOW,
    };
    windows.clamp(*WINDOWS.start(), *WINDOWS.end()) as usize
}

/// How many purges fit a hash table with a power of two of buckets, seven eighths full.
pub fn purge_shard_capacity(server: &impl Server) -> usize {
    let buckets = match server.memory_limit().bytes {
        0 => *PURGE_BUCKETS.end(),
        bytes => bytes / 100 * PURGES_PERCENT / SHARDS as u64 / BYTES_PER_BUCKET,
    };
    (1 << buckets
        .clamp(*PURGE_BUCKETS.start(), *PURGE_BUCKETS.end())
        .ilog2())
        / 8
        * 7
}

/// Blocked clients may use free memory, but displace little of a full cache.
pub fn has_room_for_waiters(server: &impl Server, waiters: u64) -> bool {
    let limit = server.memory_limit().bytes;
    waiters * BYTES_PER_WAITER <= limit / 100 * WAITERS_PERCENT
        || server.memory_ratio() < 1.0 - WAITERS_PERCENT as f64 / 100.0
}

/// Whether an evicted guard of this size may be put back.
pub fn has_room_for_guard<S: Server>(ctx: &CommandCtx<S>, bytes: u64) -> bool {
    let limit = ctx.server.memory_limit();
    let kept = bytes + ctx.server.bytes_of(Kind::Guard) + pinned_bytes(ctx);
    // The other policies take only a guard that was given a TTL.
    limit.policy == Policy::AllKeys && kept <= limit.bytes / 100 * (100 - CACHE_PERCENT)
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
        let limit = self.server.memory_limit().bytes;
        let fits_now = ratio + more_bytes as f64 / limit as f64 <= 1.0;
        // A full cache makes room by evicting, but one filter may not crowd out most of it.
        fits_now || (evicts(self.server) && !is_full(self.server) && total_bytes <= limit / 2)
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
