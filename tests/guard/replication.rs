//! Replicas, the AOF and recoveries.

use testkit::Trio;

use crate::limits::add_until_refused;
use crate::rebuild::assert_void;
use crate::*;

/// The limits are the primary's alone, so the others must follow its outcomes.
#[test]
fn replica_and_files_agree_after_every_command_failing_ones_too() {
    let trio = Trio::start();
    let mut client = trio.client();
    client.ok("CONFIG SET cacheguard.max-filter-bytes 1mb");
    let (few, too_many) = (joined(0..500, " "), joined(0..100_000, " "));
    let too_many_lines = format!("\"{}\"", joined(0..100_000, "\\n"));
    let mut token = 0;
    for (command, succeeds) in [
        ("ADD stray a".into(), true),
        ("CREATE f CUCKOO CAPACITY 100 ERROR 0.1".into(), true),
        ("ARM f".into(), false),
        (format!("ADD f {few} {few}"), true),
        ("ARM f KEEP".into(), true),
        ("DEL f 1 1 2 stranger".into(), true),
        ("REBUILD f BLOOM ERROR 1e-9".into(), true),
        (format!("LOAD f # {too_many_lines}"), false),
        ("REBUILD f BLOOM ERROR 1e-9".into(), true),
        (format!("ADD f {too_many}"), true),
        ("REBUILD f COMPACT".into(), true),
        ("CANCEL f #".into(), true),
        ("DEL f".into(), false),
        ("REBUILD f CAPACITY 100000000".into(), false),
        ("REBUILD new ERROR 1e-9".into(), true),
        (r#"LOAD new # "\xef\xbb\xbfa\r\nb""#.into(), true),
        ("ARM new TOKEN #".into(), true),
        ("REBUILD new ERROR 0.1".into(), true),
        ("ADD new a".into(), true),
        (format!("ADD new {too_many}"), false),
        ("DISARM f".into(), true),
    ] {
        let reply = client.call(format!(
            "GUARD.{}",
            command.replace('#', &token.to_string())
        ));
        assert_eq!(!reply.is_error(), succeeds, "{command:.40}: {reply:?}");
        if succeeds && command.starts_with("REBUILD") {
            token = reply.int();
        }
        trio.assert_same_digest();
    }
    trio.assert_rewrites_agree();
}

#[test]
fn a_replica_with_lower_limits_still_follows() {
    let trio = Trio::start();
    trio.replica
        .client()
        .ok("CONFIG SET cacheguard.max-filter-bytes 1mb maxmemory 1");
    let mut client = trio.client();
    for layout in LAYOUTS {
        armed(
            &mut client,
            &format!("{layout} CAPACITY 120000"),
            0..121_000,
        );
        assert!(info(&mut client, "bytes").int() > 1 << 20);
        trio.assert_replica_agrees();
    }
}

#[test]
fn a_refusal_for_maxmemory_disarms_the_replica_and_the_aof() {
    let trio = Trio::start();
    let mut client = trio.client();
    armed(&mut client, "", 0..10);
    client.ok("GUARD.ARM f KEEP");
    client.ok("CONFIG SET maxmemory 1");
    add_until_refused(&mut client, 10);
    trio.assert_same_digest();
    assert_eq!(verdict_on_stranger(&mut trio.replica.client()), "unguarded");
}

#[test]
fn a_command_that_changes_nothing_is_not_replicated() {
    let trio = Trio::start();
    let mut client = trio.client();
    armed(&mut client, "", 0..10);
    client.ok("GUARD.CREATE c CUCKOO");
    let before = trio.changes_replicated();
    for command in [
        "ADD f 1",
        "CREATE f",
        "ARM f",
        "CANCEL f 1",
        "DEL c a",
        "DEL none a",
        "DISARM none",
    ] {
        client.ok(format!("GUARD.{command}"));
        assert_eq!(trio.changes_replicated(), before, "{command}");
    }
}

#[test]
fn a_replica_blocks_only_with_keep() {
    let trio = Trio::start();
    let (mut primary, mut replica) = (trio.client(), trio.replica.client());
    armed(&mut primary, "", 0..10);
    trio.sync();
    assert_eq!(replica.ok("GUARD.MEXISTS f 1 stranger").ints(), [1, 0]);
    assert_eq!(verdict_on_stranger(&mut replica), "unguarded");
    assert_eq!(replica.read("GUARD.GET f key stranger").status, "unguarded");
    assert_eq!(info(&mut replica, "blocking"), 0);
    assert!(info(&mut replica, "reason").text().contains("replica"));
    assert!(
        replica
            .error("GUARD.ADD f stranger")
            .starts_with("READONLY")
    );

    primary.ok("GUARD.ARM f KEEP");
    trio.sync();
    assert_eq!(verdict_on_stranger(&mut replica), "blocked");
    assert_eq!(replica.read("GUARD.GET f key stranger").status, "blocked");
    assert_eq!(info(&mut replica, "blocking"), 1);
}

/// Arms `f` and starts its rebuild, and arms `kept` with `KEEP`.
fn prepare_for_recovery(client: &mut Client) -> i64 {
    armed(client, "", 0..10);
    client.ok("COPY f kept");
    client.ok("GUARD.ARM kept KEEP");
    client.int("GUARD.REBUILD f")
}

fn assert_recovered(client: &mut Client, token: i64) {
    assert_eq!(verdict_on_stranger(client), "unguarded");
    assert_eq!(client.text("GUARD.CHECK kept stranger"), "blocked");
    assert_eq!(info(client, "rebuild-due"), 1);
    assert!(!info(client, "reason").is_nil());
    assert_holds(client, 0..10);
    assert_void(client, token);
}

#[test]
fn a_promotion_disarms_guards_without_keep() {
    let trio = Trio::start();
    let token = prepare_for_recovery(&mut trio.client());
    trio.sync();
    let mut promoted = trio.replica.client();
    promoted.ok("REPLICAOF NO ONE");
    assert_recovered(&mut promoted, token);
}

#[test]
fn a_crash_disarms_guards_without_keep_and_a_clean_restart_does_not() {
    let (mut server, mut client) = start();
    let token = prepare_for_recovery(&mut client);
    server.shutdown("SAVE");
    server.restart();
    let mut client = server.client();
    assert_eq!(verdict_on_stranger(&mut client), "blocked");
    load(&mut client, token, 0..10);
    client.ok("GUARD.ADD f stranger");
    server.restart();
    assert_recovered(&mut server.client(), token);
}
