//! Values kept in the process, and everything that must drop them.

use cacheguard_client::{Cache, CacheOptions, LocalOptions};
use futures_util::FutureExt;
use testkit::{Clock, PATIENCE, Relay, Server};

use crate::support::*;

pub fn two_levels() -> CacheOptions {
    let local = LocalOptions {
        max_age: 100 * PATIENCE,
        ..LocalOptions::default()
    };
    CacheOptions {
        lifetime: Some(100 * PATIENCE),
        local: Some(local),
        ..unhurried()
    }
}

/// Reads a key, and tells whether the server was spared.
pub async fn is_local(server: &Server, database: &Database, cache: &Cache, key: &str) -> bool {
    let before = calls(server, "cache.lockget");
    database.value(cache, key).await;
    calls(server, "cache.lockget") == before
}

pub async fn warm(server: &Server, database: &Database, cache: &Cache, key: &str) {
    let kept = async || is_local(server, database, cache, key).await;
    until("the value is kept in the process", kept).await;
}

#[test]
fn every_change_on_the_server_reaches_the_first_level() {
    let (server, database) = (Server::start(), Database::with("first"));
    run(async {
        let cache = cache(&server.url(), two_levels()).await;
        for (change, expected) in [
            ("CACHE.INVALIDATE k", "1"),
            ("DEL k", "2"),
            ("CACHE.SET k set", "set"),
            ("CACHE.INVALIDATE k STALE 100000", "4"),
            ("SET k plain", "plain"),
            ("FLUSHALL", "6"),
            ("PEXPIRE k 1", "7"),
            ("CACHE.BEGINWRITE k 1", "8"),
        ] {
            warm(&server, &database, &cache, "k").await;
            database.set(expected);
            server.client().ok(change);
            until(change, async || {
                database.value(&cache, "k").await == expected
            })
            .await;
        }
    });
}

#[test]
fn a_process_sees_its_own_writes_at_once() {
    let (server, database) = (Server::start(), Database::with("0"));
    run(async {
        let cache = cache(&server.url(), two_levels()).await;
        for version in (1..100).map(|version| version.to_string()) {
            warm(&server, &database, &cache, "k").await;
            if version.ends_with('0') {
                cache
                    .write(["k"], async { database.set(&version) })
                    .await
                    .unwrap();
            } else {
                database.set(&version);
                cache.invalidate("k").await.unwrap();
            }
            assert_eq!(database.value(&cache, "k").await, version);
        }
    });
}

#[test]
fn a_closed_or_silent_connection_empties_it_and_a_new_one_fills_it() {
    let (server, database) = (Server::start(), Database::with("old"));
    let relay = Relay::to(&server);
    run(async {
        let cache = cache(&relay.url(), two_levels()).await;
        warm(&server, &database, &cache, "k").await;
        relay.cut();
        server.client().ok("CACHE.SET k unheard");
        until("the cut is noticed", async || {
            database.value(&cache, "k").await == "unheard"
        })
        .await;

        warm(&server, &database, &cache, "k").await;
        relay.hold_replies(true);
        until("the silence is noticed", async || {
            database.read(&cache, "k").now_or_never().is_none()
        })
        .await;
        relay.hold_replies(false);
        warm(&server, &database, &cache, "k").await;
    });
}

#[test]
fn a_value_ends_with_its_freshness_though_the_server_says_nothing() {
    let clock = Clock::stopped_at("2040-01-01T00:00:00Z");
    let server = Server::builder().clock(&clock).start();
    let database = Database::with("v");
    server.client().ok("CACHE.SET k v PX 1000 STALE 600000");
    run(async {
        let cache = cache(&server.url(), two_levels()).await;
        warm(&server, &database, &cache, "k").await;
        let stale_from = tokio::time::Instant::now() + ms(1000);
        tokio::time::sleep_until(stale_from).await;
        assert!(!is_local(&server, &database, &cache, "k").await);
    });
}

#[test]
fn nothing_is_served_once_the_server_is_a_replica() {
    let (server, database) = (Server::start(), Database::with("v"));
    let absent = testkit::Port::reserve();
    run(async {
        let cache = cache(&server.url(), two_levels()).await;
        warm(&server, &database, &cache, "k").await;
        let demote = format!("REPLICAOF 127.0.0.1 {}", absent.number());
        server.client().ok(demote);
        let asks_the_server = async || database.read(&cache, "k").now_or_never().is_none();
        until("the value is dropped", asks_the_server).await;
    });
}

#[test]
fn it_keeps_to_its_size() {
    let (server, database) = (Server::start(), Database::with(&"x".repeat(10_000)));
    let mut options = two_levels();
    options.local.as_mut().unwrap().max_bytes = 55_000;
    run(async {
        let cache = cache(&server.url(), options).await;
        for key in 0..20 {
            warm(&server, &database, &cache, &key.to_string()).await;
        }
        assert!(!is_local(&server, &database, &cache, "14").await);
    });
}

#[test]
fn a_user_who_may_not_track_reads_from_the_server() {
    let (server, database) = (Server::start(), Database::with("row"));
    server.client().ok("ACL SETUSER default -client");
    run(async {
        let cache = cache(&server.url(), two_levels()).await;
        until("tracking is refused twice", async || {
            assert_eq!(database.value(&cache, "k").await, "row");
            assert!(!is_local(&server, &database, &cache, "k").await);
            server
                .client()
                .info("errorstats")
                .get("errorstat_NOPERM")
                .is_some_and(|n| n != "count=1")
        })
        .await;
    });
}
