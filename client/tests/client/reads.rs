//! `get_or_load`, status by status.

use std::time::SystemTime;

use cacheguard_client::{Cache, CacheOptions, Guard, ReadError, Row};
use testkit::{PATIENCE, Server, eventually};

use crate::support::*;

#[test]
fn a_row_and_its_absence_are_each_loaded_once() {
    let (server, database) = (Server::start(), Database::with(""));
    run(async {
        let cache = cache(&server.url(), CacheOptions::default()).await;
        for _ in 0..2 {
            assert_eq!(database.value(&cache, "empty").await, "");
        }
        database.answer(Ok(None));
        for _ in 0..2 {
            assert_eq!(database.read(&cache, "none").await.unwrap(), None);
        }
    });
    assert_eq!(database.loads(), 2);
}

#[test]
fn lifetimes_and_versions_reach_the_server() {
    let server = Server::start();
    let options = CacheOptions {
        lifetime: Some(ms(1_000_000)),
        stale: Some(ms(500_000)),
        absent: Some(ms(200_000)),
        jitter_percent: Some(0),
        ..unhurried()
    };
    let capped = CacheOptions {
        not_after: Some(|| SystemTime::now() + ms(100_000)),
        ..options.clone()
    };
    let special = Row {
        lifetime: Some(ms(3_000_000)),
        version: Some(7),
        ..Row::from(vec![0, 255])
    };
    run(async {
        let (cache, capped) = (
            cache(&server.url(), options).await,
            cache(&server.url(), capped).await,
        );
        let plain = Some(Row::from("v"));
        for (cache, key, row, ttl_ms) in [
            (&cache, "plain", plain.clone(), 1_500_000),
            (&cache, "special", Some(special), 3_500_000),
            (&cache, "none", None, 200_000),
            (&capped, "capped", plain, 100_000),
        ] {
            cache
                .get_or_load(key, || async { Ok::<_, String>(row) })
                .await
                .unwrap();
            let left = server.client().map(["CACHE.INFO", key])["ttl-ms"].int();
            assert!((ttl_ms - 60_000..=ttl_ms).contains(&left), "{key}: {left}");
        }
    });
    assert_eq!(server.client().map("CACHE.INFO special")["version"], 7);
    assert_eq!(
        server.client().call("CACHE.GET special").array()[1].bytes(),
        [0, 255]
    );
}

#[test]
fn a_guard_whole_or_sharded_keeps_missing_rows_from_the_database() {
    let (server, database) = (Server::start(), Database::with("row"));
    run(async {
        let connection = connect(&server.url()).await;
        let cache = Cache::new(&connection, unhurried());
        for (guard, key) in [
            (Guard::new("whole"), "{a}"),
            (Guard::sharded("part").unwrap(), "{b}"),
        ] {
            guard.add(&connection, key, "1").await.unwrap();
            for filter in server.client().call("SCAN 0 TYPE cg-filter").array()[1].array() {
                server.client().ok(["GUARD.ARM", &filter.text()]);
            }
            for (id, exists) in [("1", true), ("2", false)] {
                let database = database.clone();
                let read =
                    cache.get_or_load_guarded(format!("{key}{id}"), &guard, id, || database.load());
                assert_eq!(read.await.unwrap().is_some(), exists);
            }
        }
    });
    assert_eq!(database.loads(), 2);
}

#[test]
fn a_stale_value_is_served_while_one_reload_runs_in_the_background() {
    let (server, database) = (Server::start(), Database::stalled_with("new"));
    let mut client = server.client();
    client.ok("CACHE.SET k old");
    client.ok("CACHE.INVALIDATE k STALE 200000");
    run(async {
        let strict = cache(
            &server.url(),
            CacheOptions {
                no_stale: true,
                ..unhurried()
            },
        )
        .await;
        let cache = cache(&server.url(), unhurried()).await;
        for _ in 0..3 {
            assert_eq!(database.value(&cache, "k").await, "old");
        }
        let strict = database.start_read(&strict, "k").await;
        client.await_blocked(1);
        database.stall(false);
        assert_eq!(value_of(strict).await, "new");
    });
    assert_eq!(database.loads(), 1);
}

#[test]
fn a_failed_refresh_keeps_the_value_and_hands_the_lease_back() {
    let (server, database) = (Server::start(), Database::with(""));
    database.answer(Err("down".into()));
    server.client().ok("CACHE.SET k old PX 500000");
    run(async {
        let min_fresh = Some(ms(1_000_000));
        let cache = cache(
            &server.url(),
            CacheOptions {
                min_fresh,
                ..unhurried()
            },
        )
        .await;
        assert_eq!(database.value(&cache, "k").await, "old");
        eventually("the refresh is aborted", || {
            calls(&server, "cache.abort") == 1
        });
        assert_eq!(
            server.client().read("CACHE.GET k").pair(),
            ("hit", Some("old"))
        );
    });
}

#[test]
fn a_slow_load_renews_its_lease_and_a_hung_one_lets_others_try() {
    let (server, slow) = (Server::start(), Database::stalled_with("slow"));
    run(async {
        let renewing = CacheOptions {
            lease: ms(1500),
            ..unhurried()
        };
        let limited = cache(
            &server.url(),
            CacheOptions {
                max_load: ms(100),
                ..renewing.clone()
            },
        )
        .await;
        let cache = cache(&server.url(), renewing).await;
        let (read, _hung) = (
            slow.start_read(&cache, "slow").await,
            slow.start_read(&limited, "hung").await,
        );
        slow.await_loads(2);
        assert_eq!(Database::with("next").value(&limited, "hung").await, "next");
        eventually("the first lease is outlived", || {
            calls(&server, "cache.renew") >= 4
        });
        assert_eq!(server.client().read("CACHE.LOCKGET slow").status, "busy");
        slow.stall(false);
        assert_eq!(value_of(read).await, "slow");
    });
}

#[test]
fn a_loaders_error_is_returned_and_starts_the_back_off() {
    let (server, database) = (Server::start(), Database::with(""));
    database.answer(Err("down".into()));
    run(async {
        let options = CacheOptions {
            backoff: Some(10 * PATIENCE),
            wait: ms(200),
            ..unhurried()
        };
        let cache = cache(&server.url(), options).await;
        assert!(
            matches!(database.read(&cache, "k").await, Err(ReadError::Loader(e)) if e == "down")
        );
        assert!(matches!(
            database.read(&cache, "k").await,
            Err(ReadError::Busy)
        ));
    });
    assert_eq!(database.loads(), 1);
    assert!(calls(&server, "cache.lockget") < 50, "the reader spins");
}

#[test]
fn a_budget_holds_a_load_back_until_another_ends() {
    let (server, database) = (Server::start(), Database::stalled_with("row"));
    run(async {
        let budget = Some(("db".into(), 1));
        let options = CacheOptions {
            budget,
            ..unhurried()
        };
        let cache = Cache::new(&connect(&server.url()).await.with_prefix("p:"), options);
        let reads = [
            database.start_read(&cache, "a").await,
            database.start_read(&cache, "b").await,
        ];
        server.client().await_blocked(1);
        let over_budget = server.client().read("CACHE.LOCKGET c BUDGET p:db 1");
        assert_eq!(over_budget.status, "busy");
        database.await_loads(1);
        database.stall(false);
        for read in reads {
            assert_eq!(value_of(read).await, "row");
        }
    });
}

#[test]
fn a_row_is_returned_even_if_it_cannot_be_cached() {
    let (server, database) = (Server::start(), Database::stalled_with("row"));
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let read = database.start_read(&cache, "k").await;
        database.await_loads(1);
        server.client().ok("CONFIG SET maxmemory 1");
        database.stall(false);
        assert_eq!(value_of(read).await, "row");
        server.client().ok("CONFIG SET maxmemory 0");
        assert_eq!(Database::with("next").value(&cache, "k").await, "next");
    });
}
