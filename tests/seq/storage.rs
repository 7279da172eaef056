//! Replicas, the AOF and the RDB hold what the primary holds.

use testkit::{Clock, Server, Trio, cmd, frozen};

use crate::create;

/// Every kind of write, refusals and failures among them.
const WRITES: &str = "\
    SEQ.CREATE plain NOSKIP
    SEQ.CREATE daily PREFIX ORD WIDTH 6 START 5 PERIOD day TZ Asia/Shanghai RATE 10
    SEQ.CREATE daily
    SEQ.NEXT plain
    SEQ.NEXT daily
    SEQ.RANGE daily 9
    SEQ.RANGE daily 11
    SEQ.ADVANCE daily 500
    SEQ.ADVANCE daily 0
    SEQ.INFO daily
    SEQ.ADVANCE plain 9223372036854775807
    SEQ.NEXT plain
    RENAME daily renamed
    SEQ.NEXT renamed";

#[test]
fn all_copies_agree_after_every_command_whatever_their_own_clocks_say() {
    for step_ms in [0, 86_400_000] {
        let clock = Clock::running();
        clock.set("2001-01-01T00:00:00Z");
        let options = Server::builder().args("--appendonly yes --appendfsync no");
        let primary = options.clock(&clock).start();
        let trio = Trio {
            replica: primary.start_replica(),
            primary,
        };
        for command in WRITES.lines() {
            clock.step(step_ms);
            trio.client().call(command);
            trio.assert_same_digest();
        }
        assert_eq!(trio.replica.client().int("DBSIZE"), 2);
        trio.assert_rewrites_agree();
    }
}

#[test]
fn the_digest_sees_the_options_and_the_counter() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    let mut digests = Vec::new();
    for options in [
        "",
        "START 2",
        "PREFIX A",
        "WIDTH 2",
        "RATE 5",
        "NOSKIP",
        "PERIOD day TZ UTC",
        "PERIOD year TZ UTC",
        "PERIOD year TZ Europe/London",
    ] {
        create(&mut client, options);
        for _ in 0..2 {
            assert!(!digests.contains(&server.digest()), "{options}");
            digests.push(server.digest());
            client.ok("SEQ.NEXT serial");
        }
    }
}

#[test]
fn replies_that_change_nothing_write_nothing() {
    let trio = Trio::start();
    let mut client = trio.client();
    create(&mut client, "START 10 RATE 5");
    let before = trio.changes_replicated();
    client.pipeline([
        "SEQ.CREATE serial",
        "SEQ.ADVANCE serial 9",
        "SEQ.RANGE serial 6",
        "SEQ.INFO serial",
        "SEQ.NEXT missing",
    ]);
    assert_eq!(trio.changes_replicated(), before);
}

#[test]
fn a_sequence_moved_to_another_server_carries_on() {
    let (source, target) = (Server::start(), Server::start());
    let (mut from, mut to) = (source.client(), target.client());
    create(&mut from, "PREFIX A WIDTH 3");
    from.ok("SEQ.RANGE serial 41");
    to.ok(cmd!["RESTORE", "serial", 0, from.bytes("DUMP serial")]);
    assert_eq!(to.text("SEQ.NEXT serial"), "A042");
}
