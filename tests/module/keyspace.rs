//! The server's own key commands work on every stored type.

use testkit::{Client, Reply, Server, ServerBuilder, Specimen, Trio, cmd, eventually};

use crate::frozen;
use crate::objects::{change, create_all, type_of, view};

/// `transfer` makes `new` in database 1 from the key in database 0, and selects database 1.
fn arrives_whole(transfer: impl Fn(&mut Client, &str)) {
    let (trio, _clock) = frozen(Trio::from);
    for specimen in create_all(&mut trio.client()) {
        // Tags belong to their database: `tests/cache/tags.rs`.
        if specimen.key.ends_with("tagged") {
            continue;
        }
        let mut client = trio.client();
        let before = view(&mut client, &specimen, &specimen.key);
        transfer(&mut client, &specimen.key);
        assert_eq!(view(&mut client, &specimen, "new"), before);
        change(&mut client, &specimen, "new");
        trio.assert_replica_agrees();
        client.ok("DEL new");
    }
}

#[test]
fn dump_and_restore() {
    arrives_whole(|client, key| {
        let (payload, ttl) = (client.bytes(["DUMP", key]), client.int(["PTTL", key]));
        client.ok("SELECT 1");
        client.ok(cmd!["RESTORE", "new", ttl.max(0), payload]);
    });
}

#[test]
fn copy() {
    arrives_whole(|client, key| {
        client.run_recipe(&format!("COPY {key} new DB 1; SELECT 1"));
    });
}

#[test]
fn rename_and_move() {
    arrives_whole(|client, key| {
        client.run_recipe(&format!("RENAME {key} new; MOVE new 1; SELECT 1"));
    });
}

#[test]
fn a_copy_shares_nothing_with_its_source() {
    let (server, _clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    for specimen in create_all(&mut client) {
        assert_eq!(client.int(["COPY", &specimen.key, "copy", "REPLACE"]), 1);
        let before = view(&mut client, &specimen, "copy");
        change(&mut client, &specimen, &specimen.key);
        client.ok(["DEL", &specimen.key]);
        assert_eq!(view(&mut client, &specimen, "copy"), before);
    }
}

#[test]
fn only_entries_carry_a_server_ttl_but_any_key_can_be_given_one() {
    let (server, clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    let specimens = create_all(&mut client);
    for Specimen { key, role, .. } in &specimens {
        assert!(*role == "entry" || client.int(["PTTL", key]) == -1, "{key}");
        assert_eq!(client.int(["PEXPIRE", key, "10"]), 1);
    }
    clock.step(11);
    for Specimen { key, .. } in &specimens {
        assert_eq!(client.int(["EXISTS", key]), 0, "{key}");
    }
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
        let before = client.used_memory();
        client.ok("CONFIG SET lazyfree-lazy-user-del no");
        client.ok("DEL big");
        let ratio = usage as f64 / (before - client.used_memory()) as f64;
        assert!((0.7..1.3).contains(&ratio), "{usage} bytes: {ratio}");
    }
}

#[test]
fn small_objects_report_little_memory() {
    let server = Server::start();
    let mut client = server.client();
    create_all(&mut client);
    for (key, most) in [
        ("entry:fresh", 150),
        ("lock:exclusive", 500),
        ("sequence:dated", 500),
    ] {
        let usage = client.int(["MEMORY", "USAGE", key]);
        assert!((40..most).contains(&usage), "{key}: {usage}");
    }
}

#[test]
fn large_objects_are_freed_in_the_background() {
    let server = Server::start();
    let mut client = server.client();
    let empty = client.used_memory();
    for (commands, freed) in large_objects().into_iter().zip(1..) {
        server.client().pipeline(commands);
        assert_eq!(client.int("UNLINK big"), 1);
        eventually("it is freed by the other thread", || {
            client.info("memory").int("lazyfreed_objects") == freed
        });
    }
    create_all(&mut client);
    client.ok("FLUSHALL ASYNC");
    eventually("the memory is back", || {
        client.used_memory() - empty < 1_000_000
    });
}

#[test]
fn scan_finds_keys_by_type() {
    let server = Server::start();
    let mut client = server.client();
    for specimen in create_all(&mut client) {
        let type_name = type_of(&specimen).name;
        let found = client.ok(["SCAN", "0", "COUNT", "1000", "TYPE", type_name]);
        let key = Reply::Bulk(specimen.key.into());
        assert!(found.array()[1].array().contains(&key), "{key:?}");
    }
}
