//! Values and guards after a recovery, and within its margin.

use testkit::{Reply, cmd};

use crate::{MARGIN_MS, pair, promote};

#[test]
fn old_values_are_stale_and_reloaded_sixteen_at_a_time() {
    let (_clock, primary, replica) = pair();
    let mut client = primary.client();
    client.pipeline((0..40).map(|n| format!("CACHE.SET {n} old PERSIST")));
    client.run_recipe("CACHE.LOCKGET none; CACHE.ABSENT none $token");
    let mut client = promote(&replica, &primary);

    let reads: Vec<_> = (0..40)
        .map(|n| client.read(format!("CACHE.LOCKGET {n}")))
        .collect();
    assert!(
        reads[..16]
            .iter()
            .all(|read| read.pair() == ("refresh", Some("old")))
    );
    assert!(
        reads[16..]
            .iter()
            .all(|read| read.pair() == ("stale", Some("old")))
    );
    assert_eq!(client.stat("recovery_loads"), 16);
    assert_eq!(client.read("CACHE.LOCKGET 39 NOSTALE").status, "busy");
    assert_eq!(client.read("CACHE.LOCKGET none").status, "load");

    assert_eq!(
        client.int(cmd!["CACHE.FILL", 0, reads[0].token(), "new"]),
        1
    );
    assert_eq!(client.read("CACHE.LOCKGET 0").pair(), ("hit", Some("new")));
    assert_eq!(client.read("CACHE.LOCKGET 16").status, "refresh");
    assert_eq!(client.read("CACHE.LOCKGET 17").status, "stale");
    client.ok("CONFIG SET cacheguard.recovery-loads 17");
    assert_eq!(client.read("CACHE.LOCKGET 17").status, "refresh");
    client.ok("DEBUG RELOAD");
    assert_eq!(client.read("CACHE.GET 39").pair(), ("stale", Some("old")));
}

#[test]
fn what_is_loaded_within_the_margin_is_stale_at_its_end() {
    let (clock, primary, replica) = pair();
    let mut client = promote(&replica, &primary);
    clock.step(1_000);
    client.run_recipe(
        "CACHE.LOCKGET filled; CACHE.FILL filled $token v EX 600 JITTER 0; CACHE.SET set v PERSIST;
         CACHE.LOCKGET none; CACHE.ABSENT none $token EX 600; CACHE.SET short v PX 500 JITTER 0",
    );
    let slow = client.read("CACHE.LOCKGET slow LEASE 600000").token();
    assert_eq!(client.read("CACHE.GET filled").number, MARGIN_MS - 1_000);
    assert_eq!(client.int("PTTL short"), 500);
    assert_eq!(client.stat("recovery_left_ms"), MARGIN_MS - 1_000);

    clock.step(MARGIN_MS - 1_000);
    assert_eq!(client.int(cmd!["CACHE.FILL", "slow", slow, "v"]), 1);
    for key in ["filled", "set", "slow"] {
        assert_eq!(
            client.read(["CACHE.GET", key]).pair(),
            ("stale", Some("v")),
            "{key}"
        );
    }
    assert_eq!(client.read("CACHE.GET none").status, "miss");
    client.run_recipe("CACHE.LOCKGET filled; CACHE.FILL filled $token v EX 600 JITTER 0");
    assert_eq!(client.read("CACHE.GET filled").number, 600_000);
}

#[test]
fn within_a_promotions_margin_no_guard_that_relies_on_adds_is_built_or_armed() {
    let (clock, primary, replica) = pair();
    primary
        .client()
        .run_recipe("GUARD.ADD users 1; GUARD.ARM users");
    let mut client = promote(&replica, &primary);
    clock.step(1_000);
    for refused in [
        "GUARD.REBUILD users",
        "GUARD.REBUILD new",
        "GUARD.ARM users",
    ] {
        let error = client.error(refused);
        assert!(
            error.starts_with("TRYAGAIN") && error.contains("59000 ms"),
            "{error}"
        );
    }
    let token = client.int("GUARD.REBUILD countries KEEP");
    clock.step(MARGIN_MS - 1_000);
    let arm = format!("GUARD.ARM countries TOKEN {token} MINITEMS 0");
    assert!(client.error(&arm).contains("KEEP"));
    client.ok(arm + " KEEP");
    client.run_recipe("GUARD.REBUILD users; GUARD.ARM users TOKEN $token MINITEMS 0");
}

#[test]
fn the_margin_outlasts_a_clean_restart_and_a_planned_failover_to_a_new_replica() {
    let (clock, primary, mut replica) = pair();
    primary.client().run_recipe("GUARD.ADD users 1");
    promote(&replica, &primary).ok("GUARD.ADD users 2");
    replica.shutdown("SAVE");
    replica.restart();
    let next = testkit::Server::builder().clock(&clock).start();
    next.replica_of(&replica);
    let mut client = next.client();
    testkit::eventually("it hears of the margin", || {
        client.stat("recovery_left_ms") == MARGIN_MS
    });
    client.run_recipe("CACHEGUARD.HANDOVER BEGIN 60000; REPLICAOF NO ONE; CACHEGUARD.HANDOVER END");
    assert_eq!(client.stat("recoveries"), 0);
    let replies = client.pipeline(["GUARD.ARM users", "LOCK.ACQUIRE job me 1000"]);
    assert!(
        replies
            .iter()
            .map(Reply::error)
            .all(|error| error.starts_with("TRYAGAIN"))
    );
}
