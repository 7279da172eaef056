//! Work that a client can pile up is done in slices, with other clients served in between.

use testkit::{Client, Cluster, Crowded, Server, cmd, eventually, slot_of};

use crate::replicated_bytes;

const MANY: i64 = 60_000;

fn take_bound_locks(server: &Server) -> Client {
    let mut holder = server.client();
    for batch in 0..MANY / 10_000 {
        let keys: String = (0..10_000).map(|n| format!(" {batch}:{n}")).collect();
        holder.int(format!("LOCK.MACQUIRE 10000{keys} me 600000 BOUND"));
    }
    holder
}

/// Asks without pause, so that it sees a value between any two slices.
fn assert_falls_in_slices(client: &mut Client, name: &str) {
    let mut seen = vec![MANY];
    for _ in 0..5_000_000 {
        match client.stat(name) {
            0 => return assert!(seen.len() > 5, "{name} fell in one go: {seen:?}"),
            left if seen.last() != Some(&left) => seen.push(left),
            _ => {}
        }
    }
    panic!("{name} stays at {:?}", seen.last());
}

#[test]
fn a_closed_connections_bound_locks_are_released_in_slices() {
    let server = Server::start();
    let mut client = server.client();
    drop(take_bound_locks(&server));
    assert_falls_in_slices(&mut client, "bound_locks");
    assert_eq!(client.int("DBSIZE"), 0);
}

#[test]
fn flushed_bound_locks_are_forgotten_in_slices_with_their_memory() {
    let server = Server::start();
    let mut client = server.client();
    let empty = client.used_memory();
    let _holder = take_bound_locks(&server);
    client.ok("FLUSHALL ASYNC");
    assert_falls_in_slices(&mut client, "bound_locks");
    eventually("the memory is back", || {
        client.used_memory() - empty < 2_000_000
    });
}

#[test]
fn flushed_leases_are_voided_in_slices() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((0..MANY).map(|n| format!("CACHE.LOCKGET {n} LEASE 600000")));
    client.ok("FLUSHALL ASYNC");
    assert_falls_in_slices(&mut client, "leases");
}

#[test]
fn a_lock_with_many_holders_is_put_back_without_being_copied() {
    let servers = Crowded::start("allkeys-random");
    let mut client = servers.primary.client();
    client.pipeline((0..1_000).map(|n| format!("LOCK.ACQUIRE crowd {n} 600000 SHARED")));
    servers.flood();
    let (evictions, bytes) = (client.stat("put_back"), replicated_bytes(&mut client));
    for n in 0..200 {
        client.ok(format!("SETRANGE big:{n} 400000 x"));
    }
    let evictions = client.stat("put_back") - evictions;
    assert!(evictions > 10, "{evictions}");
    // The holders alone take 20 KB.
    assert!(replicated_bytes(&mut client) - bytes < 50_000 + 1_000 * evictions);
    assert_eq!(client.map("LOCK.INFO crowd")["holders"], 1_000);
}

#[test]
fn bound_locks_are_forgotten_when_their_slot_leaves() {
    let cluster = Cluster::start();
    let slot = slot_of("t");
    for how in cluster.migrations() {
        let mut holder = cluster.server_of("t").client();
        holder.int(cmd![
            "LOCK.ACQUIRE",
            format!("{{t}}{how:?}"),
            "me",
            600_000,
            "BOUND"
        ]);
        cluster.migrate(slot..=slot, cluster.other_primary(slot), how);
        eventually("the gauge falls", || holder.stat("bound_locks") == 0);
    }
}
