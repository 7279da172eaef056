//! A reply that changes nothing is not a write.

use testkit::{Client, Clock, Reply, Server};

/// What the AOF has received, which is also what replicas would, and what counts towards a save.
fn writes(client: &mut Client) -> (i64, i64) {
    let info = client.info("persistence");
    let changes = info.int("rdb_changes_since_last_save");
    (info.int("aof_current_size"), changes)
}

#[test]
fn replies_that_change_nothing_replicate_nothing_and_leave_watch_alone() {
    let server = Server::with("--appendonly yes");
    let (mut client, mut watcher) = (server.client(), server.client());
    client.pipeline([
        "GUARD.CREATE rows ERROR 0.000001",
        "GUARD.ADD rows real",
        "GUARD.ARM rows",
        "SET plain v",
        "CACHE.SET fresh v VERSION 5",
        "CACHE.SET stale v",
        "CACHE.INVALIDATE stale STALE 600000",
        "CACHE.LOCKGET stale LEASE 600000 BUDGET db 1",
        "CACHE.LOCKGET loading LEASE 600000",
    ]);
    let token = client.read("CACHE.LOCKGET absent").token();
    client.ok(format!("CACHE.ABSENT absent {token} EX 600"));
    watcher.ok("WATCH rows plain fresh stale loading absent missing");
    let before = writes(&mut client);
    for (command, status) in [
        ("CACHE.LOCKGET fresh GUARD rows real", "hit"),
        ("CACHE.LOCKGET plain", "hit"),
        ("CACHE.GET fresh", "hit"),
        ("CACHE.LOCKGET stale", "stale"),
        ("CACHE.LOCKGET absent", "absent"),
        ("CACHE.LOCKGET loading", "busy"),
        ("CACHE.LOCKGET missing GUARD rows ghost", "blocked"),
        ("CACHE.LOCKGET missing BUDGET db 1", "busy"),
        ("CACHE.GET missing", "miss"),
    ] {
        assert_eq!(client.read(command).status, status, "{command}");
    }
    client.ok("CACHE.MLOCKGET 3 fresh plain stale");
    assert_eq!(watcher.read("CACHE.LOCKGET loading WAIT 5").status, "busy");
    assert_eq!(writes(&mut client), before);
    let digest = server.digest();
    for refused in [
        "CACHE.FILL loading 1 v",
        "CACHE.ABSENT loading 1",
        "CACHE.ABORT loading 1",
        "CACHE.RENEW loading 1 1000",
        "CACHE.SET fresh v VERSION 4",
        "CACHE.INVALIDATE missing",
    ] {
        assert_eq!(client.int(refused), 0, "{refused}");
    }
    assert_eq!(server.digest(), digest);
    assert_eq!(watcher.pipeline(["MULTI", "EXEC"])[1], Reply::Array(vec![]));

    let before = writes(&mut client);
    watcher.ok("WATCH fresh");
    client.ok("CACHE.INVALIDATE fresh");
    assert!(writes(&mut client) > before);
    assert_eq!(watcher.pipeline(["MULTI", "EXEC"])[1], Reply::Nil);
}

#[test]
fn hits_on_an_idle_value_are_replicated_only_now_and_then() {
    let clock = Clock::stopped_at("2040-01-01T00:00:00Z");
    let options = Server::builder().clock(&clock).args("--appendonly yes");
    let server = options.start();
    let mut client = server.client();
    client.ok("CACHE.SET k v PERSIST IDLE 1000");
    client.ok("WATCH k");
    let mut sizes = Vec::from_iter((0..200).map(|_| {
        clock.step(10);
        assert_eq!(client.read("CACHE.LOCKGET k").status, "hit");
        writes(&mut client).0
    }));
    sizes.dedup();
    assert!((2..=21).contains(&sizes.len()), "{} writes", sizes.len());
    assert_eq!(client.pipeline(["MULTI", "EXEC"])[1], Reply::Array(vec![]));
}
