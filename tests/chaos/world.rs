//! What the clients share: a make-believe database, and the history.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use testkit::{ClusterClient, eventually, slot_of};

use crate::history::{Event, Group, History, Span};
use crate::worker::Worker;

pub const GROUPS: usize = 6;
pub const KEYS: usize = 16;
const STEPS_BETWEEN_FAULTS: u64 = 1000;
const PAUSE_BETWEEN_STEPS: Duration = Duration::from_micros(500);

pub fn slot_of_group(group: Group) -> u16 {
    slot_of(format!("g{group}"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Safety {
    Default,
    /// `KEEP` and `NOSKIP`, which are not for data that changes or must not repeat.
    Off,
}

#[derive(Default)]
pub struct Table {
    /// Each open transaction holds this shared.
    pub transactions: RwLock<()>,
    pub rows: Mutex<Vec<u64>>,
    pub versions: [AtomicU64; KEYS],
}

#[derive(Default)]
pub struct World {
    pub tables: [Table; GROUPS],
    pub rebuilds: bool,
    /// Servers may close connections, so a reply may be lost.
    pub outages: bool,
    /// Servers may be at their `maxmemory`.
    pub full: bool,
    history: Mutex<History>,
    steps: AtomicU64,
    stopped: AtomicBool,
}

struct Stop<'a>(&'a World);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, SeqCst);
    }
}

impl World {
    pub fn create(mut client: ClusterClient, safety: Safety) -> Self {
        let (keep, noskip) = match safety {
            Safety::Default => ("", ""),
            Safety::Off => ("KEEP", "NOSKIP"),
        };
        for group in 0..GROUPS {
            let kind = ["BLOOM", "BLOOM COMPACT", "CUCKOO"][group % 3];
            client.ok(format!("GUARD.CREATE {{g{group}}}rows {kind} CAPACITY 100"));
            client.ok(format!("GUARD.ARM {{g{group}}}rows MINITEMS 0 {keep}"));
            client.ok(format!("SEQ.CREATE {{g{group}}}serial {noskip}"));
        }
        Self {
            rebuilds: safety == Safety::Default,
            outages: true,
            ..Self::default()
        }
    }

    /// Runs a worker on each client until `meanwhile` returns or anything panics.
    pub fn work_during(
        &self,
        clients: Vec<ClusterClient>,
        rng: &mut Rng,
        meanwhile: impl FnOnce(),
    ) {
        thread::scope(|scope| {
            let _stop = Stop(self);
            for client in clients {
                let worker = Worker::new(self, client, rng.fork());
                scope.spawn(move || self.work(worker));
            }
            meanwhile();
        });
    }

    fn work(&self, mut worker: Worker) {
        let _stop = Stop(self);
        while !self.stopped.load(SeqCst) {
            worker.step();
            self.steps.fetch_add(1, SeqCst);
            sleep(PAUSE_BETWEEN_STEPS);
        }
    }

    pub fn await_progress(&self) {
        self.await_steps(STEPS_BETWEEN_FAULTS);
    }

    pub fn await_steps(&self, count: u64) {
        let goal = self.steps.load(SeqCst) + count;
        eventually("the clients make progress", || {
            assert!(!self.stopped.load(SeqCst), "a client has failed");
            self.steps.load(SeqCst) >= goal
        });
    }

    pub fn record(&self, event: Event) {
        self.history.lock().unwrap().events.push(event);
    }

    pub fn record_loss(&self, groups: &[Group], span: Span) {
        let losses = groups.iter().map(|&group| (group, span.clone()));
        self.history.lock().unwrap().losses.extend(losses);
    }

    pub fn check_every_row(&self, client: ClusterClient) {
        let mut worker = Worker::new(self, client, Rng::new());
        for (group, table) in self.tables.iter().enumerate() {
            worker.group = group;
            for &row in table.rows.lock().unwrap().iter() {
                worker.check(row);
            }
        }
    }

    pub fn into_history(self) -> History {
        self.history.into_inner().unwrap()
    }
}
