//! How long a value stays fresh, and how long it stays at all.

use std::collections::BTreeSet;

use testkit::{Server, cmd, frozen};

use crate::timeline::play;

#[test]
fn every_way_to_give_a_lifetime() {
    play(
        "
        CACHE.SET k v EX 2            -> 1
        CACHE.GET k                   -> hit v 2000
        CACHE.SET k v PX 30           -> 1
        CACHE.GET k                   -> hit v 30
        CACHE.SET k v EXAT 2208988804 -> 1
        CACHE.GET k                   -> hit v 4000
        CACHE.SET k v PERSIST         -> 1
        CACHE.GET k                   -> hit v -1
        PTTL k                        -> -1
        CACHE.SET k v PXAT @500       -> 1
        PTTL k                        -> 500
        at 499
        CACHE.GET k                   -> hit v 1
        at 500
        CACHE.GET k                   -> miss - 0
        ",
    );
}

#[test]
fn a_deadline_in_the_past_drops_the_old_value() {
    play(
        "
        CACHE.SET k old
        CACHE.SET k new PXAT @-1
        CACHE.GET k -> miss - 0
        EXISTS k    -> 0
        ",
    );
}

#[test]
fn the_keys_ttl_follows_from_the_entry() {
    play(
        "
        CACHE.SET k v PX 1000
        PERSIST k       -> 1
        at 1000
        CACHE.GET k     -> miss - 0
        CACHE.LOCKGET k -> load - $a
        PEXPIRE k 5     -> 1
        CACHE.FILL k $a v
        PTTL k          -> 300000
        ",
    );
}

#[test]
fn a_value_kept_for_ever_is_never_refreshed() {
    play(
        "
        CACHE.SET k v PERSIST STALE 5
        at 999999999
        CACHE.LOCKGET k MINFRESH 1000 -> hit v -1
        ",
    );
}

#[test]
fn in_the_stale_window_one_reader_refreshes_and_the_others_use_the_old_value() {
    play(
        "
        CACHE.SET k old PX 1000 STALE 500
        at 999
        CACHE.LOCKGET k              -> hit old 1
        at 1000
        CACHE.GET k                  -> stale old 0
        CACHE.GET k NOSTALE          -> miss - 0
        CACHE.INFO k                 -> has state=stale fresh-ms=0 ttl-ms=500
        CACHE.LOCKGET k              -> refresh old $a
        B: CACHE.LOCKGET k WAIT 5000 -> stale old 0
        B: CACHE.LOCKGET k NOSTALE   -> busy - *
        at 1499
        CACHE.LOCKGET k              -> stale old 0
        at 1500
        CACHE.LOCKGET k              -> busy - *
        CACHE.FILL k $a new          -> 1
        CACHE.GET k                  -> hit new 300000
        ",
    );
}

#[test]
fn a_nostale_reader_loads_while_the_others_use_the_old_value() {
    play(
        "
        CACHE.SET k old PX 1 STALE 500
        at 1
        CACHE.LOCKGET k NOSTALE -> load - $a
        CACHE.LOCKGET k         -> stale old 0
        CACHE.ABSENT k $a       -> 1
        CACHE.LOCKGET k         -> absent - 0
        ",
    );
}

#[test]
fn an_idle_value_ends_unless_lockget_hits_it() {
    play(
        "
        CACHE.SET k v PERSIST IDLE 1000
        at 999
        CACHE.LOCKGET k    -> hit v 1000..1100
        at 1998
        CACHE.MLOCKGET 1 k -> hit v 1000..1100
        at 2997
        CACHE.GET k        -> hit v *
        at 3098
        CACHE.GET k        -> miss - 0
        ",
    );
}

#[test]
fn hits_never_carry_an_idle_value_past_its_lifetime() {
    play(
        "
        CACHE.SET k v PX 1500 IDLE 1000
        at 900
        CACHE.LOCKGET k -> hit v 600
        at 1500
        CACHE.LOCKGET k -> load - $a
        ",
    );
}

#[test]
fn notafter_ends_the_value_and_its_stale_window() {
    play(
        "
        CACHE.MLOCKGET 4 a b c d NOTAFTER @1000       -> load - $a load - $b load - $c load - $d
        CACHE.FILL a $a v PERSIST                     -> 1
        CACHE.FILL b $b v PX 500 STALE 9000 IDLE 9000 -> 1
        CACHE.ABSENT c $c                             -> 1
        at 999
        CACHE.LOCKGET a                               -> hit v 1
        CACHE.GET b                                   -> stale v 0
        CACHE.GET c                                   -> absent - 0
        CACHE.INVALIDATE a STALE 9000
        at 1000
        CACHE.GET a                                   -> miss - 0
        CACHE.GET b                                   -> miss - 0
        CACHE.GET c                                   -> miss - 0
        CACHE.FILL d $d late                          -> 0
        CACHE.LOCKGET d                               -> load - $next
        ",
    );
}

#[test]
fn notafter_belongs_to_each_lease() {
    play(
        "
        CACHE.LOCKGET k LEASE 100 NOTAFTER @1000 -> load - $today
        at 1000
        CACHE.LOCKGET k NOTAFTER @9000           -> load - $tomorrow
        CACHE.FILL k $today old                  -> 0
        CACHE.FILL k $tomorrow new               -> 1
        CACHE.GET k                              -> hit new 8000
        ",
    );
}

#[test]
fn jitter_spreads_lifetimes_downwards_and_spares_fixed_deadlines() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    let deadline = client.now_ms() + 100_000;
    for (lifetime, shortest) in [
        ("PX 100000".into(), 90_000),
        ("EX 100 JITTER 50".into(), 50_000),
        ("EX 100 JITTER 100".into(), 1),
        ("EX 100 JITTER 0".into(), 100_000),
        (format!("PXAT {deadline} JITTER 50"), 100_000),
        (format!("EXAT {}", deadline / 1000), 100_000),
    ] {
        let draw = |_| {
            client.ok(format!("CACHE.SET k v {lifetime}"));
            client.read("CACHE.GET k").number
        };
        let drawn: BTreeSet<i64> = (0..500).map(draw).collect();
        let tenth = (100_000 - shortest) / 10;
        let (least, most) = (drawn.first().unwrap(), drawn.last().unwrap());
        assert!((shortest..=shortest + tenth).contains(least), "{lifetime}");
        assert!((100_000 - tenth..=100_000).contains(most), "{lifetime}");
    }
}

#[test]
fn keys_and_values_are_any_bytes() {
    let server = Server::start();
    let mut client = server.client();
    let large: Vec<u8> = (0..=255).cycle().take(5 << 20).collect();
    for (key, value) in [(&b""[..], &b""[..]), (b"\0\xff\r\n", b"\0"), (b"k", &large)] {
        let token = client.read(cmd!["CACHE.LOCKGET", key]).token();
        assert_eq!(client.int(cmd!["CACHE.FILL", key, token, value]), 1);
        client.ok(cmd!["CACHE.INVALIDATE", key, "STALE", 60_000]);
        let read = client.ok(cmd!["CACHE.LOCKGET", key]);
        assert_eq!(read.array()[0], "refresh");
        assert!(read.array()[1].bytes() == value);
    }
}

#[test]
fn a_lease_does_not_undo_an_expire_that_shortened_the_value() {
    play(
        "
        CACHE.SET k v EX 100 STALE 5000 -> 1
        PEXPIRE k 200                   -> 1
        CACHE.LOCKGET k MINFRESH 200000 -> refresh v $lease
        at 199
        CACHE.GET k                     -> hit v 1
        at 200
        CACHE.GET k                     -> miss - 0
        CACHE.FILL k $lease new         -> 1
        ",
    );
}
