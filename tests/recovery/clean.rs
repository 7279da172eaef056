//! A start is no recovery only if the files provably hold every acknowledged write.

use std::fs;

use testkit::Server;

use crate::scene::Scene;

#[test]
fn a_clean_restart_keeps_guards_armed_and_sequences_gapless() {
    for persistence in [
        "--save '3600 1'",
        "--appendonly yes",
        "--appendonly yes --save '3600 1'",
        "--appendonly yes --aof-use-rdb-preamble no",
    ] {
        let mut server = Server::with(persistence);
        let mut scene = Scene::set(&server);
        server.shutdown("");
        server.restart();
        scene.assert_untouched(&server);
        server.terminate();
        server.restart();
        scene.assert_untouched(&server);
    }
}

#[test]
fn a_crash_after_a_clean_restart_is_a_recovery() {
    let mut server = Server::start();
    let mut scene = Scene::set(&server);
    server.shutdown("SAVE");
    server.restart();
    scene.write_more(&server);
    server.restart();
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn a_shutdown_that_does_not_save_is_a_recovery() {
    for (persistence, how) in [("--save '3600 1'", "NOSAVE"), ("--save ''", "")] {
        let mut server = Server::with(persistence);
        let mut scene = Scene::set(&server);
        server.client().ok("SAVE");
        scene.write_more(&server);
        server.shutdown(how);
        server.restart();
        scene.assert_recovered_from_loss(&server);
    }
}

#[test]
fn a_shutdown_whose_save_fails_is_a_recovery() {
    let mut server = Server::start();
    let mut scene = Scene::set(&server);
    server.client().ok("SAVE");
    scene.write_more(&server);
    fs::create_dir(server.dir().join(format!("temp-{}.rdb", server.pid()))).unwrap();
    server.shutdown("SAVE FORCE");
    server.restart();
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn an_old_backup_put_in_after_a_clean_shutdown_is_a_recovery() {
    let mut server = Server::start();
    let mut scene = Scene::set(&server);
    let snapshot = server.dir().join("dump.rdb");
    server.shutdown("SAVE");
    let backup = fs::read(&snapshot).unwrap();
    server.restart();
    scene.write_more(&server);
    server.shutdown("SAVE");
    fs::write(&snapshot, backup).unwrap();
    server.restart();
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn a_copy_of_the_whole_directory_after_a_clean_shutdown_is_a_recovery() {
    let mut server = Server::start();
    let mut scene = Scene::set(&server);
    server.shutdown("SAVE");
    let restored = Server::builder().files_from(server.dir()).start();
    server.restart();
    scene.write_more(&server);
    drop(server);
    scene.assert_recovered_from_loss(&restored);
}

#[test]
fn a_clean_aof_says_nothing_about_an_older_snapshot() {
    let mut server = Server::with("--appendonly yes");
    let mut scene = Scene::set(&server);
    server.client().ok("SAVE");
    scene.write_more(&server);
    server.shutdown("");
    let without_aof = server.try_restart_with(|options| options.args("--appendonly no"));
    without_aof.unwrap();
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn a_clean_snapshot_says_nothing_about_an_older_aof() {
    let mut server = Server::with("--appendonly yes");
    let mut scene = Scene::set(&server);
    server.client().ok("CONFIG SET appendonly no");
    scene.write_more(&server);
    server.shutdown("SAVE");
    server.restart();
    scene.assert_recovered_from_loss(&server);
}

#[test]
fn a_reload_is_no_recovery() {
    let server = Server::with("--appendonly yes");
    let mut scene = Scene::set(&server);
    for reload in ["DEBUG RELOAD", "DEBUG LOADAOF"] {
        server.client().ok(reload);
        scene.assert_untouched(&server);
    }
}
