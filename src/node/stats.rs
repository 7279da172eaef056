//! The counters of `INFO cacheguard`.

use super::prefixes::{Counter, Prefixes};
use crate::model::time::Millis;

const LOAD_BUCKETS_MS: [Millis; 8] = [1, 5, 10, 50, 100, 500, 1_000, 5_000];

/// How a read was answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Hit,
    Absent,
    Blocked,
    Load,
    Refresh,
    Stale,
    Busy,
    Miss,
    Unguarded,
}

impl Status {
    pub const NAMES: [&str; 9] = [
        "hit",
        "absent",
        "blocked",
        "load",
        "refresh",
        "stale",
        "busy",
        "miss",
        "unguarded",
    ];
}

#[derive(Default)]
pub struct Stats {
    reads: [u64; Status::NAMES.len()],
    pub prefixes: Prefixes,
    pub purges: u64,
    pub purge_overflows: u64,
    pub unguarded_loads: u64,
    pub disarms: u64,
    pub recoveries: u64,
    pub handovers: u64,
    pub put_back: u64,
    pub probes: u64,
    loads: [u64; LOAD_BUCKETS_MS.len() + 1],
}

impl Stats {
    #[inline]
    pub fn count_read(&mut self, key: &[u8], status: Status) {
        self.reads[status as usize] += 1;
        let counter = match status {
            Status::Hit | Status::Absent | Status::Refresh | Status::Stale => Counter::Hits,
            Status::Blocked => Counter::Blocked,
            Status::Load | Status::Busy | Status::Miss | Status::Unguarded => return,
        };
        self.prefixes.add(key, counter, 1);
    }

    pub fn count_busy(&mut self) {
        self.reads[Status::Busy as usize] += 1;
    }

    /// A silent change: the load replaced a value that nothing had invalidated with another.
    pub fn count_load(&mut self, key: &[u8], load_ms: Millis, is_silent_change: bool) {
        self.loads[LOAD_BUCKETS_MS.partition_point(|&limit| limit < load_ms)] += 1;
        self.prefixes.add(key, Counter::Loads, 1);
        self.prefixes.add(key, Counter::LoadMs, load_ms);
        if is_silent_change {
            self.prefixes.add(key, Counter::SilentChanges, 1);
        }
    }

    pub fn count_refused_fill(&mut self, key: &[u8]) {
        self.prefixes.add(key, Counter::RefusedFills, 1);
    }
    pub fn report_reads(&self, mut field: impl FnMut(&str, u64)) {
        for (status, count) in Status::NAMES.iter().zip(self.reads) {
            field(&format!("reads_{status}"), count);
        }
    }

    /// As a cumulative histogram.
    pub fn report_load_times(&self, mut field: impl FnMut(&str, u64)) {
        let limits = LOAD_BUCKETS_MS
            .iter()
            .map(u64::to_string)
            .chain(["inf".into()]);
        let mut at_most = 0;
        for (limit, count) in limits.zip(self.loads) {
            at_most += count;
            field(&format!("load_ms_le_{limit}"), at_most);
        }
        field("load_ms_sum", self.prefixes.total(Counter::LoadMs));
    }
}
