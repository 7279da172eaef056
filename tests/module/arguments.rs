//! Arguments that are missing, surplus, repeated, at odds or too long.

use testkit::{Call, Server, ServerBuilder, cmd, split_words};

use crate::frozen;

#[test]
fn a_call_that_is_cut_short_or_goes_on_is_refused_and_changes_nothing() {
    let (server, _clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    let takes_more_items = ["GUARD.ADD", "GUARD.MEXISTS", "GUARD.DEL"];
    for call in Call::basic() {
        let line = call.prepare(&mut client);
        let (words, before) = (split_words(&line), server.digest());
        let is_whole = |length: &usize| words[*length] == b"GUARD";
        for length in (1..words.len()).filter(|length| !is_whole(length)) {
            assert!(client.error(&words[..length]).starts_with("ERR "));
        }
        if !takes_more_items.contains(&call.name()) {
            assert!(client.error(format!("{line} surplus")).starts_with("ERR "));
        }
        assert_eq!(server.digest(), before);
    }
}

#[test]
fn an_error_names_the_option_at_fault() {
    let server = Server::start();
    let mut client = server.client();
    let long = "x".repeat(1025);
    for (line, message) in [
        ("CACHE.LOCKGET k LEASE", "LEASE is missing a value"),
        ("CACHE.LOCKGET k BUDGET db", "BUDGET is missing a value"),
        ("CACHE.LOCKGET k LEASE 1 lease 1", "LEASE is given twice"),
        ("CACHE.LOCKGET k LEESE 1", "unknown option 'LEESE'"),
        (
            "CACHE.LOCKGET k BUDGET LONG 1",
            "BUDGET must be at most 1024",
        ),
        ("CACHE.SET k v EX 1 PERSIST", "EX and PERSIST can't"),
        ("GUARD.CREATE k BLOOM CUCKOO", "BLOOM and CUCKOO can't"),
        ("GUARD.CREATE k CUCKOO COMPACT", "COMPACT"),
        ("LOCK.ACQUIRE k me 1 SHARED PERMITS 2", "SHARED and PERMITS"),
        ("LOCK.ACQUIRE k LONG 1", "owner must be at most 1024"),
        ("SEQ.CREATE k RATE 1 NOSKIP", "RATE and NOSKIP can't"),
        ("SEQ.CREATE k PREFIX LONG", "PREFIX must be at most 1024"),
        ("SEQ.CREATE k PERIOD day", "PERIOD needs TZ"),
        ("SEQ.CREATE k PERIOD week TZ UTC", "PERIOD must be one of"),
        ("SEQ.CREATE k PERIOD day TZ Mars", "TZ must be"),
    ] {
        let error = client.error(line.replace("LONG", &long));
        assert!(
            error.starts_with("ERR ") && error.contains(message),
            "{error}"
        );
    }
    assert_eq!(client.int("DBSIZE"), 0);
}

#[test]
fn a_users_bytes_stay_short_text_in_an_error() {
    let server = Server::start();
    let mut client = server.client();
    let option = b"%s\0\r\n+OK\xff".repeat(10_000);
    let error = client.error(cmd!["CACHE.GET", "k", option]);
    assert!(error.starts_with(r"ERR unknown option '%s\x00\r\n+OK\xff"));
    assert!(error.len() < 600);
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn options_come_in_any_order_and_any_case() {
    let (server, _clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    client.ok("CACHE.SET a v PX 900 STALE 50 JITTER 0 IDLE 70 VERSION 2");
    client.ok("cache.set b v version 2 Idle 70 jitter 0 stale 50 pX 900");
    assert_eq!(client.bytes("DUMP a"), client.bytes("DUMP b"));
}
