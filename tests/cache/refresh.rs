//! Reloading a value before it ends.

use testkit::frozen;

use crate::timeline::play;

#[test]
fn one_reader_refreshes_in_the_last_few_load_times() {
    play(
        "
        CACHE.LOCKGET k              -> load - $a
        at 200
        CACHE.FILL k $a old PX 10000
        at 9400
        CACHE.LOCKGET k              -> hit old 800
        at 9401
        CACHE.GET k                  -> hit old 799
        CACHE.LOCKGET k NOSTALE      -> refresh old $b
        CACHE.LOCKGET k              -> hit old 799
        CACHE.FILL k $b new PX 10000 -> 1
        CACHE.LOCKGET k              -> hit new 10000
        ",
    );
}

#[test]
fn a_refresh_comes_in_the_last_fifth_at_the_earliest() {
    play(
        "
        CACHE.LOCKGET k -> load - $a
        at 2000
        CACHE.FILL k $a v PX 1000
        at 2800
        CACHE.LOCKGET k -> hit v 200
        at 2801
        CACHE.LOCKGET k -> refresh v $b
        ",
    );
}

#[test]
fn a_fixed_deadline_is_not_refreshed() {
    play(
        "
        CACHE.MLOCKGET 2 a b           -> load - $a load - $b
        CACHE.LOCKGET c NOTAFTER @5000 -> load - $c
        at 500
        CACHE.FILL a $a v PXAT @5000
        CACHE.FILL b $b v EXAT 2208988805
        CACHE.FILL c $c v EX 60
        at 4999
        CACHE.MLOCKGET 3 a b c         -> hit v 1 hit v 1 hit v 1
        ",
    );
}

#[test]
fn minfresh_asks_for_a_refresh_sooner() {
    play(
        "
        CACHE.SET k v PX 10000
        CACHE.LOCKGET k MINFRESH 10000 -> hit v 10000
        at 1
        CACHE.LOCKGET k MINFRESH 10000 -> refresh v $a
        CACHE.LOCKGET k MINFRESH 10000 -> hit v 9999
        CACHE.ABORT k $a BACKOFF 100   -> 1
        CACHE.LOCKGET k MINFRESH 10000 -> hit v 9999
        at 101
        CACHE.LOCKGET k MINFRESH 10000 -> refresh v $b
        ",
    );
}

#[test]
fn a_dead_refresher_is_replaced_and_never_prolongs_the_value() {
    play(
        "
        CACHE.SET k v PX 1000
        CACHE.LOCKGET k MINFRESH 5000 LEASE 100 -> refresh v $a
        at 100
        CACHE.LOCKGET k MINFRESH 5000           -> refresh v $b
        at 1000
        CACHE.GET k                             -> miss - 0
        ",
    );
}

#[test]
fn a_hot_key_passes_twenty_lifetimes_without_a_miss() {
    const LIFE_MS: i64 = 1000;
    const LOAD_MS: i64 = 60;
    const READ_EVERY_MS: i64 = 20;
    let (clock, server) = frozen();
    let mut client = server.client();
    let first = client.read("CACHE.LOCKGET k").token();
    clock.step(LOAD_MS);
    let (mut load, mut refreshes) = (Some((first, 0)), 0);
    for now in (0..20 * LIFE_MS).step_by(READ_EVERY_MS as usize) {
        if let Some((token, _)) = load.take_if(|&mut (_, done_at)| done_at <= now) {
            let fill = format!("CACHE.FILL k {token} v PX {LIFE_MS}");
            assert_eq!(client.int(fill), 1);
        }
        let read = client.read("CACHE.LOCKGET k");
        if read.status != "hit" {
            assert_eq!((read.pair(), load), (("refresh", Some("v")), None));
            load = Some((read.token(), now + LOAD_MS));
            refreshes += 1;
        }
        clock.step(READ_EVERY_MS);
    }
    assert!((20..=27).contains(&refreshes), "{refreshes} refreshes");
}
