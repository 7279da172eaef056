//! Moves slots between primaries.

use std::ops::RangeInclusive;

use super::Cluster;
use crate::{Client, Server, cmd, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    /// `MIGRATE`, key by key, as `redis-cli --cluster reshard` does it.
    Classic,
    /// Whole slots at once: Redis 8.4 and Valkey 9.
    Atomic,
}

/// A classic migration of one slot, under way.
#[derive(Debug)]
pub struct SlotMove<'a> {
    cluster: &'a Cluster,
    slot: u16,
    to: usize,
    source: Client,
}

impl Cluster {
    /// The kinds of migration that this server has.
    pub fn migrations(&self) -> Vec<Migration> {
        let server = &self.nodes[self.any_running()];
        let first = if server.is_valkey() { (9, 0) } else { (8, 4) };
        let atomic = (server.version() >= first).then_some(Migration::Atomic);
        [Migration::Classic].into_iter().chain(atomic).collect()
    }

    /// Moves slots, which must have one owner, to the primary `to`.
    pub fn migrate(&self, slots: RangeInclusive<u16>, to: usize, how: Migration) {
        let from = self.owner(*slots.start());
        match how {
            Migration::Classic => slots.for_each(|slot| self.open(slot, from, to).close()),
            Migration::Atomic => self.migrate_atomically(slots, from, to),
        }
        self.settle();
    }

    /// Marks `slot` as migrating, and moves nothing yet.
    pub fn begin_migration(&self, slot: u16, to: usize) -> SlotMove<'_> {
        self.open(slot, self.owner(slot), to)
    }

    fn open(&self, slot: u16, from: usize, to: usize) -> SlotMove<'_> {
        let mut source = self.nodes[from].client();
        let mut target = self.nodes[to].client();
        target.ok(cmd!["CLUSTER", "SETSLOT", slot, "IMPORTING", self.id(from)]);
        source.ok(cmd!["CLUSTER", "SETSLOT", slot, "MIGRATING", self.id(to)]);
        SlotMove {
            cluster: self,
            slot,
            to,
            source,
        }
    }

    fn migrate_atomically(&self, slots: RangeInclusive<u16>, from: usize, to: usize) {
        let (first, last) = slots.into_inner();
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let (server, order) = if source.is_valkey() {
            let id = self.id(to);
            let order = format!("CLUSTER MIGRATESLOTS SLOTSRANGE {first} {last} NODE {id}");
            (source, order)
        } else {
            (target, format!("CLUSTER MIGRATION IMPORT {first} {last}"))
        };
        let resumptions = [source, target].map(suspend_io_threads_of_valkey);
        let mut client = server.client();
        let mut reply = None;
        // It is refused while the last migration's keys are being cleared away.
        eventually("the migration starts", || {
            let now = client.call(&order);
            if now.is_error() && reply.as_ref() != Some(&now) {
                eprintln!("{order}: {now:?}");
            }
            !reply.insert(now).is_error()
        });
        eventually("the slots change hands", || self.owner(first) == to);
        for (mut node, threads) in resumptions.into_iter().flatten() {
            node.ok(["CONFIG", "SET", "io-threads", &threads]);
        }
    }
}

/// With its I/O threads active, Valkey 9.1 loses writes made during a migration's snapshot, even a
/// plain `INCR`. Returns a connection and the number of threads to go back to.
fn suspend_io_threads_of_valkey(server: &Server) -> Option<(Client, String)> {
    let mut client = server.client();
    let threads = client.map("CONFIG GET io-threads")["io-threads"].text();
    (server.is_valkey() && threads != "1").then(|| {
        client.ok("CONFIG SET io-threads 1");
        (client, threads)
    })
}

impl SlotMove<'_> {
    pub fn move_keys(&mut self, keys: &[impl AsRef<[u8]>]) {
        let port = self.cluster.nodes[self.to].port();
        let mut command = cmd!["MIGRATE", "127.0.0.1", port, "", 0, 60_000, "KEYS"];
        command.extend(keys.iter().map(|key| key.as_ref().to_vec()));
        self.source.ok(command);
    }

    /// Moves the remaining keys, and hands the slot over.
    pub fn finish(self) {
        let cluster = self.cluster;
        self.close();
        cluster.settle();
    }

    fn close(mut self) {
        eventually("the slot is empty", || {
            let list = cmd!["CLUSTER", "GETKEYSINSLOT", self.slot, 1000];
            let keys = self.source.ok(list);
            let keys: Vec<_> = keys.array().iter().map(|key| key.bytes()).collect();
            if !keys.is_empty() {
                self.move_keys(&keys);
            }
            keys.is_empty()
        });
        let id = self.cluster.id(self.to);
        let assign = cmd!["CLUSTER", "SETSLOT", self.slot, "NODE", id];
        self.cluster.nodes[self.to].client().ok(&assign);
        self.source.ok(assign);
    }
}
