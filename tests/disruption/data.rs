//! Keys that are moved, dropped, saved or reloaded under their waiters.

use testkit::{Specimen, Trio, cmd, eventually};

use crate::stage::Stage;

const KEYS: [&str; 4] = ["lapsing", "slow", "expiring", "bound"];

fn waiters_are_sent_away_by(commands: &[String]) {
    let mut stage = Stage::set();
    for command in commands {
        stage.admin.ok(command);
    }
    stage.assert_all_are_sent_away();
    stage.let_timers_fall_due();
    stage.assert_nothing_is_left();
    assert_eq!(
        stage
            .admin
            .int(cmd!["CACHE.FILL", "slow", stage.slow_lease, "v"]),
        0
    );
    assert_eq!(stage.admin.int([&["EXISTS"][..], &KEYS].concat()), 0);
    stage.trio.assert_same_digest();
}

#[test]
fn a_flush_sends_waiters_away() {
    for flush in ["FLUSHALL ASYNC", "FLUSHALL SYNC", "FLUSHDB ASYNC"] {
        waiters_are_sent_away_by(&[flush.into()]);
    }
}

#[test]
fn a_swap_sends_waiters_away() {
    waiters_are_sent_away_by(&["SWAPDB 0 1".into()]);
}

#[test]
fn a_deleted_renamed_or_moved_key_sends_its_waiters_away() {
    for removal in ["UNLINK @", "RENAME @ @:elsewhere", "MOVE @ 1"] {
        waiters_are_sent_away_by(&KEYS.map(|key| removal.replace('@', key)));
    }
}

#[test]
fn a_swap_and_its_undoing_in_one_transaction_disturb_nobody() {
    let mut stage = Stage::set();
    stage
        .admin
        .pipeline(["MULTI", "SWAPDB 0 1", "SWAPDB 1 0", "EXEC"]);
    stage.let_timers_fall_due();
    stage.assert_plays_out();
}

#[test]
fn a_flush_of_another_database_disturbs_nobody() {
    let mut stage = Stage::set();
    stage
        .trio
        .client()
        .pipeline(["SELECT 1", "SET a 1", "FLUSHDB ASYNC", "SWAPDB 1 2"]);
    stage.let_timers_fall_due();
    stage.assert_plays_out();
}

#[test]
fn locks_end_in_the_database_that_a_swap_took_them_to() {
    let mut stage = Stage::set();
    let mut other = stage.trio.client();
    other.ok("SELECT 1");
    other.ok("LOCK.ACQUIRE bound first 600000");
    other.ok("SWAPDB 0 1");
    stage.let_timers_fall_due();
    eventually("the moved locks end", || {
        other.int("EXISTS bound abandoned") == 0
    });
    assert_eq!(stage.admin.int("LOCK.RENEW bound first 600000"), 1);
    stage.trio.assert_same_digest();
}

#[test]
fn waiters_are_served_while_a_snapshot_is_written() {
    let mut stage = Stage::set();
    stage.admin.ok("CONFIG SET rdb-key-save-delay 100000");
    stage.admin.ok("BGSAVE");
    stage.let_timers_fall_due();
    eventually("the snapshot is written", || {
        stage
            .admin
            .info("persistence")
            .int("rdb_bgsave_in_progress")
            == 0
    });
    assert_eq!(
        stage
            .admin
            .info("persistence")
            .text("rdb_last_bgsave_status"),
        "ok"
    );
    stage.admin.ok("CONFIG SET rdb-key-save-delay 0");
    stage.assert_plays_out();
}

#[test]
fn waiters_are_served_while_the_aof_is_rewritten() {
    let mut stage = Stage::set();
    stage
        .admin
        .ok("CONFIG SET rdb-key-save-delay 100000 aof-use-rdb-preamble no");
    stage.admin.ok("BGREWRITEAOF");
    stage.let_timers_fall_due();
    eventually("the AOF is rewritten", || {
        stage
            .admin
            .info("persistence")
            .int("aof_rewrite_in_progress")
            == 0
    });
    stage.admin.ok("CONFIG SET rdb-key-save-delay 0");
    stage.assert_plays_out();
}

/// Timers fire and disconnects are seen in the middle of a slow load.
#[test]
fn a_reload_strands_no_waiter_and_keeps_no_bound_lock() {
    let mut stage = Stage::set();
    stage
        .admin
        .ok("CONFIG SET key-load-delay 100000 loading-process-events-interval-bytes 1024");
    for filler in 0..4 {
        let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
            .take(2000)
            .collect();
        stage.admin.ok(cmd!["SET", filler, noise]);
    }
    stage.admin.send("DEBUG RELOAD");
    stage.let_timers_fall_due();
    assert_eq!(stage.admin.receive(), "OK");
    stage.admin.ok("CONFIG SET key-load-delay 0");
    stage.assert_plays_out();
}

/// Leaves a few specimens on each of many sparsely used pages.
fn fragment(trio: &Trio) {
    let mut client = trio.client();
    for round in 0..100 {
        Specimen::create_all(&mut client, &format!("{}:{round}:", round % 10));
    }
    let doomed = client.ok("KEYS [1-9]:*");
    client.pipeline(doomed.array().iter().map(|key| cmd!["DEL", key.bytes()]));
}

#[test]
fn active_defrag_moves_objects_and_changes_none() {
    let mut stage = Stage::set_after(fragment);
    let defragments = stage.admin.start_defrag(50);
    stage.let_timers_fall_due();
    if defragments {
        eventually("keys have been moved", || {
            let stats = stage.admin.info("stats");
            stats.int("active_defrag_key_hits") > 0
                && stats.int("active_defrag_key_hits") + stats.int("active_defrag_key_misses") > 900
        });
    }
    stage.assert_plays_out();
}
