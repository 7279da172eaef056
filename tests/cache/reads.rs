//! What the read commands answer, and in which order they consider things.

use crate::timeline::play;

#[test]
fn a_miss_is_loaded_once_and_then_hits() {
    play(
        "
        CACHE.GET k          -> miss - 0
        CACHE.INFO k         -> -
        EXISTS k             -> 0
        CACHE.LOCKGET k      -> load - $a
        CACHE.LOCKGET k      -> busy - 1..100
        CACHE.GET k          -> miss - 0
        CACHE.INFO k         -> has state=loading lease-ms=3000 bytes=- fresh-ms=- waiters=0
        B: CACHE.FILL k $a v -> 1
        CACHE.LOCKGET k      -> hit v 300000
        at 1000
        CACHE.GET k          -> hit v 299000
        CACHE.INFO k         -> has state=fresh bytes=1 fresh-ms=299000 ttl-ms=299000 lease-ms=-
        CACHE.INFO k         -> has writers=0 backoff-ms=- settle-ms=- version=-
        ",
    );
}

#[test]
fn a_missing_row_is_cached_for_a_while() {
    play(
        "
        CACHE.LOCKGET k               -> load - $a
        CACHE.ABSENT k $a             -> 1
        CACHE.ABSENT k $a             -> 0
        CACHE.INFO k                  -> has state=absent bytes=- ttl-ms=60000
        at 59999
        CACHE.GET k                   -> absent - 0
        CACHE.LOCKGET k MINFRESH 5000 -> absent - 0
        at 60000
        CACHE.LOCKGET k               -> load - $b
        CACHE.ABSENT k $b EX 2        -> 1
        CACHE.INFO k                  -> has ttl-ms=2000
        CACHE.INVALIDATE k STALE 5000 -> 1
        CACHE.LOCKGET k               -> load - $c
        CACHE.ABSENT k $c PX 7        -> 1
        CACHE.INFO k                  -> has ttl-ms=7
        ",
    );
}

#[test]
fn a_plain_string_is_a_hit_and_stays_a_string() {
    play(
        "
        SET warm v PX 5000
        SET number 42
        CACHE.GET warm                   -> hit v 5000
        CACHE.LOCKGET warm MINFRESH 9000 -> hit v 5000
        CACHE.MLOCKGET 2 warm number     -> hit v 5000 hit 42 -1
        GUARD.GET rows number 1          -> hit 42 -1
        CACHE.INFO warm                  -> has state=plain bytes=1 ttl-ms=5000
        CACHE.FILL warm 1 other          -> 0
        CACHE.ABORT warm 1               -> 0
        GET warm                         -> v
        INCR number                      -> 43
        ",
    );
}

#[test]
fn a_plain_string_is_invalidated_like_an_entry() {
    play(
        "
        MSET a old b old c old d old
        CACHE.INVALIDATE a            -> 1
        EXISTS a                      -> 0
        CACHE.INVALIDATE b STALE 1000 -> 1
        CACHE.LOCKGET b               -> refresh old $b
        CACHE.SET c new               -> 1
        CACHE.GET c                   -> hit new 300000
        CACHE.BEGINWRITE d 1000       -> $d
        CACHE.GET d                   -> busy - *
        ",
    );
}

#[test]
fn only_an_armed_guard_blocks_a_load() {
    play(
        "
        CACHE.LOCKGET a GUARD rows ghost -> load - $a
        GUARD.ADD rows real
        CACHE.LOCKGET b GUARD rows ghost -> load - $b
        GUARD.ARM rows
        CACHE.LOCKGET c GUARD rows ghost -> blocked - 0
        EXISTS c                         -> 0
        CACHE.LOCKGET d GUARD rows real  -> load - $d
        DEL rows
        CACHE.LOCKGET e GUARD rows ghost -> load - $e
        GUARD.ADD rows stray
        CACHE.LOCKGET f GUARD rows real  -> load - $f
        ",
    );
}

#[test]
fn a_read_considers_mark_value_guard_backoff_lease_and_budget_in_that_order() {
    play(
        "
        GUARD.CREATE rows ERROR 0.000001
        GUARD.ADD rows real
        GUARD.ARM rows
        CACHE.LOCKGET other BUDGET db 1              -> load - $spent
        CACHE.BEGINWRITE k 1000                      -> $mark
        CACHE.LOCKGET k GUARD rows ghost             -> busy - *
        CACHE.ENDWRITE k $mark
        CACHE.SET k v PX 100 STALE 100
        CACHE.LOCKGET k GUARD rows ghost             -> hit v 100
        at 100
        CACHE.LOCKGET k GUARD rows ghost BUDGET db 1 -> stale v 0
        CACHE.LOCKGET k GUARD rows ghost NOSTALE     -> blocked - 0
        at 200
        CACHE.LOCKGET k                              -> load - $a
        CACHE.LOCKGET k GUARD rows ghost             -> blocked - 0
        B: CACHE.LOCKGET k WAIT 9000 BUDGET db 1     -> parked
        CACHE.ABORT k $a BACKOFF 5000                -> 1
        B:                                           -> busy - 5000..5500
        CACHE.LOCKGET k GUARD rows ghost             -> blocked - 0
        ",
    );
}

#[test]
fn a_batch_reads_each_key_as_lockget_would() {
    play(
        "
        GUARD.CREATE rows ERROR 0.000001
        GUARD.ADD rows 1 2 3 4
        GUARD.ARM rows
        CACHE.SET a v PX 1000
        CACHE.SET b old PX 1 STALE 9000
        at 1
        CACHE.MLOCKGET 4 a b c d GUARD rows 1 2 3 9 -> hit v 999 refresh old $b load - $c blocked - 0
        CACHE.MLOCKGET 2 b c                           -> stale old 0 busy - 1..100
        CACHE.MLOCKGET 1 b NOSTALE                     -> busy - 1..100
        CACHE.ABSENT c $c                              -> 1
        CACHE.MLOCKGET 3 c e e LEASE 70                -> absent - 0 load - $e busy - 1..70
        CACHE.INFO e                                   -> has lease-ms=70
        CACHE.MLOCKGET 1 a MINFRESH 2000 NOTAFTER @500 -> refresh v $a
        CACHE.FILL a $a new                            -> 1
        CACHE.GET a                                    -> hit new 499
        ",
    );
}

#[test]
fn a_batch_that_fails_grants_nothing() {
    play(
        "
        LPUSH list x
        CACHE.MLOCKGET 2 a list           -> WRONGTYPE ...
        CACHE.MLOCKGET 1 a GUARD list x   -> WRONGTYPE ...
        CACHE.MLOCKGET 2 a b GUARD rows 1 -> ERR GUARD ...
        CACHE.MLOCKGET 3 a b              -> ERR numkeys ...
        CACHE.MLOCKGET 1 a WAIT 5         -> ERR unknown option 'WAIT'
        EXISTS a b                        -> 0
        ",
    );
}

#[test]
fn keys_named_like_options_are_keys() {
    play(
        "
        CACHE.MLOCKGET 2 LEASE NOSTALE      -> load - $a load - $b
        CACHE.FILL LEASE $a PERSIST         -> 1
        cache.lockget LEASE nostale lease 5 -> hit PERSIST 300000
        CACHE.LOCKGET GUARD                 -> load - $c
        ",
    );
}

#[test]
fn a_replica_serves_the_read_only_commands() {
    play(
        "
        GUARD.ADD rows real
        GUARD.ARM rows
        CACHE.SET k v PX 100 STALE 100
        replica: CACHE.GET k            -> hit v 100
        replica: GUARD.GET rows k real  -> hit v 100
        replica: CACHE.INFO k           -> has state=fresh
        replica: CACHE.LOCKGET k        -> READONLY ...
        replica: CACHE.INVALIDATE k     -> READONLY ...
        at 100
        replica: CACHE.GET k            -> stale v 0
        replica: CACHE.GET k NOSTALE    -> miss - 0
        CACHE.BEGINWRITE k 50           -> $mark
        replica: CACHE.GET k            -> busy - 1..50
        CACHE.ENDWRITE k $mark
        replica: CACHE.GET k            -> miss - 0
        replica: GUARD.GET rows k ghost -> unguarded - 0
        ",
    );
}
