//! No `maxmemory-policy` yields a second holder.

use testkit::{Client, Crowded, Reply, Server, eventually};

use crate::support::{LONG, door, hang_up, line_up, release, take};

const LOCKS: usize = 200;

fn on_every_lock(client: &mut Client, name: &str, rest: &str) -> Vec<Reply> {
    client.pipeline((0..LOCKS).map(|n| format!("{name} lock:{n} {rest}")))
}

fn tokens_shown(client: &mut Client) -> Vec<Reply> {
    let infos = on_every_lock(client, "LOCK.INFO", "");
    infos
        .iter()
        .map(|info| info.map()["token"].clone())
        .collect()
}

#[test]
fn held_locks_survive_on_the_primary_and_its_replicas() {
    for servers in Crowded::under_every_policy() {
        let policy = servers.policy;
        let mut client = servers.primary.client();
        let tokens = on_every_lock(&mut client, "LOCK.ACQUIRE", &format!("ann {LONG}"));
        assert_eq!(client.int("PTTL lock:0"), -1);
        for _ in 0..3 {
            servers.flood();
            for reply in on_every_lock(&mut client, "LOCK.ACQUIRE", "bob 1000") {
                assert_eq!(reply, Reply::Nil, "{policy}");
            }
        }
        servers.assert_put_back_as_needed();
        for replica in &servers.replicas {
            replica.await_sync(&servers.primary);
            let mut promoted = replica.client();
            promoted.ok("REPLICAOF NO ONE");
            assert_eq!(tokens_shown(&mut promoted), tokens, "{policy}");
        }
        let released = on_every_lock(&mut client, "LOCK.RELEASE", "ann");
        assert!(released.iter().all(|reply| *reply == 1), "{policy}");
        assert!(client.ok("KEYS lock:*").array().is_empty(), "{policy}");
    }
}

/// Makes the server evict all it can before every command, until the limit is lifted.
fn squeeze(client: &mut Client) {
    client.ok("CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
    eventually("a lock is evicted", || client.stat("put_back") > 0);
}

#[test]
fn a_lock_holds_when_nothing_at_all_fits() {
    for lazy in ["no", "yes"] {
        let server = Server::with(&format!("--lazyfree-lazy-eviction {lazy}"));
        let mut client = server.client();
        let token = take(&mut client, "ann", "");
        squeeze(&mut client);
        let script = "return redis.call('LOCK.ACQUIRE', KEYS[1], 'bob', 1000)";
        for _ in 0..100 {
            assert_eq!(take(&mut client, "bob", ""), Reply::Nil);
            assert_eq!(client.call(["EVAL", script, "1", "door"]), Reply::Nil);
            assert_eq!(client.int(format!("LOCK.RENEW door ann {LONG}")), 1);
            assert_eq!(door(&mut client, "token"), token);
        }
        release(&mut client, "ann");
        client.ok("CONFIG SET maxmemory 0");
        assert_eq!(client.int("EXISTS door"), 0);
    }
}

#[test]
fn a_snapshot_taken_under_pressure_has_the_lock() {
    let server = Server::start();
    let mut client = server.client();
    let token = take(&mut client, "ann", "");
    squeeze(&mut client);
    client.ok("SAVE");
    let copy = Server::builder().files_from(server.dir()).start();
    assert_eq!(door(&mut copy.client(), "token"), token);
}

#[test]
fn an_evicted_lock_keeps_its_binding_and_lets_no_waiter_in_early() {
    let server = Server::start();
    let (mut client, mut holder) = (server.client(), server.client());
    let token = take(&mut holder, "ann", "BOUND");
    let mut waiter = line_up(&server, "bob", "");
    squeeze(&mut client);
    client.ok("CONFIG SET maxmemory 0");
    assert_eq!(door(&mut client, "token"), token);

    hang_up(holder, &mut client);
    let mut reply = waiter.receive();
    if reply.is_error() {
        assert!(reply.error().starts_with("TRYAGAIN "), "{reply:?}");
        reply = take(&mut waiter, "bob", &format!("WAIT {LONG}"));
    }
    assert!(reply.int() > token.int());
}

#[test]
fn a_full_server_refuses_new_locks_and_still_serves_holders() {
    let server = Server::start();
    let mut client = server.client();
    let token = take(&mut client, "ann", "SHARED");
    client.ok("CONFIG SET maxmemory-policy noeviction maxmemory 1");
    for new in [
        "LOCK.ACQUIRE door bob 1000 SHARED",
        "LOCK.ACQUIRE gate bob 1000",
        "LOCK.MACQUIRE 2 a b bob 1000",
    ] {
        assert!(client.error(new).starts_with("OOM "), "{new}");
    }
    assert_eq!(take(&mut client, "ann", "SHARED"), token);
    assert_eq!(client.int(format!("LOCK.RENEW door ann {LONG}")), 1);
    release(&mut client, "ann");
    assert_eq!(client.int("DBSIZE"), 0);
}

#[test]
fn a_server_full_of_cached_values_still_grants_locks() {
    let servers = Crowded::start("allkeys-lru");
    servers.flood();
    let mut client = servers.primary.client();
    let acquire = |n| format!("LOCK.ACQUIRE lock:{n} ann {LONG}");
    for reply in client.pipeline((0..500).map(acquire)) {
        reply.int();
    }
}
