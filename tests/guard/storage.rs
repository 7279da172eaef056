//! A filter under the server's own commands.

use testkit::cmd;

use crate::*;

/// A grown guard with repeats, in the middle of a rebuild.
fn rebuilding(client: &mut Client, layout: &str) -> i64 {
    armed(client, &format!("{layout} CAPACITY 10"), 0..50);
    add(client, 0..5);
    let token = client.int("GUARD.REBUILD f");
    load(client, token, 0..20);
    token
}

#[test]
fn a_copy_of_any_kind_is_equal_and_independent() {
    let (_server, mut client) = start();
    for layout in LAYOUTS {
        let token = rebuilding(&mut client, layout);
        let digest = client.ok("DEBUG DIGEST-VALUE f");
        let payload = client.bytes("DUMP f");
        client.ok(cmd!["RESTORE", "restored", 0, payload]);
        client.ok("COPY f copied");
        client.ok("GUARD.ADD f stranger");
        assert_ne!(client.ok("DEBUG DIGEST-VALUE f"), digest);
        for copy in ["restored", "copied"] {
            client.ok(["RENAME", copy, "f"]);
            assert_eq!(client.ok("DEBUG DIGEST-VALUE f"), digest);
            assert_eq!(verdict_on_stranger(&mut client), "blocked");
            assert_holds(&mut client, 0..50);
            assert_eq!(client.int(format!("GUARD.ARM f TOKEN {token}")), 20);
        }
    }
}

#[test]
fn the_digest_covers_every_part_of_a_guard() {
    let (server, mut client) = start();
    let token = rebuilding(&mut client, "CUCKOO");
    let mut seen = vec![server.digest()];
    let load = format!("LOAD f {token} 1");
    for command in ["ADD f 1", "DEL f 2", &load, "ARM f KEEP", "DISARM f"] {
        client.ok(format!("GUARD.{command}"));
        assert!(!seen.contains(&server.digest()), "{command}");
        seen.push(server.digest());
    }
}

#[test]
fn a_ttl_outlasts_growth_and_rebuilds() {
    let (_server, mut client) = start();
    let token = rebuilding(&mut client, "");
    client.ok("EXPIRE f 100000");
    add(&mut client, 0..1000);
    client.ok(format!("GUARD.ARM f TOKEN {token}"));
    client.ok("GUARD.REBUILD f");
    assert!(client.int("TTL f") > 0);
}

#[test]
fn memory_usage_is_what_the_server_spends() {
    let (_server, mut client) = start();
    for layout in LAYOUTS {
        let before = client.used_memory();
        client.ok(format!("GUARD.CREATE f {layout} CAPACITY 10000000"));
        client.ok("GUARD.REBUILD f");
        let spent = client.used_memory() - before;
        let reported = client.int("MEMORY USAGE f");
        // The allocator rounds up by at most a quarter.
        assert!(
            (0.78..1.02).contains(&(reported as f64 / spent as f64)),
            "{reported} of {spent}"
        );
        client.ok("FLUSHALL SYNC");
    }
}
