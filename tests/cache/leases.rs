//! One live lease a key, and what its holder may do with it.

use crate::timeline::play;

#[test]
fn the_next_reader_gets_a_lease_when_the_last_runs_out() {
    play(
        "
        CACHE.LOCKGET k LEASE 1000 -> load - $a
        at 999
        B: CACHE.LOCKGET k         -> busy - 1
        at 1000
        B: CACHE.LOCKGET k         -> load - $b
        C: CACHE.LOCKGET k         -> busy - *
        CACHE.RENEW k $a 1000      -> 0
        CACHE.ABORT k $a           -> 0
        CACHE.FILL k $b new        -> 1
        CACHE.FILL k $a old        -> 0
        CACHE.GET k                -> hit new *
        ",
    );
}

#[test]
fn a_load_that_always_outlasts_its_lease_still_ends() {
    play(
        "
        CACHE.LOCKGET k LEASE 100 -> load - $a
        at 100
        CACHE.LOCKGET k LEASE 100 -> load - $b
        at 200
        CACHE.LOCKGET k LEASE 100 -> load - $c
        CACHE.FILL k $a first     -> 1
        CACHE.FILL k $b second    -> 0
        CACHE.ABSENT k $c         -> 0
        CACHE.GET k               -> hit first *
        ",
    );
}

#[test]
fn a_lease_that_ran_out_may_report_for_a_minute() {
    play(
        "
        CACHE.MLOCKGET 3 a b c LEASE 1000 -> load - $a load - $b load - $c
        at 60999
        CACHE.INFO a                      -> has state=empty lease-ms=-
        CACHE.FILL a $a v                 -> 1
        CACHE.ABSENT b $b                 -> 1
        at 61000
        CACHE.FILL c $c v                 -> 0
        ",
    );
}

#[test]
fn a_token_works_once_and_only_for_its_key() {
    play(
        "
        CACHE.MLOCKGET 2 a b        -> load - $a load - $b
        CACHE.FILL b $a v           -> 0
        CACHE.FILL missing $a v     -> 0
        CACHE.ABSENT missing $a     -> 0
        CACHE.ABORT missing $a      -> 0
        CACHE.RENEW missing $a 1000 -> 0
        EXISTS missing              -> 0
        CACHE.FILL a $a first       -> 1
        CACHE.FILL a $a second      -> 0
        CACHE.GET a                 -> hit first *
        ",
    );
}

#[test]
fn a_renewal_counts_from_now() {
    play(
        "
        CACHE.LOCKGET k LEASE 1000 -> load - $a
        at 900
        B: CACHE.RENEW k $a 1000   -> 1
        at 1899
        CACHE.LOCKGET k            -> busy - 1
        at 1900
        CACHE.LOCKGET k            -> load - $b
        ",
    );
}

#[test]
fn an_aborted_token_is_dead() {
    play(
        "
        CACHE.LOCKGET k       -> load - $a
        CACHE.ABORT k $a      -> 1
        EXISTS k              -> 0
        CACHE.LOCKGET k       -> load - $b
        CACHE.ABORT k $a      -> 0
        CACHE.RENEW k $a 1000 -> 0
        CACHE.FILL k $a v     -> 0
        CACHE.ABSENT k $a     -> 0
        CACHE.FILL k $b v     -> 1
        ",
    );
}

#[test]
fn no_lease_is_granted_during_a_backoff() {
    play(
        "
        CACHE.LOCKGET k               -> load - $a
        CACHE.ABORT k $a BACKOFF 1000 -> 1
        CACHE.INFO k                  -> has state=backoff backoff-ms=1000
        B: CACHE.LOCKGET k WAIT 5000  -> busy - 1000..1100
        CACHE.INVALIDATE k
        at 999
        CACHE.LOCKGET k               -> busy - 1
        at 1000
        CACHE.LOCKGET k               -> load - $b
        ",
    );
}

#[test]
fn a_backoff_serves_stale_to_those_who_take_it() {
    play(
        "
        CACHE.SET k old PX 100 STALE 9000
        at 100
        CACHE.LOCKGET k               -> refresh old $a
        CACHE.ABORT k $a BACKOFF 1000 -> 1
        CACHE.LOCKGET k               -> stale old 0
        CACHE.LOCKGET k NOSTALE       -> busy - 1000..1100
        at 1100
        CACHE.LOCKGET k               -> refresh old $b
        ",
    );
}

#[test]
fn closing_a_connection_leaves_its_lease() {
    play(
        "
        B: CACHE.LOCKGET k -> load - $a
        B: QUIT
        CACHE.LOCKGET k    -> busy - *
        CACHE.FILL k $a v  -> 1
        ",
    );
}

#[test]
fn tokens_rise_when_the_clock_steps_back() {
    play(
        "
        at 5000
        CACHE.LOCKGET a           -> load - $a
        at 0
        CACHE.LOCKGET b           -> load - $b
        CACHE.BEGINWRITE c 1000   -> $c
        CACHE.FILL a $a v PX 1000 -> 1
        CACHE.GET a               -> hit v 1000
        ",
    );
}

#[test]
fn a_bad_report_keeps_the_lease() {
    play(
        "
        CACHE.LOCKGET k BUDGET db 1     -> load - $a
        CACHE.FILL k $a v PX 0          -> ERR PX ...
        CACHE.FILL k $a v EX 1 PX 1     -> ERR ...
        CACHE.ABSENT k $a PERSIST       -> ERR unknown option 'PERSIST'
        CACHE.ABORT k $a BACKOFF -1     -> ERR BACKOFF ...
        CACHE.RENEW k $a 0              -> ERR ms ...
        CACHE.LOCKGET other BUDGET db 1 -> busy - *
        CACHE.FILL k $a v               -> 1
        ",
    );
}

#[test]
fn the_defaults_are_settings() {
    play(
        "
        CONFIG SET cacheguard.lease-ms 11 cacheguard.lifetime-ms 22 cacheguard.absent-ms 33
        CACHE.MLOCKGET 2 a b -> load - $a load - $b
        CACHE.INFO a         -> has lease-ms=11
        CACHE.FILL a $a v
        CACHE.INFO a         -> has ttl-ms=22
        CACHE.ABSENT b $b
        CACHE.INFO b         -> has ttl-ms=33
        ",
    );
}
