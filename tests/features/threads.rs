//! I/O threads, which parse commands and look for their keys while the main thread runs others.

use std::thread;

use testkit::{Cluster, Server, Trio};

const CLIENTS: usize = 20;
const ROUNDS: usize = 150;

/// The last two have keys that the key specs can't find.
const CALLS: [&str; 7] = [
    "CACHE.LOCKGET {t}k GUARD {t}g 1",
    "CACHE.SET {t}k v",
    "CACHE.MLOCKGET 2 {t}k {t}l GUARD {t}g 1 2",
    "CACHE.INVALIDATE {t}l",
    "LOCK.MACQUIRE 2 {t}a {t}b me 1000",
    "CACHE.MLOCKGET 9 {t}k",
    "LOCK.MACQUIRE x {t}a me 1000",
];

fn hammer(server: &Server) {
    thread::scope(|scope| {
        for mut client in server.clients(CLIENTS) {
            scope.spawn(move || {
                for _ in 0..ROUNDS {
                    let errors = client
                        .pipeline(CALLS)
                        .iter()
                        .map(|reply| reply.is_error())
                        .collect::<Vec<_>>();
                    assert_eq!(errors, [false, false, false, false, false, true, true]);
                }
            });
        }
    });
}

#[test]
fn guarded_reads_run_beside_replicated_writes() {
    let trio = Trio::from(Server::builder().io_threads(3));
    hammer(&trio.primary);
    trio.assert_replica_agrees();
}

#[test]
fn guarded_reads_run_beside_replicated_writes_in_a_cluster() {
    let cluster = Cluster::new(Cluster::options().io_threads(3).args("--appendonly yes"), 0);
    hammer(cluster.server_of("t"));
}
