//! `CREATE`, `ADD`, `EXISTS`, `MEXISTS` and `INFO`.

use testkit::cmd;

use crate::*;

#[test]
fn create_takes_options_in_any_order_and_case_and_fills_in_the_rest() {
    let (_server, mut client) = start();
    for (options, kind, layout, capacity, error) in [
        ("", "bloom", "blocked", 10_000, 0.01),
        ("BLOOM ERROR 0.5 CAPACITY 1", "bloom", "blocked", 1, 0.5),
        ("compact Error 1e-9 bloom", "bloom", "compact", 10_000, 1e-9),
        ("CUCKOO", "cuckoo", "packed", 10_000, 0.0001),
        (
            "capacity 123456 cuckoo error .02",
            "cuckoo",
            "packed",
            123_456,
            0.02,
        ),
    ] {
        assert_eq!(client.int(format!("GUARD.CREATE f {options}")), 1);
        let info = client.map("GUARD.INFO f");
        assert_eq!(info["kind"], kind);
        assert_eq!(info["layout"], layout);
        assert_eq!(info["capacity"], capacity);
        assert_eq!(info["error"].float(), error);
        assert_eq!(info["items"], 0);
        assert_eq!(client.text("TYPE f"), "cg-filter");
        client.ok("DEL f");
    }
}

#[test]
fn create_leaves_an_existing_filter_alone() {
    let (server, mut client) = start();
    armed(&mut client, "", 0..10);
    let before = server.digest();
    assert_eq!(client.int("GUARD.CREATE f CUCKOO CAPACITY 5"), 0);
    assert_eq!(server.digest(), before);
}

#[test]
fn items_are_opaque_bytes_and_answers_come_in_order() {
    let (_server, mut client) = start();
    let long = "x".repeat(1 << 20);
    for layout in LAYOUTS {
        client.ok(format!("GUARD.CREATE f {layout} ERROR 1e-9"));
        assert_eq!(client.int(r#"GUARD.ADD f a "" "\x00\xff" "b\n" a 1"#), 5);
        assert_eq!(client.int(cmd!["GUARD.ADD", "f", "a", long]), 1);
        let answers = client.ok(r#"GUARD.MEXISTS f A a "\x00" "" "\x00\xff" b "b\n" 01 1"#);
        assert_eq!(answers.ints(), [0, 1, 0, 1, 1, 0, 1, 0, 1]);
        assert_eq!(client.int(["GUARD.EXISTS", "f", &long]), 1);
        assert_eq!(client.int(["GUARD.EXISTS", "f", &long[1..]]), 0);
        client.ok("DEL f");
    }
}

#[test]
fn a_missing_filter_is_an_empty_set_and_reading_does_not_create_it() {
    let (_server, mut client) = start();
    assert_eq!(client.int("GUARD.EXISTS f a"), 0);
    assert_eq!(client.ok("GUARD.MEXISTS f a b").ints(), [0, 0]);
    assert_eq!(client.int("GUARD.DEL f a"), 0);
    assert_eq!(client.int("GUARD.CANCEL f 1"), 0);
    assert_eq!(client.text("GUARD.DISARM f"), "OK");
    assert!(client.ok("GUARD.INFO f").is_nil());
    assert_eq!(client.int("DBSIZE"), 0);
}

#[test]
fn info_follows_a_filter_as_it_fills_and_grows() {
    let (_server, mut client) = start();
    for layout in LAYOUTS {
        client.ok(format!("GUARD.CREATE f {layout} CAPACITY 1000 ERROR 0.01"));
        let items = add(&mut client, 0..500);
        let half = client.map("GUARD.INFO f");
        assert_eq!(half["items"], items);
        assert!((half["fill"].float() - items as f64 / 1000.0).abs() < 0.001);
        assert_eq!(
            [&half["layers"], &half["rebuild-due"]].map(Reply::int),
            [1, 0]
        );

        add(&mut client, 500..100_000);
        let grown = client.map("GUARD.INFO f");
        assert!(grown["layers"].int() > 1 && grown["capacity"].int() >= grown["items"].int());
        assert!(grown["bytes"].int() > 50 * half["bytes"].int());
        assert_eq!(grown["rebuild-due"], 1);
        assert_holds(&mut client, 0..100_000);
        let measured = count_present(&mut client, 100_000..200_000) as f64 / 1e5;
        let estimated = grown["estimated-error"].float();
        assert!(
            measured < 0.01 && (measured / estimated - 1.0).abs() < 0.35,
            "{measured} {estimated}"
        );
        client.ok("DEL f");
    }
}

#[test]
fn each_filter_and_each_generation_has_its_own_false_positives() {
    let (_server, mut client) = start();
    let mut seen = Vec::new();
    for round in 0..4 {
        if round < 2 {
            client.ok("DEL f");
        }
        let token = client.int("GUARD.REBUILD f CAPACITY 2000 ERROR 0.5");
        load(&mut client, token, 0..1000);
        client.ok(format!("GUARD.ARM f TOKEN {token}"));
        let answers = in_batches(&mut client, "GUARD.MEXISTS", 1000..9000);
        assert!(!seen.contains(&answers));
        seen.push(answers);
    }
}

#[test]
fn resp3_gets_a_map_and_the_same_answers() {
    let (server, mut resp2) = start();
    let mut resp3 = server.client().resp3();
    armed(&mut resp2, "", 0..10);
    assert!(matches!(resp2.ok("GUARD.INFO f"), Reply::Array(_)));
    assert!(matches!(resp3.ok("GUARD.INFO f"), Reply::Map(_)));
    assert!(resp3.ok("GUARD.INFO missing").is_nil());
    let many = format!("GUARD.MEXISTS f {}", joined(0..300, " "));
    for command in [
        "GUARD.EXISTS f 1",
        "GUARD.MEXISTS f 1 x",
        &many,
        "GUARD.CHECK f x",
        "GUARD.GET f k 1",
    ] {
        assert_eq!(resp3.ok(command), resp2.ok(command));
    }
}

#[test]
fn only_a_change_is_announced_or_breaks_a_watch() {
    let (server, mut client) = start_with("--notify-keyspace-events Kd");
    let [mut listener, mut watcher] = [server.client(), server.client()];
    listener.ok("SUBSCRIBE __keyspace@0__:f");
    client.ok("GUARD.ADD f a");
    watcher.ok("WATCH f");
    for command in [
        "ADD f a",
        "CREATE f",
        "CANCEL f 1",
        "EXISTS f a",
        "CHECK f a",
        "INFO f",
    ] {
        client.ok(format!("GUARD.{command}"));
    }
    assert!(!watcher.pipeline(["MULTI", "EXEC"])[1].is_nil());

    let mut expect_event = |event| assert_eq!(listener.receive().array()[2], event);
    expect_event("guard.create");
    expect_event("guard.add");
    let mut change = |command: &str, event| {
        watcher.ok("WATCH f");
        let reply = client.ok(command);
        expect_event(event);
        assert!(watcher.pipeline(["MULTI", "EXEC"])[1].is_nil(), "{command}");
        reply
    };
    let token = change("GUARD.REBUILD f CUCKOO", "guard.rebuild").int();
    change(&format!("GUARD.LOAD f {token} a"), "guard.load");
    change(&format!("GUARD.ARM f TOKEN {token}"), "guard.arm");
    change("GUARD.DEL f a", "guard.del");
    change("GUARD.DISARM f", "guard.disarm");
    let token = change("GUARD.REBUILD f", "guard.rebuild").int();
    change(&format!("GUARD.CANCEL f {token}"), "guard.cancel");
}
