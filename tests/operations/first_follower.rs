//! A lone primary skips building what it would replicate. Its first replica or AOF, which arrives
//! between two writes with no warning, must still get every one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use testkit::{Client, Server, eventually};

/// Each of these gives another result if it is run again elsewhere, rather than replicated.
fn write(client: &mut Client, round: usize) {
    let replies = client.pipeline([
        format!("CACHE.SET value:{} {round} EX 3000", round % 100),
        format!("LOCK.ACQUIRE lock:{round} me 3000000"),
        "SEQ.NEXT serial".into(),
    ]);
    assert!(!replies.iter().any(|reply| reply.is_error()), "{replies:?}");
}

/// A server that has had time to see that it is alone.
fn lone_primary() -> Server {
    let server = Server::with("--repl-backlog-size 1gb");
    let mut client = server.client();
    client.ok("SEQ.CREATE serial");
    let started = client.now_ms();
    eventually("a few cron ticks", || client.now_ms() > started + 300);
    server
}

fn under_writes<R>(server: &Server, work: impl FnOnce() -> R) -> R {
    let (done, mut client) = (AtomicBool::new(false), server.client());
    thread::scope(|scope| {
        scope.spawn(|| {
            let rounds = (0..1_000_000).take_while(|_| !done.load(Relaxed));
            rounds.for_each(|round| write(&mut client, round));
        });
        let result = work();
        done.store(true, Relaxed);
        result
    })
}

#[test]
fn the_first_replica_misses_nothing() {
    let primary = lone_primary();
    let replica = under_writes(&primary, || primary.start_replica());
    replica.await_sync(&primary);
    assert_eq!(replica.digest(), primary.digest());
}

#[test]
fn a_replica_that_was_away_misses_nothing() {
    let primary = lone_primary();
    let replica = primary.start_replica();
    let mut client = primary.client();
    replica.pause();
    client.ok("CLIENT KILL TYPE replica");
    let left_at = client.now_ms();
    under_writes(&primary, || {
        eventually("a few cron ticks", || client.now_ms() > left_at + 300)
    });
    replica.resume();
    replica.await_sync(&primary);
    assert_eq!(client.info("stats").int("sync_partial_ok"), 1);
    assert_eq!(replica.digest(), primary.digest());
}

#[test]
fn an_aof_that_is_switched_on_misses_nothing() {
    let server = lone_primary();
    let mut client = server.client();
    under_writes(&server, || {
        client.ok("CONFIG SET appendonly yes");
        eventually("the first rewrite", || {
            let info = client.info("persistence");
            info.int("aof_rewrites") == 1 && info.int("aof_rewrite_in_progress") == 0
        });
    });
    let digest = server.digest();
    client.ok("DEBUG LOADAOF");
    assert_eq!(server.digest(), digest);
}

#[test]
fn writes_that_go_nowhere_still_count_towards_a_snapshot() {
    let server = lone_primary();
    let mut client = server.client();
    let changes = |client: &mut Client| {
        client
            .info("persistence")
            .int("rdb_changes_since_last_save")
    };
    let before = changes(&mut client);
    write(&mut client, 0);
    assert_eq!(changes(&mut client) - before, 3);
}
