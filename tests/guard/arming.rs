//! When a guard blocks: `ARM`, `DISARM`, `CHECK` and `GET`.

use crate::*;

#[track_caller]
fn assert_blocks_nothing(client: &mut Client) {
    assert_eq!(verdict_on_stranger(client), "unguarded");
    assert_eq!(client.text("GUARD.CHECK f 1"), "unguarded");
    assert_eq!(client.read("GUARD.GET f key stranger").status, "unguarded");
    assert_eq!(
        client.read("CACHE.LOCKGET key GUARD f stranger").status,
        "load"
    );
    client.ok("DEL key");
}

#[test]
fn an_armed_guard_blocks_strangers_until_they_are_added() {
    let (_server, mut client) = start();
    for layout in LAYOUTS {
        armed(&mut client, layout, 0..10);
        assert_eq!(client.text("GUARD.CHECK f 1"), "pass");
        assert_eq!(verdict_on_stranger(&mut client), "blocked");
        let read = client.read("GUARD.GET f key stranger");
        assert_eq!((read.pair(), read.number), (("blocked", None), 0));
        assert_eq!(
            client.read("CACHE.LOCKGET key GUARD f stranger").status,
            "blocked"
        );
        assert_eq!(client.int("DBSIZE"), 1, "a blocked read leaves no key");

        client.ok("GUARD.ADD f stranger");
        assert_eq!(verdict_on_stranger(&mut client), "pass");
        assert_eq!(client.read("GUARD.GET f key stranger").status, "miss");
    }
}

#[test]
fn a_missing_deleted_expired_or_stray_filter_blocks_nothing() {
    let (_server, mut client) = start();
    assert_blocks_nothing(&mut client);
    for loss in [
        "DEL f",
        "UNLINK f",
        "FLUSHALL",
        "PEXPIREAT f 1",
        "RENAME f other",
    ] {
        armed(&mut client, "", 0..10);
        client.ok(loss);
        assert_blocks_nothing(&mut client);
        assert_eq!(client.int("GUARD.ADD f stray"), 1);
        assert_blocks_nothing(&mut client);
    }
}

#[test]
fn get_serves_what_is_cached_before_it_asks_the_guard() {
    let (_server, mut client) = start();
    armed(&mut client, "", 0..10);
    client.ok("SET plain old");
    client.ok("CACHE.SET entry new");
    let token = client.read("CACHE.LOCKGET gone").token();
    client.ok(format!("CACHE.ABSENT gone {token}"));
    client.ok("CACHE.BEGINWRITE marked 600000");
    for filter in ["f", "missing"] {
        for (key, expected) in [
            ("plain", ("hit", Some("old"))),
            ("entry", ("hit", Some("new"))),
            ("gone", ("absent", None)),
            ("marked", ("busy", None)),
        ] {
            assert_eq!(
                client.read(["GUARD.GET", filter, key, "stranger"]).pair(),
                expected
            );
        }
    }
}

#[test]
fn arm_refuses_a_filter_with_too_few_items() {
    let (_server, mut client) = start();
    assert_refused(&mut client, "GUARD.ARM f", "NOFILTER", "filter");
    client.ok("GUARD.CREATE f ERROR 1e-9");
    assert_refused(&mut client, "GUARD.ARM f", "ERR", "MINITEMS");
    assert_eq!(client.int("GUARD.ARM f MINITEMS 0"), 0);
    assert_eq!(verdict_on_stranger(&mut client), "blocked");

    client.ok("GUARD.DISARM f");
    add(&mut client, 0..10);
    assert_refused(&mut client, "GUARD.ARM f MINITEMS 11", "ERR", "MINITEMS");
    assert_eq!(client.int("GUARD.ARM f MINITEMS 10"), 10);
}

#[test]
fn info_tells_whether_the_guard_blocks_and_why_not() {
    let (_server, mut client) = start();
    client.ok("GUARD.CREATE f ERROR 1e-9");
    let mut reasons = Vec::new();
    for (command, armed, keep) in [
        ("GUARD.ADD f 1", false, 0),
        ("GUARD.ARM f KEEP", true, 1),
        ("GUARD.ARM f", true, 0),
        ("GUARD.DISARM f", false, 0),
    ] {
        client.ok(command);
        let info = client.map("GUARD.INFO f");
        assert_eq!(info["state"], if armed { "armed" } else { "disarmed" });
        assert_eq!(
            [&info["blocking"], &info["keep"]].map(Reply::int),
            [armed.into(), keep]
        );
        assert_eq!(info["reason"].is_nil(), armed);
        if !armed {
            assert_blocks_nothing(&mut client);
            assert_eq!(client.ok("GUARD.MEXISTS f 1 2").ints(), [1, 0]);
            reasons.push(info["reason"].text());
        }
    }
    assert_ne!(reasons[0], reasons[1]);
}
