//! A lease granted before an invalidation never stores anything after it.

use crate::timeline::play;

#[test]
fn invalidate_says_whether_there_was_an_entry() {
    play(
        "
        CACHE.INVALIDATE k            -> 0
        CACHE.SET k v
        CACHE.INVALIDATE k            -> 1
        EXISTS k                      -> 0
        CACHE.LOCKGET k               -> load - $a
        CACHE.INVALIDATE k            -> 1
        CACHE.INVALIDATE k STALE 1000 -> 0
        EXISTS k                      -> 0
        ",
    );
}

#[test]
fn a_value_may_be_served_stale_for_as_long_as_the_writer_says() {
    play(
        "
        CACHE.SET k old
        CACHE.INVALIDATE k STALE 1000 -> 1
        CACHE.GET k NOSTALE           -> miss - 0
        at 500
        CACHE.INVALIDATE k STALE 1000 -> 1
        at 999
        CACHE.LOCKGET k               -> refresh old $a
        CACHE.LOCKGET k               -> stale old 0
        at 1000
        CACHE.GET k                   -> miss - 0
        ",
    );
}

#[test]
fn an_invalidation_never_prolongs_a_value() {
    play(
        "
        CACHE.SET k old PX 100 STALE 50
        CACHE.SET idle old IDLE 100
        CACHE.INVALIDATE k STALE 9000
        CACHE.INVALIDATE idle STALE 9000
        at 149
        CACHE.GET k    -> stale old 0
        CACHE.GET idle -> miss - 0
        at 150
        CACHE.GET k    -> miss - 0
        ",
    );
}

#[test]
fn reads_never_prolong_an_invalidated_idle_value() {
    play(
        "
        CACHE.SET k old IDLE 1000
        CACHE.INVALIDATE k STALE 1200
        at 900
        CACHE.LOCKGET k -> refresh old $a
        at 1200
        CACHE.GET k     -> miss - 0
        ",
    );
}

#[test]
fn a_cleared_value_never_comes_back_as_a_fallback() {
    play(
        "
        CACHE.SET k old PX 100 STALE 9000
        at 100
        CACHE.LOCKGET k -> refresh old $a
        CACHE.INVALIDATE k
        CACHE.INVALIDATE k STALE 9000
        CACHE.LOCKGET k -> load - $b
        CACHE.ABORT k $b BACKOFF 100
        CACHE.LOCKGET k -> busy - *
        at 0
        CACHE.GET k     -> miss - 0
        ",
    );
}

#[test]
fn an_invalidated_value_stays_stale_when_the_clock_steps_back() {
    play(
        "
        at 5000
        CACHE.SET k old
        CACHE.INVALIDATE k STALE 1000
        at 0
        CACHE.GET k NOSTALE -> miss - 0
        ",
    );
}

#[test]
fn nothing_loaded_in_a_settle_window_outlives_it() {
    play(
        "
        CACHE.INVALIDATE k SETTLE 1000             -> 0
        CACHE.INFO k                               -> has state=empty settle-ms=1000
        CACHE.INVALIDATE k SETTLE 10
        CACHE.LOCKGET k                            -> load - $a
        CACHE.FILL k $a lagging PERSIST STALE 9000 -> 1
        at 999
        CACHE.LOCKGET k                            -> hit lagging 1
        at 1000
        CACHE.LOCKGET k                            -> load - $b
        CACHE.FILL k $b new                        -> 1
        CACHE.GET k                                -> hit new 300000
        ",
    );
}

#[test]
fn a_settle_window_also_ends_an_absence_and_a_slow_load() {
    play(
        "
        CACHE.INVALIDATE a SETTLE 1000
        CACHE.INVALIDATE b SETTLE 1000
        CACHE.MLOCKGET 2 a b    -> load - $a load - $b
        CACHE.ABSENT a $a       -> 1
        at 1000
        CACHE.GET a             -> miss - 0
        CACHE.FILL b $b lagging -> 0
        CACHE.LOCKGET b         -> load - $next
        ",
    );
}

/// Each ends with nothing fresh under `k`.
const INVALIDATIONS: [&str; 12] = [
    "CACHE.INVALIDATE k",
    "CACHE.INVALIDATE k STALE 5000",
    "CACHE.INVALIDATE k SETTLE 5000",
    "CACHE.ENDWRITE k 1",
    "CACHE.BEGINWRITE k 9000 -> $mark \n CACHE.ENDWRITE k $mark",
    "DEL k",
    "UNLINK k",
    "FLUSHALL",
    "FLUSHDB ASYNC",
    "PEXPIRE k -1",
    "RENAME k elsewhere",
    "SWAPDB 0 1",
];

/// `lease` takes the lease `$a`.
fn race_each_invalidation(lease: &str) {
    let race = |invalidation| {
        format!(
            "FLUSHALL
            {lease}
            {invalidation}
            CACHE.FILL k $a old       -> 0
            B: CACHE.LOCKGET k NOSTALE -> load - $b
            CACHE.FILL k $a old       -> 0
            CACHE.ABSENT k $a         -> 0
            CACHE.RENEW k $a 1000     -> 0
            CACHE.ABORT k $a          -> 0
            B: CACHE.FILL k $b new    -> 1
            CACHE.FILL k $a old       -> 0
            CACHE.GET k               -> hit new *
            "
        )
    };
    play(&INVALIDATIONS.map(race).concat());
}

#[test]
fn a_load_that_raced_an_invalidation_is_refused() {
    race_each_invalidation("CACHE.LOCKGET k -> load - $a");
}

#[test]
fn a_refresh_that_raced_an_invalidation_is_refused() {
    race_each_invalidation("CACHE.SET k v \n CACHE.LOCKGET k MINFRESH 999999 -> refresh v $a");
}

#[test]
fn a_late_load_that_raced_an_invalidation_is_refused() {
    race_each_invalidation("at 0 \n CACHE.LOCKGET k LEASE 10 -> load - $a \n at 10");
}

#[test]
fn a_load_that_raced_a_write_through_is_refused() {
    play(
        "
        CACHE.MLOCKGET 2 a b -> load - $a load - $b
        SET a new
        CACHE.SET b new      -> 1
        CACHE.FILL a $a old  -> 0
        CACHE.FILL b $b old  -> 0
        CACHE.MLOCKGET 2 a b -> hit new -1 hit new 300000
        ",
    );
}
