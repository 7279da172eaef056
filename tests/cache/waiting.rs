//! `WAIT`: who is parked, and what wakes them.

use testkit::Server;

use crate::timeline::play;

#[test]
fn a_fill_an_absence_or_a_write_through_wakes_the_waiters() {
    play(
        "
        CACHE.MLOCKGET 3 a b c       -> load - $a load - $b load - $c
        A: CACHE.LOCKGET a WAIT 9000 -> parked
        B: CACHE.LOCKGET b WAIT 9000 -> parked
        C: CACHE.LOCKGET c WAIT 9000 -> parked
        CACHE.FILL a $a v PX 500
        A:                           -> hit v 500
        CACHE.ABSENT b $b
        B:                           -> absent - 0
        CACHE.SET c v PERSIST
        C:                           -> hit v -1
        ",
    );
}

#[test]
fn waiters_take_over_one_at_a_time_with_their_own_options() {
    play(
        "
        CACHE.LOCKGET k LEASE 50                   -> load - $a
        B: CACHE.LOCKGET k WAIT 9000 LEASE 700     -> parked
        C: CACHE.LOCKGET k WAIT 9000               -> parked
        D: CACHE.LOCKGET k WAIT 9000 NOTAFTER @950 -> parked
        E: CACHE.LOCKGET k WAIT 9000               -> parked
        at 50
        B:                                         -> load - $b
        CACHE.INFO k                               -> has waiters=3 lease-ms=700
        CACHE.ABORT k $b
        C:                                         -> load - $c
        CACHE.INVALIDATE k
        D:                                         -> load - $d
        CACHE.FILL k $d v
        E:                                         -> hit v 900
        ",
    );
}

#[test]
fn a_wait_that_runs_out_is_busy() {
    play(
        "
        CACHE.LOCKGET k            -> load - $a
        B: CACHE.LOCKGET k WAIT 0  -> busy - 1..100
        B: CACHE.LOCKGET k WAIT 50 -> parked
        at 49
        CACHE.INFO k               -> has waiters=1
        at 50
        B:                         -> busy - 1..100
        CACHE.INFO k               -> has waiters=0 state=loading
        ",
    );
}

#[test]
fn a_renewal_moves_the_takeover() {
    play(
        "
        CACHE.LOCKGET k LEASE 20     -> load - $a
        B: CACHE.LOCKGET k WAIT 9000 -> parked
        CACHE.RENEW k $a 60000       -> 1
        at 100
        CACHE.INFO k                 -> has waiters=1
        CACHE.RENEW k $a 20          -> 1
        at 120
        B:                           -> load - $b
        ",
    );
}

#[test]
fn the_holder_of_a_live_lease_is_never_parked() {
    play(
        "
        CACHE.LOCKGET theirs LEASE 60000  -> load - $theirs
        B: CACHE.LOCKGET own              -> load - $own
        B: CACHE.LOCKGET own WAIT 9000    -> busy - *
        B: CACHE.LOCKGET theirs WAIT 9000 -> busy - *
        CACHE.FILL own $own v
        B: CACHE.LOCKGET theirs WAIT 9000 -> parked
        ",
    );
}

#[test]
fn a_lease_that_is_void_or_over_no_longer_prevents_a_wait() {
    play(
        "
        CACHE.LOCKGET k LEASE 60000    -> load - $k
        A: CACHE.LOCKGET a BUDGET db 9 -> load - $a
        B: CACHE.LOCKGET b             -> load - $b
        C: CACHE.LOCKGET c             -> load - $c
        D: CACHE.LOCKGET d LEASE 10    -> load - $d
        CACHE.INVALIDATE a
        DEL b
        SET c plain
        at 10
        A: CACHE.LOCKGET k WAIT 9000   -> parked
        B: CACHE.LOCKGET k WAIT 9000   -> parked
        C: CACHE.LOCKGET k WAIT 9000   -> parked
        D: CACHE.LOCKGET k WAIT 9000   -> parked
        ",
    );
}

#[test]
fn in_a_transaction_or_a_script_a_wait_has_run_out() {
    play(
        "
        B: CACHE.LOCKGET k        -> load - $a
        MULTI
        CACHE.LOCKGET k WAIT 9000 -> QUEUED
        EXEC                      -> busy - *
        EVAL return(redis.call(unpack(ARGV))) 0 CACHE.LOCKGET k WAIT 9000 -> busy - *
        ",
    );
}

#[test]
fn a_fill_in_a_transaction_or_a_script_wakes_the_waiters() {
    play(
        "
        CACHE.MLOCKGET 2 a b         -> load - $a load - $b
        A: CACHE.LOCKGET a WAIT 9000 -> parked
        B: CACHE.LOCKGET b WAIT 9000 -> parked
        MULTI
        CACHE.FILL a $a v
        EXEC                         -> 1
        A:                           -> hit v *
        EVAL return(redis.call(unpack(ARGV))) 0 CACHE.FILL b $b v -> 1
        B:                           -> hit v *
        ",
    );
}

#[test]
fn waiters_belong_to_their_database() {
    play(
        "
        CACHE.LOCKGET k              -> load - $zero
        C: SELECT 1
        C: CACHE.LOCKGET k LEASE 50  -> load - $one
        B: SELECT 1
        B: CACHE.LOCKGET k WAIT 9000 -> parked
        CACHE.FILL k $zero v
        at 50
        B:                           -> load - $b
        CACHE.GET k                  -> hit v *
        ",
    );
}

#[test]
fn a_stale_value_reaches_the_waiters_that_take_it() {
    play(
        "
        CACHE.LOCKGET k                      -> load - $a
        B: CACHE.LOCKGET k WAIT 9000 NOSTALE -> parked
        C: CACHE.LOCKGET k WAIT 9000 NOSTALE -> parked
        D: CACHE.LOCKGET k WAIT 9000         -> parked
        CACHE.FILL k $a old PXAT @0 STALE 5000
        B:                                   -> load - $b
        D:                                   -> stale old 0
        CACHE.FILL k $b new
        C:                                   -> hit new *
        ",
    );
}

#[test]
fn handing_a_lease_down_a_queue_is_linear_work() {
    const WAITERS: usize = 200;
    let server = Server::start();
    let mut client = server.client();
    client.int("CACHE.SET k old PERSIST");
    client.int("CACHE.INVALIDATE k STALE 600000");
    let mut token = client.read("CACHE.LOCKGET k LEASE 600000").token();
    let mut waiters = server.clients(WAITERS);
    for (ahead, waiter) in waiters.iter_mut().enumerate() {
        waiter.send("CACHE.LOCKGET k NOSTALE LEASE 600000 WAIT 600000 GUARD missing row");
        client.await_blocked(ahead + 1);
    }
    // Each look at a waiter asks for its guard, which the server counts as a miss.
    client.ok("CONFIG RESETSTAT");
    for waiter in &mut waiters {
        assert_eq!(client.int(format!("CACHE.ABORT k {token}")), 1);
        token = waiter.receive().read().token();
    }
    let looks = client.info("stats").int("keyspace_misses") as usize;
    assert!((WAITERS..=2 * WAITERS).contains(&looks), "{looks} looks");
}

#[test]
fn a_waiter_asks_the_guard_again_when_its_turn_comes() {
    play(
        "
        GUARD.CREATE rows ERROR 0.000001
        GUARD.ADD rows real
        CACHE.LOCKGET k                               -> load - $a
        B: CACHE.LOCKGET k WAIT 9000 GUARD rows ghost -> parked
        GUARD.ARM rows
        CACHE.ABORT k $a
        B:                                            -> blocked - 0
        ",
    );
}

#[test]
fn past_the_cap_a_reader_is_busy() {
    play(
        "
        CONFIG GET cacheguard.max-waiters -> * 10001..1000000
        CONFIG SET cacheguard.max-waiters 2
        CACHE.MLOCKGET 2 a b              -> load - $a load - $b
        A: CACHE.LOCKGET a WAIT 9000      -> parked
        B: CACHE.LOCKGET b WAIT 9000      -> parked
        C: CACHE.LOCKGET b WAIT 9000      -> busy - *
        CACHE.FILL a $a v
        A:                                -> hit v *
        C: CACHE.LOCKGET b WAIT 9000      -> parked
        ",
    );
}

#[test]
fn a_plain_set_serves_the_waiters() {
    play(
        "
        CACHE.LOCKGET k LEASE 600000   -> load - $a
        B: CACHE.LOCKGET k WAIT 600000 -> parked
        SET k plain
        B:                             -> hit plain -1
        ",
    );
}

#[test]
fn waiters_are_told_at_once_when_their_key_vanishes() {
    let vanish = |removal| {
        format!(
            "CACHE.LOCKGET k LEASE 600000   -> load - $a
            B: CACHE.LOCKGET k WAIT 600000 -> parked
            {removal}
            B:                             -> busy - 1
            EXISTS k                       -> 0
            FLUSHALL
            "
        )
    };
    let removals = [
        "DEL k",
        "UNLINK k",
        "PEXPIRE k -1",
        "RENAME k elsewhere",
        "MOVE k 1",
        "FLUSHDB",
        "FLUSHALL ASYNC",
        "SWAPDB 0 1",
    ];
    play(&removals.map(vanish).concat());
}

/// Valkey blocks no subscriber.
#[test]
fn a_subscriber_that_has_to_wait_gets_one_reply() {
    let server = testkit::Server::start();
    let (mut holder, mut subscriber) = (server.client(), server.client().resp3());
    holder.pipeline([
        "CACHE.LOCKGET k LEASE 600000",
        "LOCK.ACQUIRE job first 600000",
    ]);
    subscriber.ok("SUBSCRIBE news");
    assert_eq!(subscriber.read("CACHE.LOCKGET k WAIT 10").status, "busy");
    assert!(
        subscriber
            .ok("LOCK.ACQUIRE job second 1000 WAIT 10")
            .is_nil()
    );
    assert_eq!(subscriber.ok("ECHO next"), "next");
}
