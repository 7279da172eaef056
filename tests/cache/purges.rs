//! The table of purged tags: its bounds, and what outlasts it.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use testkit::{Client, Clock, Server, Trio, cmd, eventually};

fn purge_all(client: &mut Client, tags: Range<u32>) {
    for batch in Vec::from_iter(tags).chunks(5_000) {
        let replies = client.pipeline(batch.iter().map(|tag| format!("CACHE.PURGE t{tag}")));
        assert!(replies.iter().all(|reply| *reply == "OK"));
    }
}

/// Each has a tag of its own, and two that nobody purges.
fn store(client: &mut Client, keys: Range<u32>) {
    client.pipeline(keys.map(|n| format!("CACHE.SET k{n} v EX 3000 TAGS 3 t{n} a{n} b{n}")));
}

fn hits(client: &mut Client, keys: Range<u32>) -> usize {
    let reads = client.pipeline(keys.map(|n| format!("CACHE.GET k{n}")));
    reads
        .iter()
        .filter(|read| read.read().status == "hit")
        .count()
}

fn figure(server: &Server, name: &str) -> i64 {
    server
        .client()
        .info("cacheguard")
        .int(&format!("cacheguard_{name}"))
}

#[test]
fn a_full_table_forgets_purges_but_revives_no_entry() {
    let trio = Trio::with("--maxmemory 8mb");
    let mut client = trio.client();
    store(&mut client, 0..200);
    purge_all(&mut client, 0..100);
    let late_replica = Server::with("--maxmemory 8mb");
    late_replica.replica_of(&trio.primary);
    purge_all(&mut client, 1_000..30_000);
    assert!(figure(&trio.primary, "purged_tags") <= 56 * 256);
    assert!(figure(&trio.primary, "purge_overflows") > 0);
    assert_eq!(hits(&mut client, 0..100), 0);

    store(&mut client, 200..300);
    purge_all(&mut client, 30_000..32_000);
    assert_eq!(hits(&mut client, 200..300), 100);
    late_replica.await_sync(&trio.primary);
    assert_eq!(late_replica.digest(), trio.primary.digest());
    trio.assert_replica_agrees();
}

/// Five minutes at 10,000 a second.
#[test]
#[ignore = "run by make test-large"]
fn three_million_purges_cost_unrelated_entries_no_hit() {
    let server = Server::start();
    let mut client = server.client();
    store(&mut client, 0..20_000);
    let used = |client: &mut Client| client.info("memory").int("used_memory");
    let before = used(&mut client);
    purge_all(&mut client, 100_000..3_100_000);
    assert!(hits(&mut client, 0..20_000) >= 19_990);
    purge_all(&mut client, 3_100_000..5_000_000);
    assert!(used(&mut client) - before < 64 << 20);
}

#[test]
fn purges_are_forgotten_once_no_entry_is_older() {
    let clock = Clock::running();
    let trio = Trio::from(Server::builder().clock(&clock).args("--hz 100"));
    let mut client = trio.client();
    store(&mut client, 0..10);
    purge_all(&mut client, 1_000..2_000);
    for _ in 0..4 {
        clock.step(650_000);
        // By now the cron has had its turn.
        thread::sleep(Duration::from_millis(30));
        assert_eq!(hits(&mut client, 0..10), 10);
    }
    for server in [&trio.primary, &trio.replica] {
        eventually("the table is empty", || {
            clock.step(650_000);
            figure(server, "purged_tags") == 0
        });
    }
    store(&mut client, 1_000..2_000);
    assert_eq!(hits(&mut client, 1_000..2_000), 1_000);
}

#[test]
fn a_purge_outlasts_a_clean_restart() {
    for persistence in ["--save 3600 1", "--appendonly yes"] {
        let mut server = Server::with(persistence);
        let mut client = server.client();
        store(&mut client, 0..2);
        let token = client.read("CACHE.LOCKGET raced LEASE 600000").token();
        client.ok("CACHE.PURGE t0 SETTLE 600000");
        if persistence.contains("appendonly") {
            server.rewrite_aof();
        }
        client.ok(cmd!["CACHE.RENEW", "raced", token, 600_000]);
        server.shutdown("");
        server.restart();

        let mut client = server.client();
        assert_eq!([hits(&mut client, 0..1), hits(&mut client, 1..2)], [0, 1]);
        assert_eq!(
            client.int(cmd!["CACHE.FILL", "raced", token, "old", "TAGS", 1, "t0"]),
            0
        );
        let token = client.read("CACHE.LOCKGET k0").token();
        client.ok(cmd![
            "CACHE.FILL",
            "k0",
            token,
            "v",
            "PERSIST",
            "TAGS",
            1,
            "t0"
        ]);
        assert!((1..=600_000).contains(&client.ok("CACHE.GET k0").array()[2].int()));
    }
}

#[test]
fn a_new_replica_a_rewritten_aof_and_an_older_dump_keep_a_purge() {
    let trio = Trio::start();
    let mut client = trio.client();
    store(&mut client, 0..3);
    let dump = client.bytes("DUMP k0");
    client.ok("CACHE.LOCKGET raced LEASE 600000");
    client.pipeline(["CACHE.PURGE t0", "CACHE.PURGE t1 STALE 600000"]);
    trio.assert_rewrites_agree();

    let late = trio.primary.start_replica();
    eventually("it has been sent the table", || {
        figure(&late, "purged_tags") == 2
    });
    client.ok(cmd!["RESTORE", "restored", 0, dump]);
    late.await_sync(&trio.primary);
    let statuses =
        ["k0", "k1", "k2", "restored"].map(|key| late.client().read(["CACHE.GET", key]).status);
    assert_eq!(statuses, ["miss", "stale", "hit", "miss"]);
    assert_eq!(late.digest(), trio.primary.digest());
}

#[test]
fn a_purge_works_on_a_full_server_and_leaves_nothing_that_needs_the_module() {
    let server = Server::start();
    let mut client = server.client();
    store(&mut client, 0..1);
    client.ok("CONFIG SET maxmemory 1");
    client.ok("CACHE.PURGE t0 SETTLE 600000");
    assert_eq!(hits(&mut client, 0..1), 0);
    client.pipeline(["CONFIG SET maxmemory 0", "DEL k0", "SET plain v", "SAVE"]);
    let without = Server::builder()
        .without_module()
        .files_from(server.dir())
        .start();
    assert_eq!(without.client().ok("GET plain"), "v");
}

#[test]
fn a_flush_or_an_eviction_forgets_no_purge() {
    let server = Server::with("--maxmemory-policy allkeys-lru");
    let mut client = server.client();
    store(&mut client, 0..1);
    let dump = client.bytes("DUMP k0");
    let token = client.read("CACHE.LOCKGET raced LEASE 600000").token();
    client.pipeline(["CACHE.PURGE t0", "CONFIG SET maxmemory 1"]);
    eventually("the lease is put back", || figure(&server, "put_back") > 0);
    client.ok("CONFIG SET maxmemory 0");
    assert_eq!(
        client.int(format!("CACHE.FILL raced {token} old TAGS 1 t0")),
        0
    );
    client.pipeline([cmd!["FLUSHALL"], cmd!["RESTORE", "k0", 0, dump]]);
    assert_eq!(
        [client.int("EXISTS k0"), hits(&mut client, 0..1) as i64],
        [1, 0]
    );
}

#[test]
fn a_purge_that_a_crash_or_a_failover_loses_leaves_no_hit() {
    let mut primary = Server::start();
    let mut client = primary.client();
    store(&mut client, 0..1);
    let token = client.read("CACHE.LOCKGET raced LEASE 600000").token();
    client.ok("SAVE");
    let promoted = primary.start_replica();
    promoted.client().ok("REPLICAOF NO ONE");
    client.ok("CACHE.PURGE t0");
    primary.kill();
    primary.restart();
    for mut client in [&primary, &promoted].map(Server::client) {
        assert_eq!(client.read("CACHE.GET k0").status, "stale");
        assert_eq!(
            client.int(format!("CACHE.FILL raced {token} old TAGS 1 t0")),
            0
        );
    }
}
