//! Settle windows and version floors of keys that aren't cached.

use testkit::{Client, Cluster, Server, Trio, eventually, frozen, slot_of};

use crate::full_cache;

const OPEN: &str =
    "CACHE.INVALIDATE {t}settling SETTLE 600000; CACHE.INVALIDATE {t}floored VERSION 5";

/// For how long a row that is loaded now would be cached.
fn lifetime_of_a_load(client: &mut Client, key: &str) -> i64 {
    client.run_recipe(&format!(
        "CACHE.LOCKGET {key}; CACHE.FILL {key} $token row EX 86400"
    ));
    let lifetime = client.read(["CACHE.GET", key]).number;
    client.ok(["DEL", key]);
    lifetime
}

#[track_caller]
fn assert_both_stand(client: &mut Client) {
    assert!((1..=601_000).contains(&lifetime_of_a_load(client, "{t}settling")));
    assert_eq!(client.int("CACHE.SET {t}floored old VERSION 4"), 0);
}

#[test]
fn they_create_no_key_touch_no_other_and_end_on_time() {
    let (clock, server) = frozen();
    let mut client = server.client();
    client.run_recipe(OPEN);
    client.ok("CACHE.ENDWRITE late 1 SETTLE 1000");
    assert_eq!(client.int("DBSIZE"), 0);
    assert_both_stand(&mut client);
    assert_eq!(lifetime_of_a_load(&mut client, "late"), 1_000);
    assert!(lifetime_of_a_load(&mut client, "other") > 601_000);
    assert_eq!(
        server
            .client()
            .pipeline(["SELECT 1", "CACHE.SET {t}floored other"])[1],
        1
    );

    clock.step(600_000);
    assert!(lifetime_of_a_load(&mut client, "{t}settling") > 601_000);
    assert_eq!(client.int("CACHE.SET {t}floored old VERSION 4"), 1);
    eventually("they are forgotten", || client.stat("windows") == 0);
}

#[test]
fn a_bulk_update_of_uncached_rows_evicts_little_and_loosens_no_window() {
    const ROWS: i64 = 100_000;
    for option in ["SETTLE 600000", "VERSION 5"] {
        let (_server, mut client) = full_cache("allkeys-lru");
        let cached = client.int("DBSIZE");
        client.pipeline((0..ROWS).map(|n| format!("CACHE.INVALIDATE row:{n} {option}")));
        let left = client.int("DBSIZE");
        assert!(
            (cached * 93 / 100..=cached).contains(&left),
            "{left} of {cached}"
        );
        for key in (0..ROWS).step_by(997).map(|n| format!("row:{n}")) {
            if option.starts_with("SETTLE") {
                assert!(lifetime_of_a_load(&mut client, &key) <= 600_000);
            } else {
                assert_eq!(client.int(["CACHE.SET", &key, "old", "VERSION", "4"]), 0);
            }
        }
        assert_eq!(client.int("CACHE.SET unversioned v"), 1);
    }
}

#[test]
fn they_reach_an_earlier_and_a_later_replica() {
    let trio = Trio::start();
    trio.client()
        .pipeline((0..1_500).map(|n| format!("CACHE.INVALIDATE {n} SETTLE 600000")));
    trio.client().run_recipe(OPEN);
    let later = trio.primary.start_replica();
    for replica in [&trio.replica, &later] {
        let mut client = replica.client();
        eventually("they arrive", || client.stat("windows") == 1_502);
        client.run_recipe(
            "CACHEGUARD.HANDOVER BEGIN 60000; REPLICAOF NO ONE; CACHEGUARD.HANDOVER END",
        );
        assert_both_stand(&mut client);
    }
}

#[test]
fn they_outlive_a_restart() {
    for persistence in ["--save '3600 1'", "--appendonly yes"] {
        let mut server = Server::with(persistence);
        server.client().run_recipe(OPEN);
        if persistence.contains("appendonly") {
            server.rewrite_aof();
            server.kill();
        } else {
            server.shutdown("");
        }
        server.restart();
        assert_both_stand(&mut server.client());
    }
}

#[test]
fn they_follow_their_slot() {
    let cluster = Cluster::start();
    let slot = slot_of("t");
    let to = cluster.other_primary(slot);
    cluster.server_of("t").client().run_recipe(OPEN);
    let mut target = cluster.nodes[to].client();
    eventually("the other node hears of them", || {
        target.stat("windows") > 0
    });
    cluster.migrate(slot..=slot, to, cluster.migrations().pop().unwrap());
    assert_both_stand(&mut target);
}
