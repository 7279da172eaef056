//! Every stored type comes back the same from files and on replicas.

use testkit::{Server, ServerBuilder, Trio};

use crate::frozen;
use crate::objects::{OBJECTS, build_all, view_all};

#[test]
fn the_replica_and_all_files_agree_with_the_primary() {
    let (trio, _clock) = frozen(Trio::from);
    let mut client = trio.client();
    client.ok("SELECT 3");
    build_all(&mut client);
    client.ok("SELECT 0");
    let changes = build_all(&mut client);
    trio.assert_same_digest();
    trio.assert_rewrites_agree();
    client.pipeline(changes);
    trio.assert_same_digest();
}

#[test]
fn the_digest_shows_every_change() {
    let (server, _clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    for object in OBJECTS {
        let change = object.build(&mut client, object.name);
        let before = server.digest();
        client.ok(change);
        assert_ne!(server.digest(), before, "{}", object.name);
    }
}

#[test]
fn a_new_replica_gets_everything_by_disk_or_by_socket() {
    let (primary, clock) = frozen(ServerBuilder::start);
    build_all(&mut primary.client());
    clock.run();
    for (sync, load) in [("no", "disabled"), ("yes", "swapdb")] {
        (primary.client()).ok(["CONFIG", "SET", "repl-diskless-sync", sync]);
        let replica = Server::with(&format!("--repl-diskless-load {load}"));
        replica.replica_of(&primary);
        primary.assert_agrees("the new replica", || replica.digest());
    }
}

fn survives(options: &str, ordeal: impl Fn(&mut Server)) {
    let (mut server, _clock) = frozen(|server| server.args(options).start());
    let changes = build_all(&mut server.client());
    let before = (server.digest(), view_all(&mut server.client()));
    ordeal(&mut server);
    let mut client = server.client();
    for (now, earlier) in view_all(&mut client).iter().zip(&before.1) {
        assert_eq!(now, earlier);
    }
    assert_eq!(server.digest(), before.0);
    for change in changes {
        assert_ne!(client.ok(&change), 0, "{change}");
    }
}

fn restart_cleanly(server: &mut Server) {
    server.shutdown("SAVE");
    server.restart();
}

#[test]
fn all_survives_a_reload() {
    survives("", |server| drop(server.client().ok("DEBUG RELOAD")));
}

#[test]
fn all_survives_a_clean_restart_from_the_rdb() {
    survives("", restart_cleanly);
}

#[test]
fn all_survives_a_clean_restart_from_the_aof() {
    survives("--appendonly yes", restart_cleanly);
}

#[test]
fn all_survives_a_clean_restart_from_a_rewritten_aof() {
    for preamble in ["yes", "no"] {
        let options = format!("--appendonly yes --aof-use-rdb-preamble {preamble}");
        survives(&options, |server| {
            server.rewrite_aof();
            restart_cleanly(server);
        });
    }
}
