//! Failovers, demotions and resynchronisations.

use testkit::{Port, Server, eventually};

use crate::stage::Stage;

#[test]
fn a_failover_sends_waiters_away_and_the_new_primary_ends_the_locks() {
    let mut stage = Stage::set();
    // Holds the failover in its write pause.
    stage.trio.replica.pause();
    stage.admin.ok("SET unacknowledged 1");
    stage.admin.ok("FAILOVER");
    stage.let_timers_fall_due();
    stage.trio.replica.resume();
    stage.assert_all_are_sent_away();
    stage.assert_nothing_is_left();

    let mut client = stage.trio.replica.client();
    eventually("the new primary clears ended locks away", || {
        client.int("EXISTS abandoned expiring") == 0
    });
    // Nothing was lost, so the loader's lease stands.
    assert_eq!(client.map("CACHE.INFO slow")["state"], "loading");
    stage.trio.primary.await_sync(&stage.trio.replica);
    assert_eq!(stage.trio.primary.digest(), stage.trio.replica.digest());
}

#[test]
fn all_is_served_after_an_aborted_failover() {
    let mut stage = Stage::set();
    stage.trio.replica.pause();
    stage.admin.ok("SET unacknowledged 1");
    stage.admin.ok("FAILOVER");
    stage.let_timers_fall_due();
    stage.admin.ok("FAILOVER ABORT");
    stage.trio.replica.resume();
    stage.assert_plays_out();
}

#[test]
fn a_demoted_primary_sends_waiters_away_and_writes_nothing() {
    let mut stage = Stage::set();
    let nobody = Port::reserve();
    stage
        .admin
        .ok(format!("REPLICAOF 127.0.0.1 {}", nobody.number()));
    let before = stage.trio.primary.digest();
    stage.assert_all_are_sent_away();
    stage.let_timers_fall_due();
    stage.assert_nothing_is_left();
    assert_eq!(stage.trio.primary.digest(), before);

    stage.admin.ok("REPLICAOF NO ONE");
    eventually("ended locks are cleared away", || {
        stage.admin.int("EXISTS abandoned") == 0
    });
    stage.trio.assert_same_digest();
}

#[test]
fn a_demoted_primary_takes_over_other_data_however_it_loads() {
    for loading in ["disabled", "swapdb"] {
        let other = Server::start();
        other.client().ok("LOCK.ACQUIRE bound first 600000");
        let mut stage = Stage::set();
        stage
            .admin
            .ok(["CONFIG", "SET", "repl-diskless-load", loading]);
        stage
            .admin
            .ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
        stage.let_timers_fall_due();
        stage.assert_all_are_sent_away();
        stage.trio.primary.await_sync(&other);
        stage.assert_nothing_is_left();
        assert_eq!(stage.trio.primary.digest(), other.digest());

        stage.admin.ok("REPLICAOF NO ONE");
        assert_eq!(stage.admin.int("LOCK.RENEW bound first 600000"), 1);
        assert_eq!(stage.admin.info("cacheguard").int("cacheguard_locks"), 1);
    }
}

#[test]
fn waiters_are_served_during_a_full_resync() {
    for diskless in ["yes", "no"] {
        let mut stage = Stage::set();
        stage
            .admin
            .ok(["CONFIG", "SET", "repl-diskless-sync", diskless]);
        stage.admin.ok("CONFIG SET rdb-key-save-delay 100000");
        stage.admin.ok("DEBUG CHANGE-REPL-ID");
        stage.admin.ok("CLIENT KILL TYPE replica");
        eventually("the full resync begins", || {
            stage.admin.info("stats").int("sync_full") == 2
        });
        stage.let_timers_fall_due();
        stage.admin.ok("CONFIG SET rdb-key-save-delay 0");
        stage.assert_plays_out();
    }
}
