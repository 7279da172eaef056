//! What can't be evicted takes only its share, and blocked clients only theirs.

use testkit::{Client, Clock, Server, Trio, cmd, eventually};

use crate::{VALUES, cache_values, full_cache};

const LIMIT: i64 = 32 << 20;

/// Sends the command for ever new numbers, until it is refused.
fn exhaust(client: &mut Client, command: &str) {
    for batch in 0..200 {
        let replies =
            client.pipeline((0..1_000).map(|n| command.replace('#', &format!("{batch}:{n}"))));
        if let Some(refusal) = replies.iter().find(|reply| reply.is_error()) {
            return assert!(
                refusal.error().contains("max-pinned-percent"),
                "{refusal:?}"
            );
        }
    }
    panic!("{command} is never refused");
}

#[test]
fn past_their_share_new_ones_are_refused_and_the_server_rests() {
    for command in [
        "SEQ.CREATE #",
        "LOCK.ACQUIRE # me 600000",
        "LOCK.ACQUIRE crowd # 600000 SHARED",
        "CACHE.BEGINWRITE # 600000",
        "CACHE.LOCKGET # LEASE 600000",
    ] {
        let (_server, mut client) = full_cache("allkeys-lru");
        let empty = client.stat("pinned_bytes");
        exhaust(&mut client, command);
        assert!(
            client.stat("pinned_bytes") <= LIMIT / 4 + 1_000,
            "{command}"
        );
        cache_values(&mut client, VALUES..2 * VALUES);
        let values = client.ok("KEYS value:*").array().len() as i64;
        assert!(values > VALUES * 6 / 10, "{command} leaves {values} values");

        testkit::eventually("nothing more is evicted", || {
            let before = client.info("stats").int("evicted_keys");
            client.pipeline(["PING"; 10]);
            client.info("stats").int("evicted_keys") == before
        });
        assert!(client.used_memory() < LIMIT + 100_000);
        client.ok("FLUSHALL");
        testkit::eventually("it is all given back", || {
            client.stat("pinned_bytes") == empty
        });
    }
}

#[test]
fn locks_leave_room_for_leases_and_for_their_own_holders() {
    let (_server, mut client) = full_cache("allkeys-lru");
    exhaust(&mut client, "LOCK.ACQUIRE # me 600000");
    client.read("CACHE.LOCKGET row").token();
    client.int("CACHE.BEGINWRITE other 1000");
    client.int("LOCK.ACQUIRE 0:0 me 600000");
    assert_eq!(client.int("LOCK.RENEW 0:0 me 600000"), 1);
    client.ok("CONFIG SET cacheguard.max-pinned-percent 30");
    client.int("LOCK.ACQUIRE one-more me 600000");
}

#[test]
fn blocked_clients_displace_little_of_a_full_cache() {
    const CLIENTS: i64 = 400;
    let server = Server::with("--maxmemory-policy allkeys-lru");
    let (mut client, mut readers) = (server.client(), server.clients(CLIENTS as usize));
    readers.iter_mut().for_each(|reader| _ = reader.ok("PING"));
    cache_values(&mut client, 0..VALUES);
    client.read("CACHE.LOCKGET hot LEASE 600000").token();
    let used = client.used_memory();
    client.ok(format!("CONFIG SET maxmemory {used}"));

    readers
        .iter_mut()
        .for_each(|reader| reader.send("CACHE.LOCKGET hot WAIT 600000"));
    testkit::eventually("each is blocked or turned away", || {
        client.stat("waiters") + client.stat("reads_busy") == CLIENTS
    });
    assert!((10..CLIENTS).contains(&client.stat("waiters")));
    let displaced = client.info("stats").int("evicted_keys") * 2_048;
    assert!(displaced <= used / 20, "{displaced} of {used}");
}

#[test]
fn a_lease_does_not_keep_a_volatile_policy_from_refusing_writes() {
    for policy in ["volatile-lru", "volatile-ttl"] {
        let trio = Trio::with(&format!("--maxmemory 8mb --maxmemory-policy {policy}"));
        let mut client = trio.client();
        client.read("CACHE.LOCKGET loading LEASE 600000").token();
        let set = |n: i64| client.call(cmd!["SET", n, [b'x'; 50_000]]);
        let refusal = (0..200).map(set).find(|reply| reply.is_error());
        assert!(refusal.unwrap().error().starts_with("OOM"), "{policy}");
        assert_eq!(client.stat("put_back"), 1);
        assert_eq!(client.read("CACHE.LOCKGET loading").status, "busy");
        trio.assert_replica_agrees();
    }
}

#[test]
fn an_abandoned_mark_that_was_put_back_still_goes_after_a_failover() {
    let clock = Clock::running();
    let options = Server::builder().args("--maxmemory-policy volatile-ttl");
    let [primary, streamed, synced] = [(); 3].map(|()| options.clone().clock(&clock).start());
    streamed.replica_of(&primary);
    let mut client = primary.client();
    client.int("CACHE.BEGINWRITE row 30000");
    client.ok("CONFIG SET maxmemory 1");
    eventually("it is put back", || client.int("PTTL row") == -1);
    client.ok("CONFIG SET maxmemory 0");
    for replica in [&synced, &streamed] {
        replica.replica_of(&primary);
        replica.client().ok("REPLICAOF NO ONE");
        assert_eq!(replica.client().int("PTTL row"), -1);
    }
    clock.step(40_000);
    for server in [primary, streamed, synced] {
        let mut client = server.client();
        eventually("the key goes", || client.int("DBSIZE") == 0);
    }
}
