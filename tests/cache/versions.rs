//! `VERSION`: an entry never goes back to an older row.

use crate::timeline::play;

#[test]
fn a_stored_version_refuses_lower_ones_and_none() {
    play(
        "
        CACHE.SET k five VERSION 5                   -> 1
        CACHE.INFO k                                 -> has version=5
        CACHE.SET k four VERSION 4                   -> 0
        CACHE.SET k unversioned                      -> 0
        CACHE.GET k                                  -> hit five *
        CACHE.SET k again VERSION 5                  -> 1
        CACHE.SET k last VERSION 9223372036854775807 -> 1
        CACHE.INFO k                                 -> has version=9223372036854775807
        ",
    );
}

#[test]
fn version_zero_is_a_floor_too() {
    play(
        "
        CACHE.SET k unversioned    -> 1
        CACHE.SET k zero VERSION 0 -> 1
        CACHE.SET k unversioned    -> 0
        ",
    );
}

#[test]
fn an_invalidation_keeps_its_floor_for_a_minute() {
    play(
        "
        CACHE.INVALIDATE k VERSION 5 -> 0
        CACHE.INFO k                 -> has state=empty version=5
        CACHE.GET k                  -> miss - 0
        at 59999
        CACHE.SET k four VERSION 4   -> 0
        at 60000
        CACHE.SET k four VERSION 4   -> 1
        ",
    );
}

#[test]
fn no_invalidation_lowers_a_floor() {
    play(
        "
        CACHE.SET k seven VERSION 7
        CACHE.INVALIDATE k        -> 1
        CACHE.SET k six VERSION 6 -> 0
        CACHE.INVALIDATE k VERSION 3
        CACHE.BEGINWRITE k 1000   -> $mark
        CACHE.ENDWRITE k $mark
        CACHE.SET k six VERSION 6 -> 0
        ",
    );
}

#[test]
fn a_floor_outlives_a_short_lived_value() {
    play(
        "
        CACHE.INVALIDATE k VERSION 5
        CACHE.SET k five VERSION 5 PX 10 -> 1
        at 1000
        CACHE.SET k four VERSION 4       -> 0
        ",
    );
}

#[test]
fn a_refused_store_ends_its_lease_and_a_waiter_takes_over() {
    play(
        "
        CACHE.INVALIDATE k VERSION 5
        CACHE.LOCKGET k                -> load - $a
        B: CACHE.LOCKGET k WAIT 9000   -> parked
        CACHE.FILL k $a four VERSION 4 -> 0
        B:                             -> load - $b
        CACHE.FILL k $a five VERSION 5 -> 0
        CACHE.ABSENT k $b              -> 0
        CACHE.LOCKGET k                -> load - $c
        CACHE.ABSENT k $c VERSION 6    -> 1
        CACHE.SET k five VERSION 5     -> 0
        CACHE.GET k                    -> absent - 0
        ",
    );
}

#[test]
fn del_removes_the_floor_with_the_entry() {
    play(
        "
        CACHE.SET k five VERSION 5
        DEL k                      -> 1
        CACHE.SET k four VERSION 4 -> 1
        ",
    );
}

#[test]
fn a_floor_outlasts_its_value_for_the_reload_under_way() {
    play(
        "
        CACHE.SET k nine PX 200 VERSION 9    -> 1
        CACHE.LOCKGET k MINFRESH 1000        -> refresh nine $lease
        at 250
        CACHE.FILL k $lease eight VERSION 8  -> 0
        CACHE.GET k                          -> miss - 0
        ",
    );
}
