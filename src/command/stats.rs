//! The counters of `INFO cacheguard`.

use super::node::Call;
use super::reply::Status;
use super::server::Server;
use crate::model::time::Millis;

const LOAD_BUCKETS_MS: [Millis; 8] = [1, 5, 10, 50, 100, 500, 1_000, 5_000];

#[derive(Default)]
pub struct Stats {
    reads: [u64; Status::NAMES.len()],
    pub refused_fills: u64,
    pub unguarded_loads: u64,
    pub disarms: u64,
    pub recoveries: u64,
    pub put_back: u64,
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
}

impl<S: Server> Call<'_, S> {
    pub fn report(&mut self, mut field: impl FnMut(&str, u64)) {
        let now = self.now();
        let node = &mut *self.node;
        node.ledger.expire(now);
        let stats = &node.stats;
        for (status, count) in Status::NAMES.iter().zip(stats.reads) {
            field(&format!("reads_{status}"), count);
        }
        field("refused_fills", stats.refused_fills);
        field("expired_leases", node.ledger.expired);
        field("unguarded_loads", stats.unguarded_loads);
        field("disarms", stats.disarms);
        field("recoveries", stats.recoveries);
        field("put_back", stats.put_back);
        field("waiters", node.room.waiters() as u64);
        field("queues", node.room.queues() as u64);
        field("leases", node.ledger.loads() as u64);
        field("budgets", node.ledger.budgets() as u64);
        field("bound_locks", node.bonds.len() as u64);
        let limits = LOAD_BUCKETS_MS
            .iter()
            .map(u64::to_string)
            .chain(["inf".into()]);
        let mut at_most = 0;
        for (limit, count) in limits.zip(stats.loads) {
            at_most += count;
            field(&format!("load_ms_le_{limit}"), at_most);
        }
        field("load_ms_sum", stats.load_ms_sum);
    }
}
