//! `cacheguard status`.

use cacheguard_client::slot::{self, Shards};
use serde_json::json;
use testkit::{Cluster, Server, cmd, eventually, eventually_some};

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

#[test]
fn prefixes_are_summed_over_a_cluster_and_ranked() {
    let cluster = Cluster::start();
    let mut client = cluster.client();
    let mut load = |key: &str, value: &str, pause_ms| {
        let read = client.ok(format!("CACHE.LOCKGET {key} LEASE 600000 MINFRESH 900000"));
        std::thread::sleep(std::time::Duration::from_millis(pause_ms));
        client.ok(format!(
            "CACHE.FILL {key} {} {value} PX 600000",
            read.read().token()
        ));
    };
    (0..30).for_each(|id| load(&format!("user:{id}"), "row", 0));
    load("report:1", "old", 50);
    load("report:1", "new", 50);

    let (_, report) = report(&cluster.url(), "");
    let row = |at: usize| ["prefix", "loads", "silent_changes"].map(|f| &report["prefixes"][at][f]);
    assert_eq!(
        json!([row(0), row(1)]),
        json!([["user", 30, 0], ["report", 2, 1]])
    );
    assert_eq!(report["silent_changes"], 1);
    let mean_ms = |at: usize| {
        let field = |name| report["prefixes"][at][name].as_f64().unwrap();
        field("load_ms") / field("loads")
    };
    assert!(mean_ms(1) >= 49.0);
    let slowest = if mean_ms(1) > mean_ms(0) {
        "report"
    } else {
        "user"
    };
    let text = expect(0, &mut cacheguard(&cluster.url(), "status")).stdout;
    let first_of = |title| {
        let row = text.split_once(title).unwrap().1.lines().nth(1).unwrap();
        row.split(' ').next().unwrap()
    };
    assert_eq!(
        ["BUSIEST", "SLOWEST", "MOST SILENT"].map(first_of),
        ["user", slowest, "report"]
    );
}

#[test]
fn any_prefix_is_shown_as_text_of_its_own() {
    let server = Server::start();
    let mut client = server.client();
    let mut hit =
        |key: &[u8]| client.pipeline([cmd!["CACHE.SET", key, "v"], cmd!["CACHE.GET", key]]);
    let cases: [(&[u8], &str); 9] = [
        (b"\x1b[2J:1", r"\u{1b}[2J"),
        (b"\xfe:1", r"\xfe"),
        (b"\xff:1", r"\xff"),
        (br"\xff:1", r"\\xff"),
        (b"a:1", "a"),
        (b"a :1", r"a\x20"),
        ("\u{202e}a:1".as_bytes(), r"\u{202e}a"),
        ("用户:1".as_bytes(), "用户"),
        (b"no-colon", ":none"),
    ];
    cases.iter().for_each(|(key, _)| drop(hit(key)));
    let text = expect(0, &mut cacheguard(&server.url(), "status")).stdout;
    assert!(
        text.contains(cases[0].1) && !text.contains('\x1b'),
        "{text}"
    );
    (0..300).for_each(|number| drop(hit(format!("p{number}:1").as_bytes())));
    let (_, report) = report(&server.url(), "");
    for label in cases.map(|(_, label)| label).into_iter().chain([":other"]) {
        let rows = report["prefixes"].as_array().unwrap();
        assert!(rows.iter().any(|row| row["prefix"] == label), "{label}");
    }
}

#[test]
fn a_user_who_may_not_read_the_prefixes_gets_the_rest() {
    let server = Server::with("--user check on >pw ~* +info +scan +cacheguard.followers");
    let (status, report) = report(&server.url().replace("//", "//check:pw@"), "");
    assert_eq!((status, &report["prefixes"]), (0, &json!([])));
}
