//! An armed guard stays, however idle.

use testkit::{Clock, Crowded, Server, eventually};

use crate::{VALUES, cache_values};

#[test]
fn an_armed_guard_and_a_rebuild_outlive_every_policy() {
    for servers in Crowded::under_every_policy() {
        let mut client = servers.primary.client();
        client.run_recipe("GUARD.ADD armed 1; GUARD.ARM armed; GUARD.ADD unused 1");
        let token = client.int("GUARD.REBUILD building");
        for _ in 0..4 {
            servers.flood();
        }
        assert_eq!(
            client.ok("GUARD.CHECK armed ghost"),
            "blocked",
            "{}",
            servers.policy
        );
        assert_eq!(client.int(format!("GUARD.LOAD building {token} 1")), 1);
        servers.replicas[0].await_sync(&servers.primary);
        assert_eq!(servers.replicas[0].client().int("EXISTS armed building"), 2);
    }
}

#[test]
fn a_guard_with_a_ttl_never_comes_back_without_it() {
    let clock = Clock::running();
    let server = Server::builder()
        .clock(&clock)
        .args("--maxmemory 8mb --maxmemory-policy allkeys-random")
        .start();
    let mut client = server.client();
    client.run_recipe("GUARD.ADD g 1; GUARD.ARM g; EXPIRE g 3600");
    clock.step(10_000);
    eventually("the timer has looked at it", || {
        clock.step(1_000);
        std::thread::sleep(std::time::Duration::from_millis(250));
        client.int("OBJECT IDLETIME g") <= 1
    });
    cache_values(&mut client, 0..3 * VALUES);
    assert_ne!(client.int("TTL g"), -1);
}

#[test]
fn guards_that_would_crowd_out_the_cache_are_let_go() {
    let server = Server::with("--maxmemory-policy allkeys-lru");
    let mut client = server.client();
    client.run_recipe(
        "GUARD.CREATE g CAPACITY 10000000; GUARD.ARM g MINITEMS 0; CONFIG SET maxmemory 8mb",
    );
    eventually("it is evicted", || client.int("EXISTS g") == 0);
    assert_eq!(client.ok("GUARD.CHECK g 1"), "unguarded");
}

#[test]
fn a_replica_puts_back_a_guard_that_had_a_ttl_when_it_was_the_primary() {
    let clock = Clock::running();
    let options = Server::builder().args("--maxmemory-policy allkeys-lru");
    let [old, new] = [(); 2].map(|()| options.clone().clock(&clock).start());
    new.replica_of(&old);
    let mut client = old.client();
    client.run_recipe("GUARD.ADD g 1; GUARD.ARM g; EXPIRE g 3600");
    let let_it_notice = |server: &Server| {
        clock.step(2_000);
        server.client().pipeline(["DEBUG SLEEP 0.15"]);
        server.client().pipeline(["DEBUG SLEEP 0.15"]);
    };
    let_it_notice(&old);
    client.ok("FAILOVER");
    old.await_sync(&new);
    let mut client = new.client();
    client.ok("PERSIST g");
    let_it_notice(&new);
    client.ok("CONFIG SET maxmemory 4mb");
    eventually("the guard is put back", || {
        cache_values(&mut client, 0..2_000);
        client.stat("put_back") > 0
    });
    old.await_sync(&new);
    assert_eq!(old.client().int("EXISTS g"), 1);
}
