//! What the clients share: a make-believe database, and the history.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use testkit::{ClusterClient, Server, eventually, slot_of};

use crate::history::{Event, Group, History};
use crate::worker::Worker;

pub const GROUPS: usize = 6;
pub const KEYS: usize = 16;
pub const WORKERS: usize = 4;
const STEPS_BETWEEN_FAULTS: u64 = 1000;
const PAUSE_BETWEEN_STEPS: Duration = Duration::from_micros(500);

pub fn slot_of_group(group: Group) -> u16 {
    slot_of(format!("g{group}"))
}

pub fn connect(server: &Server) -> ClusterClient {
    ClusterClient::new(vec![server.port()])
}

pub fn clients(server: &Server) -> Vec<ClusterClient> {
    (0..WORKERS).map(|_| connect(server)).collect()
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
    /// Servers may run the last release.
    pub is_upgrading: bool,
    history: Mutex<History>,
    steps: AtomicU64,
    failed: AtomicBool,
}

/// Sets a flag when its scope ends, in a panic too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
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
        self.repeat_during(|worker| worker.step(), clients, rng, meanwhile);
    }

    /// The same with a chosen kind of step.
    pub fn repeat_during(
        &self,
        step: fn(&mut Worker) -> Option<()>,
        clients: Vec<ClusterClient>,
        rng: &mut Rng,
        meanwhile: impl FnOnce(),
    ) {
        let done = &AtomicBool::new(false);
        thread::scope(|scope| {
            let _done = Raise(done);
            for client in clients {
                let mut worker = Worker::new(self, client, rng.fork());
                scope.spawn(move || {
                    let failure = Raise(&self.failed);
                    while !done.load(SeqCst) {
                        step(&mut worker);
                        self.steps.fetch_add(1, SeqCst);
                        sleep(PAUSE_BETWEEN_STEPS);
                    }
                    std::mem::forget(failure);
                });
            }
            meanwhile();
        });
    }

    pub fn await_progress(&self) {
        self.await_steps(STEPS_BETWEEN_FAULTS);
    }

    pub fn await_steps(&self, count: u64) {
        let goal = self.steps.load(SeqCst) + count;
        eventually("the clients make progress", || {
            assert!(!self.failed.load(SeqCst), "a client has failed");
            self.steps.load(SeqCst) >= goal
        });
    }

    pub fn record(&self, event: Event) {
        self.history.lock().unwrap().events.push(event);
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
