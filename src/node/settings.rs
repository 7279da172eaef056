//! The `CONFIG` parameters. The server puts `cacheguard.` before each name.
//!
//! A new one is a static here, listed in `ALL`. Values are integers; a `-bytes` name takes units.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::time::MAX_DURATION_MS;

pub struct Setting {
    pub name: &'static str,
    pub default: u64,
    pub valid: RangeInclusive<u64>,
    value: AtomicU64,
}

pub static LEASE_MS: Setting = Setting::new("lease-ms", 3_000, 1..=MAX_DURATION_MS);
pub static LIFETIME_MS: Setting = Setting::new("lifetime-ms", 300_000, 1..=MAX_DURATION_MS);
pub static ABSENT_MS: Setting = Setting::new("absent-ms", 60_000, 1..=MAX_DURATION_MS);
pub static JITTER_PERCENT: Setting = Setting::new("jitter-percent", 10, 0..=100);
pub static MAX_WAITERS: Setting = Setting::new("max-waiters", 20_000, 0..=10_000_000);
pub static MAX_FILTER_BYTES: Setting = Setting::new("max-filter-bytes", 8 << 30, 1..=1 << 40);
pub static RECOVERY_MARGIN_MS: Setting =
    Setting::new("recovery-margin-ms", 60_000, 0..=MAX_DURATION_MS);

pub static RECOVERY_LOADS: Setting = Setting::new("recovery-loads", 16, 1..=1_000_000_000);
pub static MAX_PINNED_PERCENT: Setting = Setting::new("max-pinned-percent", 25, 1..=75);
pub static GUARD_PROBES_PER_SECOND: Setting = Setting::new("guard-probes-per-second", 3, 0..=1_000);

pub static ALL: [&Setting; 10] = [
    &LEASE_MS,
    &LIFETIME_MS,
    &ABSENT_MS,
    &JITTER_PERCENT,
    &MAX_WAITERS,
    &MAX_FILTER_BYTES,
    &RECOVERY_MARGIN_MS,
    &RECOVERY_LOADS,
    &MAX_PINNED_PERCENT,
    &GUARD_PROBES_PER_SECOND,
];

impl Setting {
    const fn new(name: &'static str, default: u64, valid: RangeInclusive<u64>) -> Self {
        Self {
            name,
            default,
            valid,
            value: AtomicU64::new(default),
        }
    }

    pub fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.value.store(value, Relaxed);
    }

    /// Such a setting also takes units, as in `8gb`.
    pub fn is_memory(&self) -> bool {
        self.name.ends_with("-bytes")
    }
}
