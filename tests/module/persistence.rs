//! Every stored type comes back the same from files and on replicas.

use testkit::{Server, ServerBuilder, Trio};

use crate::frozen;
use crate::objects::{change, create_all, view};

#[test]
fn the_replica_and_all_files_agree_with_the_primary() {
    let (trio, _clock) = frozen(Trio::from);
    let mut client = trio.client();
    client.ok("SELECT 3");
    create_all(&mut client);
    client.ok("SELECT 0");
    let specimens = create_all(&mut client);
    trio.assert_same_digest();
    trio.assert_rewrites_agree();
    for specimen in specimens {
        change(&mut client, &specimen, &specimen.key);
    }
    trio.assert_same_digest();
}

#[test]
fn the_digest_shows_the_least_change() {
    let (server, _clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    for (setup, change) in [
        ("CACHE.SET k one PERSIST", "CACHE.SET k two PERSIST"),
        ("CACHE.SET k v PX 9 JITTER 0", "CACHE.SET k v PX 8 JITTER 0"),
        ("CACHE.SET k v PERSIST", "CACHE.SET k v PERSIST VERSION 0"),
        ("CACHE.LOCKGET k LEASE 900", "CACHE.RENEW k $ 901"),
        ("GUARD.CREATE k CAPACITY 2000000", "GUARD.ADD k a"),
        ("GUARD.CREATE k CUCKOO; GUARD.ADD k a", "GUARD.ADD k a"),
        ("GUARD.ADD k a; GUARD.ARM k", "GUARD.ARM k KEEP"),
        ("GUARD.REBUILD k", "GUARD.LOAD k $ a"),
        ("LOCK.ACQUIRE k me 900", "LOCK.RENEW k me 901"),
        ("SEQ.CREATE k NOSKIP", "SEQ.NEXT k"),
    ] {
        let token = client.run_recipe(&format!("DEL k; {setup}"));
        let before = server.digest();
        client.ok(change.replace('$', &token.to_string()));
        assert_ne!(server.digest(), before, "{change}");
    }
}

#[test]
fn a_new_replica_gets_everything_by_disk_or_by_socket() {
    let (primary, clock) = frozen(ServerBuilder::start);
    create_all(&mut primary.client());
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
    let mut client = server.client();
    let specimens = create_all(&mut client);
    let views = Vec::from_iter(specimens.iter().map(|it| view(&mut client, it, &it.key)));
    let digest = server.digest();
    ordeal(&mut server);
    assert_eq!(server.digest(), digest);
    let mut client = server.client();
    for (specimen, before) in specimens.iter().zip(views) {
        assert_eq!(view(&mut client, specimen, &specimen.key), before);
        change(&mut client, specimen, &specimen.key);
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
