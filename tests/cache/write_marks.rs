//! `BEGINWRITE` and `ENDWRITE`: nothing is cached while the database is being written.

use testkit::Server;

use crate::timeline::play;

#[test]
fn a_marked_key_has_no_value_takes_none_and_grants_no_lease() {
    play(
        "
        CACHE.SET k old STALE 9000
        CACHE.LOCKGET k MINFRESH 999999 -> refresh old $a
        CACHE.BEGINWRITE k 5000         -> $mark
        CACHE.INFO k                    -> has state=writing writers=1 bytes=- lease-ms=-
        CACHE.GET k                     -> busy - 1..100
        GUARD.GET rows k 1              -> busy - 1..100
        CACHE.LOCKGET k                 -> busy - 1..100
        CACHE.FILL k $a old             -> 0
        CACHE.FILL k $mark old          -> 0
        CACHE.SET k other               -> 0
        CACHE.INVALIDATE k              -> 1
        CACHE.LOCKGET k                 -> busy - 1..100
        B: CACHE.ENDWRITE k $mark       -> 1
        EXISTS k                        -> 0
        CACHE.ENDWRITE k $mark          -> 0
        CACHE.LOCKGET k                 -> load - $b
        ",
    );
}

#[test]
fn the_key_is_free_after_the_last_matching_endwrite() {
    play(
        "
        CACHE.BEGINWRITE k 5000      -> $first
        CACHE.BEGINWRITE k 5000      -> $second
        B: CACHE.LOCKGET k WAIT 9000 -> parked
        C: CACHE.LOCKGET k WAIT 9000 -> parked
        CACHE.ENDWRITE k $second     -> 1
        CACHE.ENDWRITE k $second     -> 0
        CACHE.INFO k                 -> has state=writing writers=1 waiters=2
        CACHE.ENDWRITE k $first      -> 1
        B:                           -> load - $b
        CACHE.FILL k $b new          -> 1
        C:                           -> hit new *
        ",
    );
}

#[test]
fn a_dead_writers_mark_times_out() {
    play(
        "
        CACHE.BEGINWRITE k 50        -> $dead
        CACHE.BEGINWRITE k 10        -> $shorter
        B: CACHE.LOCKGET k WAIT 9000 -> parked
        at 49
        CACHE.INFO k                 -> has writers=1 waiters=1
        at 50
        B:                           -> load - $b
        ",
    );
}

#[test]
fn a_late_endwrite_still_invalidates() {
    play(
        "
        CACHE.BEGINWRITE k 50  -> $slow
        at 50
        CACHE.SET k old        -> 1
        CACHE.ENDWRITE k $slow -> 0
        CACHE.GET k            -> miss - 0
        ",
    );
}

#[test]
fn endwrite_opens_a_settle_window() {
    play(
        "
        CACHE.BEGINWRITE k 5000            -> $mark
        at 100
        CACHE.ENDWRITE k $mark SETTLE 1000 -> 1
        CACHE.LOCKGET k                    -> load - $a
        CACHE.FILL k $a lagging            -> 1
        CACHE.GET k                        -> hit lagging 1000
        ",
    );
}

#[test]
fn past_the_limit_a_mark_is_refused_until_one_ends() {
    const BEGIN: &str = "CACHE.BEGINWRITE k 600000";
    let server = Server::start();
    let mut client = server.client();
    let marks = client.pipeline([BEGIN; 4096]);
    assert!(client.error(BEGIN).contains("4096 write marks"));
    assert_eq!(client.int(format!("CACHE.ENDWRITE k {:?}", marks[0])), 1);
    client.ok(BEGIN);
    assert_eq!(client.map("CACHE.INFO k")["writers"], 4096);
}
