//! Filters too large to touch or free all at once.

use testkit::eventually;

use crate::*;

const MEGABYTE: i64 = 1 << 20;

/// `used_memory_rss` is only sampled now and then.
#[cfg(target_os = "linux")]
fn resident_bytes(server: &Server) -> i64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:");
    words.nth(1).unwrap().parse::<i64>().unwrap() * 1024
}

#[test]
#[cfg(target_os = "linux")]
fn a_filter_for_a_billion_items_takes_pages_only_as_they_are_used() {
    for layout in LAYOUTS {
        let (server, mut client) = start();
        client.ok(format!(
            "GUARD.CREATE f {layout} CAPACITY 1000000000 ERROR 0.01"
        ));
        assert!(info(&mut client, "bytes").int() > 1000 * MEGABYTE);
        assert_eq!(add(&mut client, 0..10), 10);
        assert_eq!(count_present(&mut client, 0..20), 10);
        assert!(resident_bytes(&server) < 300 * MEGABYTE, "{layout}");
    }
}

#[test]
fn a_large_filter_is_rewritten_in_chunks() {
    let (mut server, mut client) = start_with("--appendonly yes --aof-use-rdb-preamble no");
    armed(&mut client, "CUCKOO CAPACITY 10000000", 0..2000);
    assert!(info(&mut client, "bytes").int() > 30 * MEGABYTE);
    server.rewrite_aof();
    server.shutdown("");
    let restart = server.try_restart_with(|options| options.args("--proto-max-bulk-len 2mb"));
    assert_eq!(restart, Ok(()));
    assert_holds(&mut server.client(), 0..2000);
}

#[test]
fn a_large_filter_is_freed_in_the_background() {
    let (_server, mut client) = start();
    client.ok("GUARD.CREATE f CAPACITY 100000000");
    client.ok("UNLINK f");
    eventually("the filter is freed", || {
        client.info("memory").int("lazyfreed_objects") == 1
    });
}

#[test]
fn a_retired_generation_gives_its_memory_back() {
    let (_server, mut client) = start();
    client.ok("GUARD.CREATE f CAPACITY 100000000");
    client.ok("GUARD.REBUILD f");
    let token = client.int("GUARD.REBUILD f CAPACITY 10");
    client.ok(format!("GUARD.ARM f TOKEN {token} MINITEMS 0"));
    eventually("both are freed", || client.used_memory() < 20 * MEGABYTE);
}
