//! Counting, the form of a number, ranges, `ADVANCE` and the integer's end.

use testkit::{Reply, Server, frozen};

use crate::create;

const MAX: i64 = i64::MAX;

#[test]
fn a_missing_sequence_is_an_error_and_never_a_restart() {
    let server = Server::start();
    let mut client = server.client();
    create(&mut client, "");
    client.int("SEQ.NEXT serial");
    client.int("DEL serial");
    for command in [
        "SEQ.NEXT serial",
        "SEQ.RANGE serial 2",
        "SEQ.ADVANCE serial 5",
    ] {
        assert!(client.error(command).starts_with("NOSEQ "), "{command}");
    }
    assert_eq!(client.call("SEQ.INFO serial"), Reply::Nil);
    assert_eq!(client.int("DBSIZE"), 0);
}

#[test]
fn creating_it_again_changes_nothing() {
    let server = Server::start();
    let mut client = server.client();
    create(&mut client, "");
    assert_eq!(client.int("SEQ.NEXT serial"), 1);
    assert_eq!(client.int("SEQ.CREATE serial"), 0);
    assert_eq!(client.int("SEQ.CREATE serial START 500 PREFIX X"), 0);
    assert_eq!(client.int("SEQ.NEXT serial"), 2);
}

#[test]
fn plain_numbers_are_integers_from_start() {
    let server = Server::start();
    let mut client = server.client();
    for (options, first) in [("", 1), ("START 0", 0), ("NOSKIP start 1000", 1000)] {
        create(&mut client, options);
        assert_eq!(client.int("SEQ.NEXT serial"), first);
        assert_eq!(
            client.ok("SEQ.RANGE serial 10").ints(),
            [first + 1, first + 10]
        );
        assert_eq!(client.ok("SEQ.RANGE serial 1").ints(), [first + 11; 2]);
        assert_eq!(client.int("SEQ.NEXT serial"), first + 12);
    }
}

#[test]
fn a_prefix_a_width_or_a_period_makes_text() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    for (options, expected) in [
        ("PREFIX INV-", "INV-1 INV-2 INV-11"),
        ("PREFIX '%s %d'", "%s %d1 %s %d2 %s %d11"),
        ("WIDTH 1", "1 2 11"),
        ("WIDTH 4", "0001 0002 0011"),
        ("WIDTH 2 START 98", "98 99 108"),
        ("PERIOD year TZ UTC", "20401 20402 204011"),
        (
            "period MONTH tz UTC width 3",
            "204001001 204001002 204001011",
        ),
        (
            "WIDTH 6 PERIOD day TZ UTC START 123 PREFIX ORD",
            "ORD20400102000123 ORD20400102000124 ORD20400102000133",
        ),
    ] {
        create(&mut client, options);
        let mut texts = vec![client.text("SEQ.NEXT serial")];
        texts.extend(
            client
                .ok("SEQ.RANGE serial 10")
                .array()
                .iter()
                .map(Reply::text),
        );
        assert_eq!(texts.join(" "), expected);
    }
}

#[test]
fn the_longest_prefix_of_any_bytes_and_the_widest_number_fit() {
    let server = Server::start();
    let mut client = server.client();
    let prefix = b"\xff\0\r\n".repeat(256);
    client.int(testkit::cmd![
        "SEQ.CREATE",
        "serial",
        "PREFIX",
        prefix,
        "WIDTH",
        64
    ]);
    client.ok("DEBUG RELOAD");
    let expected = [&prefix[..], &[b'0'; 63], b"1"].concat();
    assert_eq!(client.bytes("SEQ.NEXT serial"), expected);
}

#[test]
fn advance_only_ever_raises_the_counter() {
    let server = Server::start();
    let mut client = server.client();
    create(&mut client, "START 10 WIDTH 4");
    for (floor, counter, next) in [
        (3, 9, "0010"),
        (500, 500, "0501"),
        (501, 501, "0502"),
        (0, 502, "0503"),
    ] {
        assert_eq!(client.int(format!("SEQ.ADVANCE serial {floor}")), counter);
        assert_eq!(client.text("SEQ.NEXT serial"), next);
    }
}

#[test]
fn the_last_integer_is_issued_once_and_then_there_is_a_clear_error() {
    let server = Server::start();
    let mut client = server.client();
    for options in ["", "NOSKIP"] {
        create(&mut client, options);
        client.int(format!("SEQ.ADVANCE serial {}", MAX - 3));
        assert!(client.error("SEQ.RANGE serial 4").starts_with("ERR "));
        assert_eq!(client.ok("SEQ.RANGE serial 2").ints(), [MAX - 2, MAX - 1]);
        assert_eq!(client.int("SEQ.NEXT serial"), MAX);
        client.ok("DEBUG RELOAD");
        for command in ["SEQ.NEXT serial", "SEQ.RANGE serial 1"] {
            let error = client.error(command);
            assert!(
                error.starts_with("ERR ") && error.contains(&MAX.to_string()),
                "{error}"
            );
        }
        assert_eq!(client.int("SEQ.ADVANCE serial 1"), MAX);
    }
}

#[test]
fn a_used_up_period_is_followed_by_a_fresh_one() {
    let (clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, &format!("START {MAX} PERIOD day TZ UTC"));
    assert_eq!(client.text("SEQ.NEXT serial"), format!("20400102{MAX}"));
    client.error("SEQ.NEXT serial");
    clock.set("2040-01-03T00:00:00Z");
    assert_eq!(client.text("SEQ.NEXT serial"), format!("20400103{MAX}"));
}

#[test]
fn info_describes_the_sequence() {
    let (clock, server) = frozen();
    let (mut old, mut new) = (server.client(), server.client().resp3());
    create(
        &mut old,
        "START 5 PREFIX A WIDTH 3 PERIOD day TZ Asia/Tokyo RATE 70",
    );
    old.ok("SEQ.RANGE serial 3");
    let (flat, map) = (old.call("SEQ.INFO serial"), new.call("SEQ.INFO serial"));
    assert!(matches!((&flat, &map), (Reply::Array(_), Reply::Map(_))));
    let info = map.map();
    assert_eq!(flat.map(), info);
    for (field, number) in [("counter", 7), ("start", 5), ("width", 3), ("rate", 70)] {
        assert_eq!(info[field], number, "{field}");
    }
    for (field, text) in [("prefix", "A"), ("period", "day"), ("tz", "Asia/Tokyo")] {
        assert_eq!(info[field], text, "{field}");
    }
    assert_eq!(info["current-period"], "20400102");

    clock.step(86_400_000);
    let info = old.map("SEQ.INFO serial");
    assert_eq!(info["current-period"], "20400103");
    assert_eq!(info["counter"], 4);
}

#[test]
fn info_shows_nil_for_what_does_not_apply() {
    let server = Server::start();
    let mut client = server.client();
    create(&mut client, "NOSKIP");
    let info = client.map("SEQ.INFO serial");
    for field in ["prefix", "width", "period", "tz", "current-period", "rate"] {
        assert_eq!(info[field], Reply::Nil, "{field}");
    }
}
