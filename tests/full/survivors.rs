//! Leases, write marks, version floors and settle windows outlive eviction.

use testkit::{Client, Crowded, cmd};

const EACH: usize = 60;

fn assert_all_stand(client: &mut Client, policy: &str) {
    for n in 0..EACH {
        let mut info = |kind| client.ok(format!("CACHE.INFO {kind}:{n}"));
        for kind in ["lease", "refresh"] {
            assert!(info(kind).map()["lease-ms"].int() > 0, "{policy}: {kind}");
        }
        assert_eq!(info("mark").map()["writers"], 1, "{policy}");
        for kind in ["versioned", "floor", "uncached"] {
            assert_eq!(info(kind).map()["version"], 5, "{policy}: {kind}");
        }
        assert!(info("settle").map()["settle-ms"].int() > 0, "{policy}");
    }
}

#[test]
fn they_outlive_every_policy_on_the_primary_and_its_replica() {
    for servers in Crowded::under_every_policy() {
        let (mut client, policy) = (servers.primary.client(), servers.policy);
        let mut tokens = Vec::new();
        for n in 0..EACH {
            let recipe = "CACHE.SET versioned:# v VERSION 5; CACHE.SET floor:# v; CACHE.INVALIDATE floor:# VERSION 5;
                CACHE.INVALIDATE uncached:# VERSION 5; CACHE.SET settle:# v; CACHE.INVALIDATE settle:# SETTLE 600000;
                CACHE.BEGINWRITE mark:# 600000; CACHE.SET refresh:# v; CACHE.LOCKGET refresh:# MINFRESH 600000 LEASE 600000;
                CACHE.LOCKGET lease:# LEASE 600000";
            tokens.push(client.run_recipe(&recipe.replace('#', &n.to_string())));
        }
        servers.flood();
        servers.flood();
        assert_all_stand(&mut client, policy);
        servers.primary.assert_agrees(policy, || {
            servers.replicas[0].await_sync(&servers.primary);
            servers.replicas[0].digest()
        });
        assert_all_stand(&mut servers.replicas[0].client(), policy);

        client.ok("CONFIG SET maxmemory 0");
        for (n, token) in tokens.into_iter().enumerate() {
            assert_eq!(
                client.read(format!("CACHE.LOCKGET lease:{n}")).status,
                "busy"
            );
            assert_eq!(client.int(format!("CACHE.FILL lease:{n} {token} v")), 1);
            assert!(client.int(format!("PTTL lease:{n}")) <= 300_000);
            assert_eq!(client.int(format!("CACHE.SET mark:{n} v")), 0);
            for kind in ["versioned", "floor", "uncached"] {
                assert_eq!(client.int(format!("CACHE.SET {kind}:{n} old VERSION 4")), 0);
                assert_eq!(client.int(format!("CACHE.SET {kind}:{n} unversioned")), 0);
            }
            client.run_recipe(&format!(
                "CACHE.LOCKGET settle:{n}; CACHE.FILL settle:{n} $token old PERSIST"
            ));
            assert!((1..=600_000).contains(&client.read(format!("CACHE.GET settle:{n}")).number));
        }
    }
}

#[test]
fn the_value_goes_and_the_waiter_stays() {
    let server = testkit::Server::with("--maxmemory-policy allkeys-lru");
    let (mut loader, mut waiter) = (server.client(), server.client());
    let token = loader.run_recipe("CACHE.SET k old; CACHE.INVALIDATE k STALE 600000; CACHE.LOCKGET k LEASE 600000 BUDGET db 1");
    waiter.send("CACHE.LOCKGET k NOSTALE WAIT 600000");
    loader.await_blocked(1);
    loader.ok("CONFIG SET maxmemory 1");
    testkit::eventually("it is evicted", || loader.stat("put_back") > 0);
    loader.ok("CONFIG SET maxmemory 0");
    assert_eq!(loader.read("CACHE.GET k").status, "miss");
    assert_eq!(
        loader.read("CACHE.LOCKGET other BUDGET db 1").status,
        "busy"
    );
    assert_eq!(loader.int(cmd!["CACHE.FILL", "k", token, "new"]), 1);
    assert_eq!(waiter.receive().read().pair(), ("hit", Some("new")));
}
