//! Locks that are over leave no key and no memory.

use testkit::{Client, Clock, Server, cmd, eventually, frozen};

use crate::support::{LONG, await_nothing_tracked};

const NAMES: i64 = 1_000_000;
const BATCH: i64 = 10_000;
/// Half a byte a lock. It covers the server's own buffers and statistics.
const SLACK_BYTES: i64 = NAMES / 2;

/// Runs a command on a million names. A script is much quicker here than a pipeline.
fn for_every_name(client: &mut Client, name: &str, rest: &str) {
    let script = format!(
        "for n = ARGV[1], ARGV[2] do assert(redis.call('{name}', 'lock:' .. n, {rest}) > 0) end"
    );
    for first in (0..NAMES).step_by(BATCH as usize) {
        client.ok(cmd!["EVAL", script, 0, first, first + BATCH - 1]);
    }
}

/// Takes a million locks, has `end` them, and waits for the memory to come back.
fn assert_nothing_is_left(server: &Server, end: impl FnOnce(&mut Client)) {
    let mut client = server.client();
    let before = client.used_memory();
    for_every_name(&mut client, "LOCK.ACQUIRE", &format!("'ann', {LONG}"));
    assert_eq!(client.int("DBSIZE"), NAMES);
    end(&mut client);
    assert_eq!(client.int("DBSIZE"), 0);
    await_nothing_tracked(&mut client);
    eventually("the memory is back", || {
        client.used_memory() < before + SLACK_BYTES
    });
}

/// How long after its end a lock may be left for the sweep.
const SWEEP_LAG_MS: i64 = 128;

#[test]
fn a_million_released_locks_leave_nothing() {
    assert_nothing_is_left(&Server::start(), |client| {
        for_every_name(client, "LOCK.RELEASE", "'ann'");
    });
}

#[test]
fn a_million_expired_locks_are_swept_in_slices_and_leave_nothing() {
    let (clock, server) = frozen();
    assert_nothing_is_left(&server, |client| {
        clock.step(LONG);
        clock.run();
        let (mut left, mut slices) = (NAMES, 0);
        while left > 0 {
            let before = left;
            eventually("the sweep goes on", || {
                left = client.int("DBSIZE");
                left < before
            });
            slices += 1;
        }
        assert!(slices > 10, "clients were served only {slices} times");
    });
}

#[test]
fn a_lock_is_swept_wherever_it_has_been_moved() {
    let (clock, server) = frozen();
    let mut client = server.client();
    for (key, movement) in [
        ("swapped", "SWAPDB 0 1"),
        ("reloaded", "DEBUG RELOAD"),
        ("renamed", "RENAME renamed elsewhere"),
        ("moved", "MOVE moved 2"),
        ("copied", "COPY copied copy DB 3"),
    ] {
        client.int(["LOCK.ACQUIRE", key, "ann", "100"]);
        client.ok(movement);
        let payload = dump_a_lock(&mut client);
        client.ok(cmd!["RESTORE", "restored", 0, payload]);
        clock.step(100 + SWEEP_LAG_MS);
        eventually(&format!("all is swept after {movement}"), || {
            client.info("keyspace").0.is_empty()
        });
    }
    await_nothing_tracked(&mut client);
}

fn dump_a_lock(client: &mut Client) -> Vec<u8> {
    client.int("LOCK.ACQUIRE original ann 100");
    client.bytes("DUMP original")
}

#[test]
fn the_sweep_spares_whatever_took_an_expired_locks_place() {
    let (clock, server) = frozen();
    let mut client = server.client();
    for key in ["renewed", "retaken", "overwritten", "shared", "witness"] {
        client.int(["LOCK.ACQUIRE", key, "ann", "1000", "SHARED"]);
    }
    client.pipeline([
        "LOCK.RENEW renewed ann 2000",
        "DEL retaken",
        "LOCK.ACQUIRE retaken bob 2000",
        "SET overwritten text",
        "LOCK.ACQUIRE shared bob 2000 SHARED",
        "LOCK.RENEW witness ann 1500",
    ]);
    clock.step(1500 + SWEEP_LAG_MS);
    eventually("a sweep has run", || client.int("EXISTS witness") == 0);
    assert_eq!(client.int("DBSIZE"), 4);
    clock.step(500);
    eventually("only the text is left", || client.int("DBSIZE") == 1);
    assert_eq!(client.text("GET overwritten"), "text");
}

#[test]
fn a_promoted_replica_takes_over_the_sweep() {
    let clock = Clock::running();
    let primary = Server::start();
    let replica = Server::builder().clock(&clock).start();
    let mut client = primary.client();
    client.int(format!("LOCK.ACQUIRE from-the-snapshot ann {LONG}"));
    replica.replica_of(&primary);
    client.int(format!("LOCK.ACQUIRE from-the-stream ann {LONG}"));
    replica.await_sync(&primary);

    let mut promoted = replica.client();
    promoted.ok("REPLICAOF NO ONE");
    assert_eq!(promoted.int("DBSIZE"), 2);
    clock.step(2 * LONG);
    eventually("both are swept", || promoted.int("DBSIZE") == 0);
}
