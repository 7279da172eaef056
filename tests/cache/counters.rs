//! `INFO cacheguard`.

use crate::timeline::play;

#[test]
fn each_read_status_has_a_counter() {
    play(
        "
        GUARD.CREATE rows ERROR 0.000001
        GUARD.ADD rows real
        GUARD.GET rows k ghost           -> unguarded - 0
        GUARD.ARM rows
        GUARD.GET rows k ghost           -> blocked - 0
        CACHE.LOCKGET k GUARD rows ghost -> blocked - 0
        CACHE.GET k                      -> miss - 0
        CACHE.MLOCKGET 3 k k gone        -> load - $a busy - * load - $gone
        B: CACHE.LOCKGET k WAIT 9000     -> parked
        INFO cacheguard -> has waiters=1 queues=1 leases=2 reads_busy=1 reads_hit=0
        CACHE.FILL k $a v PX 10 STALE 9000
        B:                               -> hit v 10
        CACHE.ABSENT gone $gone
        at 10
        CACHE.MLOCKGET 4 k k k gone      -> refresh v $b stale v 0 stale v 0 absent - 0
        INFO cacheguard -> has reads_hit=1 reads_absent=1 reads_blocked=2 reads_load=2
        INFO cacheguard -> has reads_refresh=1 reads_stale=2 reads_busy=1 reads_miss=1
        INFO cacheguard                  -> has reads_unguarded=1 waiters=0 queues=0 leases=1
        ",
    );
}

#[test]
fn trouble_is_counted() {
    play(
        "
        CACHE.LOCKGET a GUARD rows 1 LEASE 10 -> load - $a
        CACHE.LOCKGET b LEASE 10 BUDGET db 1  -> load - $b
        CACHE.LOCKGET c LEASE 10              -> load - $c
        CACHE.ABORT c $c                      -> 1
        CACHE.INVALIDATE b
        INFO cacheguard -> has unguarded_loads=1 budgets=1 expired_leases=0
        at 10
        CACHE.FILL b $b v                     -> 0
        CACHE.ABSENT b $b                     -> 0
        INFO cacheguard -> has refused_fills=2 expired_leases=1 budgets=0 disarms=0
        GUARD.ADD rows 1
        GUARD.ARM rows
        GUARD.DISARM rows
        INFO cacheguard                       -> has disarms=1
        ",
    );
}

#[test]
fn a_lease_that_runs_out_unnoticed_is_counted() {
    play(
        "
        CACHE.LOCKGET k LEASE 10 BUDGET db 1 -> load - $a
        at 10
        INFO cacheguard                      -> has expired_leases=1 leases=0 budgets=0
        ",
    );
}

#[test]
fn load_times_form_a_cumulative_histogram() {
    play(
        "
        CACHE.MLOCKGET 4 a b c d -> load - $a load - $b load - $c load - $d
        at 1
        CACHE.FILL a $a v
        at 50
        CACHE.ABSENT b $b
        at 51
        CACHE.FILL c $c v
        at 6000
        CACHE.FILL d $d v
        INFO cacheguard          -> has load_ms_le_1=1 load_ms_le_10=1 load_ms_le_50=2
        INFO cacheguard          -> has load_ms_le_100=3 load_ms_le_5000=3 load_ms_le_inf=4
        INFO cacheguard          -> has load_ms_sum=6102
        ",
    );
}

#[test]
fn each_prefix_has_its_counters() {
    play(
        "
        GUARD.CREATE rows ERROR 0.000001
        GUARD.ARM rows MINITEMS 0
        CACHE.STATS                        ->
        CACHE.MLOCKGET 2 user:1 user:2:x   -> load - $a load - $b
        at 7
        CACHE.FILL user:1 $a v
        CACHE.INVALIDATE user:2:x
        CACHE.FILL user:2:x $b v           -> 0
        CACHE.MLOCKGET 2 user:1 user:1
        CACHE.GET user:1
        CACHE.LOCKGET user:3 GUARD rows 3  -> blocked - 0
        CACHE.STATS -> prefix user hits 3 loads 1 load-ms 7 blocked 1 refused-fills 1 silent-changes 0
        ",
    );
}

#[test]
fn only_a_change_that_nothing_announced_is_silent() {
    play(
        "
        CACHE.SET same v PX 10 STALE 9000
        CACHE.SET changed v PX 10 STALE 9000
        CACHE.SET deleted v PX 10 STALE 9000
        CACHE.SET invalidated v
        CACHE.SET purged v TAGS 1 t
        CACHE.INVALIDATE invalidated STALE 9000
        CACHE.PURGE t STALE 9000
        at 10
        CACHE.MLOCKGET 3 same invalidated purged -> refresh v $a refresh v $b refresh v $c
        CACHE.FILL same $a v
        CACHE.FILL invalidated $b new
        CACHE.FILL purged $c new
        INFO cacheguard                   -> has silent_changes=0
        CACHE.MLOCKGET 2 changed deleted  -> refresh v $d refresh v $e
        CACHE.FILL changed $d new
        CACHE.ABSENT deleted $e
        INFO cacheguard                   -> has silent_changes=2
        ",
    );
}
