//! `cacheguard status`.

use cacheguard_client::slot::{self, Shards};
use serde_json::json;
use testkit::{Server, cmd, eventually, eventually_some};

use super::*;

#[test]
fn reads_waiters_and_guards_are_reported() {
    let server = Server::start();
    let (status, empty) = report(&server.url(), "");
    assert_eq!(
        (status, &empty["hit_rate"], &empty["guards"]),
        (0, &json!(null), &json!([]))
    );

    let (mut client, mut waiter) = (server.client(), server.client());
    client.pipeline(["GUARD.ADD users 1 2 3", "GUARD.ARM users", "CACHE.SET k v"]);
    client.pipeline(["CACHE.LOCKGET k"; 8]);
    client.pipeline([
        "CACHE.LOCKGET gone GUARD users 4",
        "CACHE.LOCKGET cold LEASE 600000",
    ]);
    waiter.send("CACHE.LOCKGET cold WAIT 600000");
    client.await_blocked(1);

    let (status, report) = report(&server.url(), "");
    let figures =
        ["reads", "hit_rate", "loads_saved", "loads", "waiters"].map(|name| &report[name]);
    assert_eq!((status, json!(figures)), (0, json!([10, 0.8, 9, 1, 1])));
    assert_eq!(report["guards"][0]["items"], 3);
    let text = expect(0, &mut cacheguard(&server.url(), "status")).stdout;
    assert!(
        text.contains("80.0% of 10 reads") && text.trim().ends_with("  blocking"),
        "{text}"
    );
}

#[test]
fn a_guard_that_is_disarmed_or_missing_fails_the_check() {
    let server = Server::start();
    server.client().pipeline([
        "GUARD.ADD good 1",
        "GUARD.ARM good",
        r#"GUARD.ADD "bad\x1b[2J" 1"#,
    ]);
    expect(0, &mut cacheguard(&server.url(), "status good"));
    let text = expect(1, &mut cacheguard(&server.url(), "status")).stdout;
    assert!(
        text.contains("NOT BLOCKING") && !text.contains('\x1b'),
        "{text}"
    );
    let (status, report) = report(&server.url(), "good vanished");
    assert_eq!(
        (status, &report["guards"][1]["faults"]),
        (1, &json!({"missing": 1}))
    );
}

#[test]
fn shards_count_as_one_guard_that_needs_them_all() {
    let server = Server::start();
    let (shards, mut client) = (Shards::new("users").unwrap(), server.client());
    client.pipeline((0..slot::COUNT).flat_map(|slot| {
        let shard = shards.in_slot(slot);
        [
            cmd!["GUARD.CREATE", shard, "CAPACITY", 10],
            cmd!["GUARD.ARM", shard, "MINITEMS", 0],
        ]
    }));
    client.pipeline(["GUARD.ADD tenant{1} 1", "GUARD.ARM tenant{1}"]);
    let (status, whole) = report(&server.url(), "");
    assert_eq!((status, whole["guards"].as_array().unwrap().len()), (0, 2));

    client.ok(cmd!["DEL", shards.in_slot(77)]);
    for named in ["", "tenant{1} users"] {
        let (status, report) = report(&server.url(), named);
        assert_eq!(
            (status, &report["guards"][1]["faults"]),
            (1, &json!({"missing": 1}))
        );
        assert_eq!(report["guards"][1]["filters"], slot::COUNT);
    }
}

#[test]
fn followers_are_listed_and_a_dead_one_fails_the_check() {
    let server = Server::start();
    let mut client = server.client();
    let mut await_state = |heartbeat: Option<&str>, status: i32, state: &str| {
        eventually(state, || {
            heartbeat.map(|words| client.ok(format!("CACHEGUARD.HEARTBEAT shop {words}")));
            let (exit, report) = report(&server.url(), "");
            let shown = report["followers"][0]["state"].as_str().unwrap_or("none");
            (exit, shown) == (status, state)
        });
    };
    await_state(Some("20"), 0, "following");
    await_state(Some("60000"), 0, "behind");
    await_state(None, 1, "down");
    let text = expect(1, &mut cacheguard(&server.url(), "status")).stdout;
    assert!(
        text.contains("60.0 s") && text.trim().ends_with("s ago  DOWN"),
        "{text}"
    );
    await_state(Some("0 RETIRE"), 0, "none");
}

#[test]
fn a_guard_that_finds_itself_wrong_fails_the_check() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["GUARD.ADD users 1", "GUARD.ARM users"]);
    let token = eventually_some("a blocked read is let through", || {
        let reads = client.pipeline(["CACHE.LOCKGET user:2 GUARD users 2"; 100]);
        let mut reads = reads.iter().map(|reply| reply.read());
        reads
            .find(|read| read.status == "load")
            .map(|read| read.token())
    });
    client.ok(format!("CACHE.FILL user:2 {token} row"));
    let (status, report) = report(&server.url(), "users");
    assert_eq!(
        (status, &report["guards"][0]["faults"]),
        (1, &json!({"a row was missing": 1}))
    );
}
