//! `kill -9`, and starts from files that lack acknowledged writes.

use std::fs::{self, File};
use std::path::PathBuf;

use testkit::{Clock, Server, Trio, cmd, eventually};

use crate::scene::{Scene, connect};

/// A server that has just started from a snapshot which lacks the later writes.
fn crashed() -> (Server, Scene) {
    let mut server = Server::start();
    let mut scene = Scene::set(&server);
    server.client().ok("SAVE");
    scene.write_more(&server);
    server.restart();
    (server, scene)
}

fn newest_aof(server: &Server) -> PathBuf {
    let files = fs::read_dir(server.dir().join("appendonlydir")).unwrap();
    let mut files = files.map(|file| file.unwrap().path());
    let is_incremental = |path: &PathBuf| path.to_string_lossy().ends_with("incr.aof");
    files.find(is_incremental).unwrap()
}

/// A killed process loses nothing it has written, so this cuts the file as a power failure does.
fn lose_the_tail_of_the_aof(prepare: impl Fn(&Server)) {
    let mut server = Server::with("--appendonly yes --appendfsync everysec");
    let mut scene = Scene::set(&server);
    prepare(&server);
    let mut client = server.client();
    client.ok("CONFIG SET appendfsync always");
    client.ok("SET synced 1");
    let synced = fs::metadata(newest_aof(&server)).unwrap().len();
    scene.write_more(&server);
    server.kill();
    let aof = File::options().write(true).open(newest_aof(&server));
    aof.unwrap().set_len(synced).unwrap();
    server.restart();
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn a_crash_with_a_snapshot_breaks_no_promise() {
    let (server, mut scene) = crashed();
    scene.assert_recovered_from_loss(&server);
    assert!(server.log().to_lowercase().contains("disarm"));
    let info = server.client().info("cacheguard");
    assert_eq!(info.int("cacheguard_recoveries"), 1);
}

#[test]
fn a_crash_that_loses_the_tail_of_the_aof_breaks_no_promise() {
    lose_the_tail_of_the_aof(|_| {});
}

#[test]
fn a_crash_after_an_aof_rewrite_breaks_no_promise() {
    for preamble in ["yes", "no"] {
        lose_the_tail_of_the_aof(|server| {
            let setting = ["CONFIG", "SET", "aof-use-rdb-preamble", preamble];
            server.client().ok(setting);
            server.rewrite_aof();
        });
    }
}

#[test]
fn a_crash_without_files_fails_open_and_restarts_no_sequence() {
    let mut server = Server::start();
    let mut scene = Scene::set(&server);
    scene.write_more(&server);
    server.restart();

    let mut client = connect(&server);
    client.ok("GUARD.ADD users stray");
    assert_eq!(client.ok("GUARD.CHECK users early"), "unguarded");
    assert!(client.error("SEQ.NEXT serial").starts_with("NOSEQ"));
    client.read("CACHE.LOCKGET row").token();
    assert_eq!(
        client.int(cmd!["CACHE.FILL", "row", scene.lease(), "old"]),
        0
    );
    scene.assert_new_token(&mut client);
}

#[test]
fn crashing_again_and_again_from_one_snapshot_repeats_no_number() {
    let (mut server, mut scene) = crashed();
    for _ in 0..5 {
        scene.assert_recovered_from_loss(&server);
        server.restart();
    }
}

#[test]
fn an_old_backup_repeats_no_number_of_the_recoveries_since() {
    let (mut server, mut scene) = crashed();
    let backup = fs::read(server.dir().join("dump.rdb")).unwrap();
    for _ in 0..3 {
        scene.assert_new_number(&mut connect(&server));
        server.client().ok("SAVE");
        server.restart();
    }
    server.kill();
    fs::write(server.dir().join("dump.rdb"), backup).unwrap();
    server.restart();
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn a_recovery_holds_for_objects_that_leave_before_they_are_read() {
    let (server, mut scene) = crashed();
    let elsewhere = Server::start();
    let (mut from, mut to) = (connect(&server), connect(&elsewhere));
    for key in from.ok("KEYS *").array() {
        let payload = from.bytes(cmd!["DUMP", key.bytes()]);
        to.ok(cmd!["RESTORE", key.bytes(), 0, payload]);
    }
    // A window that has no key stays with its node.
    to.ok("CACHE.INVALIDATE settling SETTLE 3600000");
    scene.assert_objects_recovered(&elsewhere);
}

#[test]
fn a_recovery_holds_for_objects_that_are_copied_before_they_are_read() {
    let (server, mut scene) = crashed();
    let mut client = connect(&server);
    for key in client.ok("KEYS *").array() {
        client.ok(cmd!["COPY", key.bytes(), key.bytes(), "DB", 5]);
    }
    client.ok("SWAPDB 3 5");
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn a_recovery_holds_through_a_reload_and_a_clean_restart() {
    let (mut server, mut scene) = crashed();
    server.client().ok("DEBUG RELOAD");
    server.shutdown("SAVE");
    server.restart();
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn a_recovery_reaches_the_replica_and_the_aof() {
    let mut trio = Trio::start();
    let mut scene = Scene::set(&trio.primary);
    trio.sync();
    trio.primary.restart();
    trio.assert_same_digest();
    scene.assert_recovered(&trio.primary);
    trio.assert_same_digest();
}

#[test]
fn a_recovery_reaches_a_replica_that_resumes_where_the_snapshot_ends() {
    let mut primary = Server::with("--repl-ping-replica-period 3600");
    let mut scene = Scene::set(&primary);
    let replica = primary.start_replica();
    eventually("the node's own state is sent", || {
        primary.client().info("replication").int("master_repl_offset") > 0
    });
    replica.await_sync(&primary);
    primary.client().ok("SAVE");
    primary.restart();
    scene.assert_recovered(&primary);
    replica.await_sync(&primary);
    assert_eq!(primary.client().info("stats").int("sync_partial_ok"), 1);
    assert_eq!(replica.digest(), primary.digest());
}

#[test]
fn a_guard_armed_again_after_a_recovery_stays_armed_in_the_aof() {
    let mut server = Server::with("--appendonly yes");
    Scene::set(&server);
    server.restart();
    let mut client = connect(&server);
    client.ok("GUARD.ARM users");
    let number = client.int("SEQ.NEXT serial");
    server.shutdown("");
    server.restart();

    let mut client = connect(&server);
    assert_eq!(client.ok("GUARD.CHECK users ghost"), "blocked");
    assert_eq!(client.ok("GUARD.CHECK cuckoo ghost"), "unguarded");
    assert_eq!(client.int("SEQ.NEXT serial"), number + 1);
}

#[test]
fn tokens_rise_above_stored_ones_though_the_clock_steps_back() {
    for persistence in ["--appendonly no", "--appendonly yes"] {
        let clock = Clock::running();
        let mut server = Server::builder().args(persistence).clock(&clock).start();
        let mut scene = Scene::set(&server);
        server.client().ok("SAVE");
        server.kill();
        clock.step(-86_400_000);
        server.restart();
        scene.assert_new_token(&mut connect(&server));
    }
}
