//! `BUDGET`: a cap on the loads in flight, across keys.

use crate::timeline::play;

#[test]
fn every_kind_of_report_frees_a_place() {
    play(
        "
        CACHE.MLOCKGET 3 a b c BUDGET db 2       -> load - $a load - $b busy - 1..100
        EXISTS c                                 -> 0
        CACHE.FILL a $a v
        CACHE.MLOCKGET 3 a c d BUDGET db 2       -> hit v * load - $c busy - *
        CACHE.ABSENT b $b
        CACHE.MLOCKGET 2 d e BUDGET db 2         -> load - $d busy - *
        CACHE.ABORT c $c
        CACHE.MLOCKGET 2 e f BUDGET db 2         -> load - $e busy - *
        ",
    );
}

#[test]
fn a_budget_spans_databases_and_binds_only_its_name() {
    play(
        "
        CACHE.LOCKGET a BUDGET db 1     -> load - $a
        CACHE.LOCKGET b BUDGET search 1 -> load - $b
        CACHE.LOCKGET c                 -> load - $c
        SELECT 1
        CACHE.LOCKGET d BUDGET db 1     -> busy - *
        CACHE.LOCKGET d BUDGET db 2     -> load - $d
        ",
    );
}

#[test]
fn over_the_budget_readers_get_what_there_is() {
    play(
        "
        CACHE.SET old v PX 1 STALE 9000
        CACHE.SET ageing v PX 1000
        CACHE.LOCKGET a BUDGET db 1                    -> load - $a
        at 1
        CACHE.LOCKGET old BUDGET db 1                  -> stale v 0
        CACHE.LOCKGET old BUDGET db 1 NOSTALE          -> busy - *
        CACHE.LOCKGET ageing BUDGET db 1 MINFRESH 5000 -> hit v 999
        CACHE.FILL a $a v
        CACHE.LOCKGET old BUDGET db 1                  -> refresh v $b
        CACHE.LOCKGET c BUDGET db 1                    -> busy - *
        ",
    );
}

#[test]
fn a_void_lease_counts_until_its_holder_reports() {
    play(
        "
        CACHE.MLOCKGET 4 a b c d BUDGET db 4 -> load - $a load - $b load - $c load - $d
        CACHE.INVALIDATE a
        DEL b
        SET c plain
        FLUSHALL
        CACHE.LOCKGET e BUDGET db 4          -> busy - *
        CACHE.FILL a $a v                    -> 0
        CACHE.ABORT b $b                     -> 0
        CACHE.ABSENT c $c                    -> 0
        CACHE.MLOCKGET 4 e f g h BUDGET db 4 -> load - $e load - $f load - $g busy - *
        ",
    );
}

#[test]
fn a_silent_holder_counts_until_its_deadline() {
    play(
        "
        CACHE.LOCKGET a BUDGET db 1 LEASE 1000 -> load - $a
        CACHE.RENEW a $a 2000                  -> 1
        CACHE.INVALIDATE a
        at 1999
        CACHE.LOCKGET b BUDGET db 1            -> busy - *
        at 2000
        CACHE.LOCKGET b BUDGET db 1            -> load - $b
        CACHE.FILL a $a v                      -> 0
        CACHE.LOCKGET c BUDGET db 1            -> busy - *
        ",
    );
}

#[test]
fn a_waiter_inherits_the_place_of_the_loader_it_replaces() {
    play(
        "
        CACHE.LOCKGET k BUDGET db 1                       -> load - $a
        B: CACHE.LOCKGET k BUDGET db 1 WAIT 9000 LEASE 50 -> parked
        C: CACHE.LOCKGET k BUDGET db 1 WAIT 9000          -> parked
        CACHE.ABORT k $a
        B:                                                -> load - $b
        at 50
        C:                                                -> load - $c
        CACHE.LOCKGET other BUDGET db 1                   -> busy - *
        ",
    );
}

#[test]
fn readers_over_the_budget_are_parked_and_served_in_order_of_arrival() {
    play(
        "
        CACHE.LOCKGET a BUDGET db 1                       -> load - $a
        B: CACHE.LOCKGET z BUDGET db 1 WAIT 9000 LEASE 50 -> parked
        C: CACHE.LOCKGET y BUDGET db 1 WAIT 9000          -> parked
        D: CACHE.LOCKGET y BUDGET db 1 WAIT 9000          -> parked
        E: SELECT 1
        E: CACHE.LOCKGET x BUDGET db 1 WAIT 9000          -> parked
        INFO cacheguard                                   -> has waiters=4 budget_waiters=3
        EXISTS x y z                                      -> 0
        CACHE.FILL a $a v
        B:                                                -> load - $z
        # A newcomer with a larger budget doesn't jump the line.
        CACHE.LOCKGET w BUDGET db 9                       -> busy - *
        at 50
        C:                                                -> load - $y
        INFO cacheguard                                   -> has waiters=2 budget_waiters=1
        CACHE.FILL y $y v
        D:                                                -> hit v *
        E:                                                -> load - $x
        INFO cacheguard                                   -> has waiters=0 budget_waiters=0
        ",
    );
}

#[test]
fn a_reader_that_leaves_the_line_holds_nobody_up() {
    play(
        "
        CACHE.LOCKGET a BUDGET db 1 LEASE 9000   -> load - $a
        B: CACHE.LOCKGET b BUDGET db 1 WAIT 10   -> parked
        C: CACHE.LOCKGET c BUDGET db 1 WAIT 9000 -> parked
        D: CACHE.LOCKGET d BUDGET db 1 WAIT 9000 -> parked
        E: CACHE.LOCKGET b BUDGET db 1 WAIT 9000 -> parked
        at 10
        B:                                       -> busy - *
        CACHE.SET c v
        C:                                       -> hit v *
        F: CACHE.LOCKGET d                       -> load - $d
        CACHE.ABORT a $a
        E:                                       -> load - $b
        CACHE.FILL d $d v
        D:                                       -> hit v *
        ",
    );
}

#[test]
fn only_a_pooled_connection_is_parked_while_it_has_a_lease() {
    play(
        "
        B: CACHE.LOCKGET a BUDGET db 1                  -> load - $a
        B: CACHE.LOCKGET b BUDGET db 1 WAIT 9000        -> busy - *
        B: CACHE.LOCKGET b BUDGET db 1 WAIT 9000 POOLED -> parked
        CACHE.FILL a $a v
        B:                                              -> load - $b
        ",
    );
}
