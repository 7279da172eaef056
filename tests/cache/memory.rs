//! On a server that is full.

use testkit::{Client, Server, cmd};

use crate::timeline::play;

#[test]
fn a_full_server_still_serves_invalidates_and_aborts() {
    play(
        "
        CACHE.SET hot v
        CACHE.SET changed old
        CACHE.SET written old
        CACHE.LOCKGET failing     -> load - $a
        CONFIG SET maxmemory 1
        SET plain v               -> OOM ...
        CACHE.LOCKGET hot         -> hit v *
        CACHE.MLOCKGET 1 hot      -> hit v *
        CACHE.GET hot             -> hit v *
        CACHE.LOCKGET cold        -> OOM ...
        CACHE.MLOCKGET 2 hot cold -> OOM ...
        CACHE.SET cold v          -> OOM ...
        CACHE.FILL failing $a v   -> OOM ...
        CACHE.RENEW failing $a 99 -> 1
        CACHE.ABORT failing $a    -> 1
        CACHE.INVALIDATE changed  -> 1
        CACHE.BEGINWRITE written 1000 -> $mark
        CACHE.ENDWRITE written $mark  -> 1
        DBSIZE                    -> 1
        ",
    );
}

fn used_memory(client: &mut Client) -> i64 {
    client.info("memory").int("used_memory")
}

#[test]
fn an_evicting_cache_keeps_loading_and_keeps_its_hot_key() {
    let server = Server::with("--maxmemory 6mb --maxmemory-policy allkeys-lfu");
    let mut client = server.client();
    let value = "x".repeat(4096);
    client.ok("CACHE.SET hot v");
    for key in 0..4000 {
        let token = client.read(cmd!["CACHE.LOCKGET", key]).token();
        client.ok(cmd!["CACHE.FILL", key, token, value]);
        assert_eq!(client.read("CACHE.LOCKGET hot").status, "hit");
    }
    assert!(client.info("stats").int("evicted_keys") > 1000);
    assert!(used_memory(&mut client) < 7 << 20);
}

#[test]
fn the_common_entry_costs_little_more_than_a_plain_string() {
    let cost = |store: &str| {
        let server = Server::start();
        let mut client = server.client();
        let (before, value) = (used_memory(&mut client), "x".repeat(100));
        client.pipeline((0..50_000).map(|key| format!("{store} key:{key} {value} EX 600")));
        (used_memory(&mut client) - before) as f64
    };
    let ratio = cost("CACHE.SET") / cost("SET");
    assert!((1.0..=1.3).contains(&ratio), "{ratio}");
}
