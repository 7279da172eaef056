//! Guards on a server that is short of memory.

use testkit::{POLICIES, cmd};

use crate::limits::add_until_refused;
use crate::rebuild::assert_void;
use crate::*;

fn leave_room(client: &mut Client, bytes: i64) {
    let used = client.used_memory();
    client.ok(cmd!["CONFIG", "SET", "maxmemory", used + bytes]);
}

fn cache_values(client: &mut Client, keys: Range<u64>) {
    let value = "v".repeat(4000);
    client.pipeline(keys.map(|key| cmd!["SET", key, value, "EX", 100_000]));
}

#[test]
fn a_filter_larger_than_maxmemory_is_refused_and_evicts_nothing() {
    for policy in ["noeviction", "allkeys-lru"] {
        let (_server, mut client) =
            start_with(&format!("--maxmemory 32mb --maxmemory-policy {policy}"));
        armed(&mut client, "", 0..10);
        for command in ["CREATE new", "REBUILD new", "REBUILD f"] {
            let command = format!("GUARD.{command} CAPACITY 100000000");
            assert_refused(&mut client, command, "OOM", "maxmemory");
        }
    }
}

#[test]
fn a_full_server_takes_adds_that_fit_and_disarms_at_the_first_that_does_not() {
    let (_server, mut client) = start();
    for layout in LAYOUTS {
        armed(&mut client, layout, 0..10);
        client.ok("CONFIG SET maxmemory 1");
        add(&mut client, 10..5000);
        assert_eq!(verdict_on_stranger(&mut client), "blocked");

        let (message, taken) = add_until_refused(&mut client, 5000);
        assert!(
            message.starts_with("OOM") && message.contains("maxmemory"),
            "{message}"
        );
        assert_eq!(verdict_on_stranger(&mut client), "unguarded");
        assert_holds(&mut client, 0..taken);
        client.ok("CONFIG SET maxmemory 0");
    }
}

#[test]
fn a_full_server_still_disarms_deletes_and_cancels() {
    let (_server, mut client) = start();
    armed(&mut client, "CUCKOO", 0..10);
    let token = client.int("GUARD.REBUILD f");
    client.ok("CONFIG SET maxmemory 1");
    assert_eq!(client.int("GUARD.DEL f 1"), 1);
    assert_eq!(client.int(format!("GUARD.CANCEL f {token}")), 1);
    client.ok("GUARD.DISARM f");
    assert_eq!(verdict_on_stranger(&mut client), "unguarded");
    assert_refused(&mut client, "GUARD.ADD new a", "OOM", "maxmemory");
}

#[test]
fn a_load_that_finds_the_server_full_voids_the_rebuild() {
    let (_server, mut client) = start();
    armed(&mut client, "", 0..10);
    let token = client.int("GUARD.REBUILD f");
    client.ok("CONFIG SET maxmemory 1");
    assert!(
        client
            .error(load_command(token, 0..20_000))
            .starts_with("OOM")
    );
    assert_void(&mut client, token);
    assert_eq!(verdict_on_stranger(&mut client), "blocked");
}

/// A cache sits at `maxmemory` all its life.
#[test]
fn a_filter_grows_and_is_rebuilt_on_a_server_that_evicts() {
    let (_server, mut client) = start_with("--maxmemory-policy volatile-lru");
    leave_room(&mut client, 16 << 20);
    cache_values(&mut client, 0..5000);
    assert!(client.info("stats").int("evicted_keys") > 0);
    armed(&mut client, "CUCKOO", 0..100_000);
    add(&mut client, 0..10_000);
    let token = client.int("GUARD.REBUILD f");
    load(&mut client, token, 0..100_000);
    client.ok(format!("GUARD.ARM f TOKEN {token}"));
    assert_holds(&mut client, 0..100_000);
}

#[test]
fn no_policy_makes_a_guard_block_a_row() {
    let (_server, mut client) = start();
    for policy in POLICIES
        .into_iter()
        .filter(|&policy| policy != "noeviction")
    {
        client.ok(format!("CONFIG SET maxmemory-policy {policy}"));
        armed(&mut client, "", 0..100);
        client.ok("EXPIRE f 10000");
        cache_values(&mut client, 0..100);
        client.ok("CONFIG SET maxmemory 1");
        testkit::eventually("the filter is evicted", || client.int("EXISTS f") == 0);
        assert_eq!(client.text("GUARD.CHECK f 1"), "unguarded");
        leave_room(&mut client, 4 << 20);
        client.ok("GUARD.ADD f 100");
        assert_eq!(client.text("GUARD.CHECK f 1"), "unguarded", "{policy}");
    }
}
