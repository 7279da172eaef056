//! What an operator does to the primary while the clients work. None of it loses a write.

use testkit::{Client, eventually};

use super::idle::IdleObjects;
use super::memory;
use super::setup::Servers;

#[derive(Clone, Copy, Debug)]
pub enum Disturbance {
    PauseWrites,
    PauseAll,
    /// A rewrite of the AOF, or else a snapshot.
    Fork,
    /// Makes room, so that a server that evicts nothing isn't always full.
    RemoveFillers,
    SwapDb,
    Rename,
    Move,
    Copy,
}

impl Disturbance {
    pub const ALL: [Self; 8] = [
        Self::PauseWrites,
        Self::PauseAll,
        Self::Fork,
        Self::RemoveFillers,
        Self::SwapDb,
        Self::Rename,
        Self::Move,
        Self::Copy,
    ];

    pub fn strike(self, servers: &Servers, idle: &mut IdleObjects) {
        println!("{self:?}");
        let admin = &mut servers.primary().client();
        let mut on_a_full_server = |change: &mut dyn FnMut(&mut Client)| {
            memory::fill(admin);
            change(admin);
            servers.assert_last_replica_agrees();
        };
        match self {
            Self::SwapDb => on_a_full_server(&mut |admin| idle.swap_databases(admin)),
            Self::Rename => on_a_full_server(&mut |admin| idle.rename(admin)),
            Self::Move => on_a_full_server(&mut |admin| idle.move_to_other_database(admin)),
            Self::Copy => on_a_full_server(&mut |admin| idle.copy(admin)),
            // Longer than the clients' leases and waits.
            Self::PauseWrites => _ = admin.ok("CLIENT PAUSE 40 WRITE"),
            Self::PauseAll => _ = admin.ok("CLIENT PAUSE 40 ALL"),
            Self::Fork if servers.aof => servers.primary().rewrite_aof(),
            Self::Fork => snapshot(admin),
            Self::RemoveFillers => memory::remove_fillers(admin),
        }
    }
}

fn snapshot(admin: &mut Client) {
    admin.ok("BGSAVE");
    eventually("the snapshot is written", || {
        admin.info("persistence").int("rdb_bgsave_in_progress") == 0
    });
    assert_eq!(
        admin.info("persistence").text("rdb_last_bgsave_status"),
        "ok"
    );
}
