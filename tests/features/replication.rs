//! What replicas and the AOF get, and when.

use testkit::{Crowded, Server, Trio, cmd, eventually};

use crate::replicated_bytes;

const IDLE: usize = 300;

/// Idle locks and sequences on a full server, and writes that will evict them.
fn about_to_evict() -> (Crowded, Vec<String>) {
    let servers = Crowded::start("allkeys-random");
    let create = |n| {
        [
            format!("LOCK.ACQUIRE lock:{n} first 600000"),
            format!("SEQ.CREATE seq:{n}"),
        ]
    };
    let replies = servers
        .primary
        .client()
        .pipeline((0..IDLE).flat_map(create));
    assert!(!replies.iter().any(|reply| reply.is_error()));
    servers.flood();
    // Short commands, which the server reads together with the one behind them.
    (
        servers,
        (0..10)
            .map(|n| format!("SETRANGE big:{n} 40000 x"))
            .collect(),
    )
}

fn assert_nothing_was_lost(server: &Server) {
    let mut client = server.client();
    for n in 0..IDLE {
        assert_eq!(client.map(format!("LOCK.INFO lock:{n}"))["holders"], 1);
        assert!(!client.ok(format!("SEQ.INFO seq:{n}")).is_nil());
    }
}

#[test]
fn a_failover_right_behind_an_eviction_loses_no_lock_or_sequence() {
    let (servers, mut burst) = about_to_evict();
    let heir = &servers.replicas[0];
    burst.push(format!("FAILOVER TO 127.0.0.1 {}", heir.port()));
    assert_eq!(servers.primary.client().pipeline(burst)[10], "OK");
    eventually("the roles are swapped", || {
        heir.client().info("replication").text("role") == "master"
    });
    assert_nothing_was_lost(heir);
}

#[test]
fn a_shutdown_right_behind_an_eviction_loses_no_lock_or_sequence() {
    let (mut servers, burst) = about_to_evict();
    let lines = burst.join("\r\n") + "\r\nSHUTDOWN NOSAVE\r\n";
    let mut client = servers.primary.client();
    client.send_encoded(lines.as_bytes());
    servers.primary.await_exit();
    assert_nothing_was_lost(&servers.replicas[0]);
}

#[test]
fn keys_that_move_right_behind_an_eviction_move_on_the_replica_too() {
    for movement in [
        "RENAME lock:# other:#",
        "MOVE seq:# 1",
        "COPY seq:# copy:#",
        "SWAPDB 0 #",
    ] {
        let (servers, mut burst) = about_to_evict();
        burst.extend(
            (1..if movement.starts_with("SWAP") { 2 } else { 100 })
                .map(|n| movement.replace('#', &n.to_string())),
        );
        servers.primary.client().pipeline(burst);
        servers.primary.assert_agrees(movement, || {
            servers.replicas[0].await_sync(&servers.primary);
            servers.replicas[0].digest()
        });
    }
}

#[test]
fn a_key_that_takes_a_deleted_locks_name_does_not_bring_it_back() {
    let server = Server::with("--maxmemory-policy allkeys-random --maxmemory 20mb");
    let mut client = server.client();
    client.ok("LOCK.ACQUIRE job first 600000");
    let replies = client.pipeline(["DEL job", "SETRANGE job 30000000 x", "EXISTS job"]);
    assert_eq!(replies[2], 0);
    assert_eq!(client.stat("put_back"), 0);
}

#[test]
fn wait_covers_a_write_that_someone_else_had_just_made() {
    let trio = Trio::start();
    trio.client()
        .run_recipe("CACHE.SET k old; SEQ.CREATE serial; GUARD.ADD g 1");
    for write in [
        "CACHE.INVALIDATE k",
        "SEQ.CREATE other",
        "SEQ.ADVANCE serial 50",
        "GUARD.ADD g 2",
        "GUARD.ARM g",
    ] {
        let (mut first, mut second) = (trio.client(), trio.client());
        second.ok("SET unrelated 1");
        assert_eq!(second.int("WAIT 1 0"), 1);
        trio.replica.pause();
        first.ok(write);
        second.ok(write);
        assert_eq!(second.int("WAIT 1 20"), 0, "{write}");
        trio.replica.resume();
        assert_eq!(second.int("WAIT 1 0"), 1);
    }
    trio.assert_same_digest();
}

#[test]
fn a_writable_replica_grants_nothing() {
    let trio = Trio::with("--replica-read-only no");
    trio.client().ok("SEQ.CREATE serial");
    trio.sync();
    for grant in [
        "LOCK.ACQUIRE l local 600000",
        "LOCK.MACQUIRE 2 l m local 600000",
        "CACHE.LOCKGET k",
        "CACHE.MLOCKGET 2 k j",
        "CACHE.BEGINWRITE k 1000",
        "GUARD.REBUILD g",
        "SEQ.NEXT serial",
    ] {
        assert!(
            trio.replica.client().error(grant).starts_with("READONLY"),
            "{grant}"
        );
    }
    trio.assert_replica_agrees();
}

#[test]
fn a_primarys_grant_replaces_what_was_written_to_its_replica() {
    let trio = Trio::with("--replica-read-only no");
    trio.client().run_recipe("LOCK.ACQUIRE one a 600000; LOCK.ACQUIRE many a 600000 SHARED; LOCK.ACQUIRE many b 600000 SHARED");
    trio.sync();
    let mut local = trio.replica.client();
    local.run_recipe("COPY one x; COPY many y; SET z text");
    for key in ["x", "y", "z"] {
        trio.client()
            .int(["LOCK.ACQUIRE", key, "primary", "600000"]);
    }
    trio.assert_replica_agrees();
    local.ok("DEBUG RELOAD");
}

#[test]
fn many_write_marks_on_one_key_replicate_one_by_one() {
    const MARKS: usize = 1_000;
    let trio = Trio::start();
    let mut client = trio.client();
    let before = replicated_bytes(&mut client);
    let tokens = client.pipeline(["CACHE.BEGINWRITE k 600000"; MARKS]);
    client.pipeline(["CACHE.INVALIDATE k VERSION 5"; MARKS]);
    trio.assert_same_digest();
    client.pipeline(
        tokens
            .iter()
            .rev()
            .step_by(2)
            .map(|token| cmd!["CACHE.ENDWRITE", "k", token.int()]),
    );
    assert!(replicated_bytes(&mut client) - before < 3 * MARKS as i64 * 150);
    assert_eq!(client.map("CACHE.INFO k")["writers"], MARKS as i64 / 2);
    trio.assert_same_digest();
}

#[test]
fn many_lapsed_leases_on_one_key_replicate_one_by_one() {
    const LEASES: i64 = 300;
    let clock = testkit::Clock::stopped_at("2040-01-02T12:00:00Z");
    let trio = Trio::from(Server::builder().clock(&clock));
    let mut client = trio.client();
    let before = replicated_bytes(&mut client);
    for _ in 0..LEASES {
        clock.step(10);
        let token = client.read("CACHE.LOCKGET k LEASE 5").token();
        assert_eq!(client.int(cmd!["CACHE.RENEW", "k", token, 6]), 1);
    }
    assert!(replicated_bytes(&mut client) - before < 2 * LEASES * 200);
    trio.assert_replica_agrees();
}
