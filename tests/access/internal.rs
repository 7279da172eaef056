//! The commands that only a primary or the AOF may send.

use std::collections::BTreeSet;
use std::fs;

use testkit::{Client, Reply, Server, Specimen, cmd};

use crate::command_names;

type Words = Vec<Vec<u8>>;

/// Real ones, from an AOF, so that nothing but the sender can be wrong with them.
fn internal_commands() -> Vec<Words> {
    let mut server = Server::with("--appendonly yes --appendfsync always");
    Specimen::create_all(&mut server.client(), "");
    server.restart();
    server
        .client()
        .ok("CACHE.INVALIDATE uncached SETTLE 600000");
    let aof = fs::read(server.dir().join("appendonlydir/appendonly.aof.1.incr.aof")).unwrap();
    let mut rest = aof.as_slice();
    let words = |command: Reply| command.array().iter().map(|w| w.bytes().to_vec()).collect();
    let mut commands: Vec<Words> = std::iter::from_fn(|| Reply::parse(&mut rest).ok())
        .map(words)
        .collect();

    let name = |command: &Words| String::from_utf8_lossy(&command[0]).to_uppercase();
    commands.retain(|command| name(command).starts_with("CACHEGUARD."));
    let others = ["PANIC", "HANDOVER", "HEARTBEAT", "FOLLOWERS"];
    let is_internal = |name: &String| {
        name.strip_prefix("CACHEGUARD.")
            .is_some_and(|name| !others.contains(&name))
    };
    let all: BTreeSet<_> = command_names(&server)
        .into_iter()
        .filter(is_internal)
        .collect();
    assert_eq!(all, commands.iter().map(name).collect());
    commands
}

fn assert_all_refused(server: &Server, send: impl Fn(&mut Client, &Words) -> Reply) {
    let before = server.digest();
    let mut client = server.client();
    for command in internal_commands() {
        let reply = send(&mut client, &command);
        assert!(reply.error().contains("only accepted from"), "{reply:?}");
    }
    assert_eq!(server.digest(), before);
}

fn populated() -> Server {
    let server = Server::start();
    Specimen::create_all(&mut server.client(), "");
    server
}

#[test]
fn they_are_refused_from_a_client() {
    assert_all_refused(&populated(), |client, command| client.call(command));
}

#[test]
fn they_are_refused_in_a_transaction() {
    assert_all_refused(&populated(), |client, command| {
        client.ok("MULTI");
        client.ok(command);
        client.ok("EXEC").array()[0].clone()
    });
}

#[test]
fn they_are_refused_in_a_script() {
    let server = populated();
    let before = server.digest();
    let script = cmd!["EVAL", "return redis.call(unpack(ARGV))", 0];
    let calls = internal_commands()
        .into_iter()
        .map(|words| [script.clone(), words].concat());
    assert!(server.client().pipeline(calls).iter().all(Reply::is_error));
    assert_eq!(server.digest(), before);
}

#[test]
fn they_are_refused_from_a_client_of_a_writable_replica() {
    let primary = populated();
    let replica = primary.start_replica();
    replica.client().ok("CONFIG SET replica-read-only no");
    assert_all_refused(&replica, |client, command| client.call(command));
}
