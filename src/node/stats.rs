//! The counters of `INFO cacheguard`.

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
    pub refused_fills: u64,
    pub unguarded_loads: u64,
    pub disarms: u64,
    pub recoveries: u64,
    pub handovers: u64,
    pub put_back: u64,
    pub probes: u64,
    loads: [u64; LOAD_BUCKETS_MS.len() + 1],
    load_ms_sum: u64,
}

impl Stats {
    pub fn count_read(&mut self, status: Status) {
        self.reads[status as usize] += 1;
    }

    pub fn count_load(&mut self, load_ms: Millis) {
        self.loads[LOAD_BUCKETS_MS.partition_point(|&limit| limit < load_ms)] += 1;
        self.load_ms_sum = self.load_ms_sum.saturating_add(load_ms);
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
        field("load_ms_sum", self.load_ms_sum);
    }
}
