//! Pauses, killed and unblocked clients, transactions and scripts.

use std::time::Duration;

use testkit::{Client, Server, cmd, eventually};

use crate::stage::Stage;

fn parked_ids(admin: &mut Client) -> Vec<String> {
    let list = admin.text("CLIENT LIST");
    let parked = list.lines().filter(|line| line.contains(" flags=b"));
    let id = |line: &str| line[3..line.find(' ').unwrap()].to_owned();
    parked.map(id).collect()
}

#[test]
fn undisturbed_every_waiter_is_served() {
    let mut stage = Stage::set();
    stage.let_timers_fall_due();
    stage.assert_plays_out();
}

#[test]
fn nothing_is_written_during_a_write_pause_and_all_is_served_after_it() {
    let mut stage = Stage::set();
    stage.admin.ok("CLIENT PAUSE 600000 WRITE");
    let offset = |stage: &mut Stage| stage.admin.info("replication").int("master_repl_offset");
    let before = offset(&mut stage);
    stage.let_timers_fall_due();
    assert_eq!(stage.admin.read("CACHE.GET lapsing").status, "miss");
    stage.admin.pipeline([
        "LOCK.INFO abandoned",
        "LOCK.INFO expiring",
        "CACHE.INFO lapsing",
    ]);
    assert!(!stage.next_loader.has_reply() && !stage.next_holder.has_reply());
    assert_eq!(offset(&mut stage), before);
    stage.admin.ok("CLIENT UNPAUSE");
    stage.assert_plays_out();
}

#[test]
fn a_wait_runs_out_during_a_write_pause() {
    let mut stage = Stage::set();
    stage.admin.ok("CLIENT PAUSE 600000 WRITE");
    stage.let_timers_fall_due();
    assert_eq!(stage.impatient.receive().read().status, "busy");
}

#[test]
fn all_is_served_after_a_full_pause() {
    let mut stage = Stage::set();
    stage.admin.ok("CLIENT PAUSE 500 ALL");
    stage.let_timers_fall_due();
    stage.assert_plays_out();
}

#[test]
fn a_pause_that_begins_in_the_transaction_of_a_release_loses_no_waiter() {
    let mut stage = Stage::set();
    let release_and_pause = [
        "MULTI",
        "LOCK.RELEASE bound first",
        "CLIENT PAUSE 600000 WRITE",
        "EXEC",
    ];
    stage.admin.pipeline(release_and_pause);
    stage.let_timers_fall_due();
    stage.admin.ok("CLIENT UNPAUSE");
    stage.assert_plays_out();
}

#[test]
fn killed_waiters_are_granted_nothing() {
    let mut stage = Stage::set();
    for id in parked_ids(&mut stage.admin) {
        assert_eq!(stage.admin.int(["CLIENT", "KILL", "ID", &id]), 1);
    }
    stage.let_timers_fall_due();
    stage.assert_nothing_is_left();
    stage.admin.read("CACHE.LOCKGET lapsing").token();
    stage
        .admin
        .int("LOCK.MACQUIRE 2 expiring bound third 600000");
    stage.trio.assert_same_digest();
}

#[test]
fn killing_every_client_in_a_transaction_leaves_no_bound_lock_or_waiter() {
    let mut stage = Stage::set();
    let kill = [
        "MULTI",
        "SET a 1",
        "CLIENT KILL TYPE normal",
        "SET b 1",
        "EXEC",
    ];
    assert!(!stage.admin.pipeline(kill)[4].is_error());
    stage.let_timers_fall_due();
    stage.assert_nothing_is_left();
    stage.admin.int("LOCK.ACQUIRE bound third 600000");
    stage.trio.assert_same_digest();
}

#[test]
fn a_waiter_killed_just_before_a_release_is_passed_over() {
    let server = Server::start();
    let (mut admin, mut doomed, mut next) = (server.client(), server.client(), server.client());
    let id = doomed.int("CLIENT ID");
    admin.ok("LOCK.ACQUIRE job first 600000");
    doomed.send("LOCK.ACQUIRE job doomed 600000 WAIT 600000");
    admin.await_blocked(1);
    next.send("LOCK.ACQUIRE job next 600000 WAIT 600000");
    admin.await_blocked(2);
    admin.pipeline([
        "MULTI",
        &format!("CLIENT KILL ID {id}"),
        "LOCK.RELEASE job first",
        "EXEC",
    ]);
    assert!(next.receive().int() > 0);
}

#[test]
fn unblocked_waiters_are_answered_and_granted_nothing() {
    for how in ["TIMEOUT", "ERROR"] {
        let mut stage = Stage::set();
        for id in parked_ids(&mut stage.admin) {
            assert_eq!(stage.admin.int(["CLIENT", "UNBLOCK", &id, how]), 1);
        }
        stage.let_timers_fall_due();
        for waiter in stage.waiters() {
            let reply = waiter.receive();
            assert!(reply.is_nil() || reply.is_error() || reply.read().status == "busy");
            assert_eq!(waiter.ok("PING"), "PONG");
        }
        stage.assert_nothing_is_left();
        stage
            .admin
            .int("LOCK.MACQUIRE 2 expiring bound third 600000");
        stage.trio.assert_same_digest();
    }
}

#[test]
fn a_transaction_never_waits_and_never_jumps_the_queue() {
    let mut stage = Stage::set();
    let replies = stage.trio.client().pipeline([
        "MULTI",
        "CACHE.LOCKGET slow WAIT 600000",
        "LOCK.RELEASE bound first",
        "LOCK.ACQUIRE bound jumper 600000 WAIT 600000",
        "EXEC",
    ]);
    assert_eq!(replies[4].array()[0].read().status, "busy");
    assert!(replies[4].array()[2].is_nil());
    stage.let_timers_fall_due();
    stage.assert_plays_out();
}

#[test]
fn a_script_never_waits_and_never_jumps_the_queue() {
    const SCRIPT: &str = "redis.call('LOCK.RELEASE', KEYS[1], 'first')
        return {redis.call('CACHE.LOCKGET', KEYS[2], 'WAIT', 600000)[1],
                redis.call('LOCK.ACQUIRE', KEYS[1], 'jumper', 600000, 'WAIT', 600000)}";
    let mut stage = Stage::set();
    let reply = stage
        .trio
        .client()
        .ok(cmd!["EVAL", SCRIPT, 2, "bound", "slow"]);
    assert_eq!(reply.array()[0], "busy");
    assert!(reply.array()[1].is_nil());
    stage.let_timers_fall_due();
    stage.assert_plays_out();
}

/// The server handles disconnects while a slow script runs, and the script must not see them.
#[test]
fn a_slow_script_sees_no_change_and_all_is_served_after_it() {
    const SCRIPT: &str = "while redis.call('EXISTS', 'bound', 'abandoned') == 2 do end";
    let mut stage = Stage::set();
    stage.admin.ok("CONFIG SET busy-reply-threshold 1");
    let mut runner = stage.trio.client();
    runner.send(["EVAL", SCRIPT, "0"]);
    // The threshold is timed by the monotonic clock.
    eventually("the script is busy", || {
        // Valkey leaves a command that an I/O thread read together with the script until its end.
        let mut probe = stage.trio.client();
        probe.set_timeout(Duration::from_millis(200));
        probe.try_call("PING").is_ok_and(|reply| reply.is_error())
    });
    stage.let_timers_fall_due();
    assert!(!stage.heir.has_reply() && !stage.next_holder.has_reply());
    stage.admin.ok("SCRIPT KILL");
    assert!(runner.receive().error().contains("killed"));
    stage.assert_plays_out();
}

#[test]
fn a_shutdown_with_clients_parked_is_clean() {
    let mut stage = Stage::set();
    stage
        .admin
        .pipeline(["GUARD.ADD users a", "GUARD.ARM users"]);
    // The primary pauses writes while it waits for this replica.
    stage.trio.replica.pause();
    stage.admin.ok("SET unacknowledged 1");
    stage.admin.send("SHUTDOWN");
    stage.let_timers_fall_due();
    stage.trio.replica.resume();
    stage.trio.primary.await_exit();
    stage.trio.primary.restart();
    assert_eq!(stage.trio.client().ok("GUARD.CHECK users ghost"), "blocked");
    stage.trio.assert_same_digest();
}

#[test]
fn the_module_refuses_to_unload_under_its_waiters() {
    let mut stage = Stage::set();
    stage.admin.error("MODULE UNLOAD cacheguard");
    stage.let_timers_fall_due();
    stage.assert_plays_out();
}
