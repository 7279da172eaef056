//! The server's own key commands work on every stored type.

use testkit::{Client, Reply, Server, ServerBuilder, Trio, cmd, eventually};

use crate::frozen;
use crate::objects::{ENTRY, OBJECTS, build_all};

/// `transfer` makes `new` in database 1 from `old` in database 0, and selects database 1.
fn arrives_whole(transfer: impl Fn(&mut Client)) {
    let (trio, _clock) = frozen(Trio::from);
    for object in OBJECTS {
        let mut client = trio.client();
        client.ok("FLUSHALL");
        let change = object.build(&mut client, "old").replace(" old", " new");
        let before = (object.view(&mut client, "old"), client.int("PTTL old"));
        transfer(&mut client);
        let after = (object.view(&mut client, "new"), client.int("PTTL new"));
        assert!(after == before, "{}", object.name);
        assert_ne!(client.ok(change), 0, "{}", object.name);
        trio.assert_replica_agrees();
    }
}

#[test]
fn dump_and_restore() {
    arrives_whole(|client| {
        let (payload, ttl) = (client.bytes("DUMP old"), client.int("PTTL old").max(0));
        client.ok("SELECT 1");
        client.ok(cmd!["RESTORE", "new", ttl, payload]);
    });
}

#[test]
fn copy() {
    arrives_whole(|client| drop(client.pipeline(["COPY old new DB 1", "SELECT 1"])));
}

#[test]
fn rename_and_move() {
    arrives_whole(|client| drop(client.pipeline(["RENAME old new", "MOVE new 1", "SELECT 1"])));
}

#[test]
fn a_copy_shares_nothing_with_its_source() {
    let (server, _clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    for object in OBJECTS {
        let change = object.build(&mut client, "source");
        assert_eq!(client.int("COPY source copy REPLACE"), 1);
        let before = object.view(&mut client, "copy");
        client.ok(change);
        client.ok("DEL source");
        assert!(
            object.view(&mut client, "copy") == before,
            "{}",
            object.name
        );
    }
}

#[test]
fn only_entries_carry_a_server_ttl_and_any_key_can_be_given_one() {
    let (server, clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    build_all(&mut client);
    for object in OBJECTS {
        let expires = object.type_name == ENTRY && object.name != "value";
        let ttl = client.int(["PTTL", object.name]);
        assert_eq!(ttl > 0, expires, "{}", object.name);
        assert_eq!(client.int(["PEXPIRE", object.name, "10"]), 1);
    }
    clock.step(11);
    eventually("all have expired", || client.int("DBSIZE") == 0);
}

fn used_memory(client: &mut Client) -> i64 {
    client.info("memory").int("used_memory")
}

/// Commands that make `big` hold several megabytes. A sequence is always small.
fn large_objects() -> [Vec<String>; 4] {
    let holder = |owner| format!("LOCK.ACQUIRE big {owner:0200} 600000 SHARED");
    [
        vec!["GUARD.CREATE big CAPACITY 10000000".into()],
        vec!["GUARD.REBUILD big CUCKOO CAPACITY 5000000".into()],
        vec![format!("CACHE.SET big {}", "x".repeat(10 << 20))],
        (0..20_000).map(holder).collect(),
    ]
}

#[test]
fn memory_usage_is_near_what_deleting_frees() {
    let server = Server::start();
    for commands in large_objects() {
        let mut client = server.client();
        server.client().pipeline(commands);
        let usage = client.int("MEMORY USAGE big");
        assert!(usage > 4_000_000, "{usage}");
        eventually("the sender's buffers are gone", || {
            client.info("clients").int("connected_clients") == 1
        });
        let before = used_memory(&mut client);
        client.ok("CONFIG SET lazyfree-lazy-user-del no");
        client.ok("DEL big");
        let ratio = usage as f64 / (before - used_memory(&mut client)) as f64;
        assert!((0.7..1.3).contains(&ratio), "{usage} bytes: {ratio}");
    }
}

#[test]
fn small_objects_report_little_memory() {
    let server = Server::start();
    let mut client = server.client();
    build_all(&mut client);
    for (key, most) in [("value", 150), ("exclusive", 500), ("order-numbers", 500)] {
        let usage = client.int(["MEMORY", "USAGE", key]);
        assert!((40..most).contains(&usage), "{key}: {usage}");
    }
}

#[test]
fn large_objects_are_freed_in_the_background() {
    let server = Server::start();
    let mut client = server.client();
    let empty = used_memory(&mut client);
    for (commands, freed) in large_objects().into_iter().zip(1..) {
        server.client().pipeline(commands);
        assert_eq!(client.int("UNLINK big"), 1);
        eventually("it is freed by the other thread", || {
            client.info("memory").int("lazyfreed_objects") == freed
        });
    }
    build_all(&mut client);
    client.ok("FLUSHALL ASYNC");
    eventually("the memory is back", || {
        used_memory(&mut client) - empty < 1_000_000
    });
}

#[test]
fn scan_finds_keys_by_type() {
    let server = Server::start();
    let mut client = server.client();
    build_all(&mut client);
    for object in OBJECTS {
        let found = client.ok(["SCAN", "0", "COUNT", "1000", "TYPE", object.type_name]);
        let name = Reply::Bulk(object.name.into());
        assert!(found.array()[1].array().contains(&name), "{}", object.name);
    }
}
