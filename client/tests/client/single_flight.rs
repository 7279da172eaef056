//! Many readers of one key, in one process and in several.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cacheguard_client::{Cache, CacheOptions, ReadError};
use futures_util::future::join_all;
use testkit::{Relay, Server, eventually};

use crate::support::*;

#[test]
fn a_stampede_costs_one_load_and_one_blocked_connection_per_process() {
    let (server, database) = (Server::start(), Database::stalled_with("row"));
    run(async {
        let mut reads = Vec::new();
        let caches =
            join_all([(); 3].map(async |()| cache(&server.url(), unhurried()).await)).await;
        for cache in caches.iter().cycle().take(600) {
            reads.push(database.start_read(cache, "hot").await);
        }
        server.client().await_blocked(2);
        for cache in &caches {
            assert_eq!(Database::with("other").value(cache, "cold").await, "other");
        }
        database.stall(false);
        for read in reads {
            assert_eq!(value_of(read).await, "row");
        }
    });
    assert_eq!(database.loads(), 1);
    assert!(calls(&server, "cache.lockget") < 100);
}

#[test]
fn more_waiting_keys_than_connections_are_all_served() {
    let (server, database) = (Server::start(), Database::with("loaded"));
    let keys = || (0..300).map(|n| format!("k{n}"));
    let mut client = server.client();
    client.pipeline(keys().map(|key| format!("CACHE.LOCKGET {key} LEASE 600000")));
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let reads = join_all(keys().map(async |key| database.start_read(&cache, &key).await)).await;
        eventually("readers block", || {
            client.info("clients").int("blocked_clients") >= 100
        });
        assert!(client.info("clients").int("connected_clients") < 200);
        client.pipeline(keys().map(|key| format!("CACHE.SET {key} set")));
        for read in reads {
            assert_eq!(value_of(read).await, "set");
        }
    });
}

#[test]
fn a_caller_never_shares_a_load_that_was_invalidated_before_its_call() {
    let (server, database) = (Server::start(), Database::stalled_with("old"));
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let early = database.start_read(&cache, "k").await;
        database.await_loads(1);
        database.set("new");
        server.client().ok("CACHE.INVALIDATE k");
        let late = database.start_read(&cache, "k").await;
        database.stall(false);
        assert_eq!(value_of(early).await, "old");
        assert_eq!(value_of(late).await, "new");
    });
}

#[test]
fn nor_a_hit_that_was_on_the_wire_during_the_invalidation() {
    let (server, database) = (Server::start(), Database::with("new"));
    let relay = Relay::to(&server);
    server.client().ok("CACHE.SET k old");
    run(async {
        let cache = cache(&relay.url(), unhurried()).await;
        relay.hold_replies(true);
        let early = database.start_read(&cache, "k").await;
        eventually("the hit is sent", || calls(&server, "cache.lockget") == 1);
        server.client().ok("CACHE.INVALIDATE k");
        let late = database.start_read(&cache, "k").await;
        relay.hold_replies(false);
        assert_eq!(value_of(early).await, "old");
        assert_eq!(value_of(late).await, "new");
    });
}

#[test]
fn a_voided_load_holds_nobody_up() {
    let (server, hung) = (Server::start(), Database::stalled_with("old"));
    run(async {
        let options = CacheOptions {
            lease: ms(900),
            max_load: ms(u64::MAX),
            wait: ms(u64::MAX),
            ..unhurried()
        };
        let cache = cache(&server.url(), options).await;
        let _early = hung.start_read(&cache, "k").await;
        hung.await_loads(1);
        server.client().ok("DEL k");
        assert_eq!(Database::with("new").value(&cache, "k").await, "new");
    });
}

#[test]
fn after_a_failed_load_exactly_one_waiter_loads() {
    let (server, database) = (Server::start(), Database::stalled_with(""));
    database.answer(Err("down".into()));
    run(async {
        let (ours, theirs) = (
            cache(&server.url(), unhurried()).await,
            cache(&server.url(), unhurried()).await,
        );
        let failing = database.start_read(&ours, "k").await;
        database.await_loads(1);
        database.set("row");
        let caches = [&ours, &theirs].into_iter().cycle().take(100);
        let waiters = join_all(caches.map(|cache| database.start_read(cache, "k"))).await;
        database.stall(false);
        assert!(matches!(failing.await.unwrap(), Err(ReadError::Loader(_))));
        for waiter in waiters {
            assert_eq!(value_of(waiter).await, "row");
        }
    });
    assert_eq!(database.loads(), 2);
}

#[test]
fn a_lease_is_handed_back_wherever_its_reader_is_cancelled() {
    let (server, hung, database) = (
        Server::start(),
        Database::stalled_with(""),
        Database::with("row"),
    );
    let relay = Relay::to(&server);
    run(async {
        let cache = cache(&relay.url(), unhurried()).await;
        relay.hold_replies(true);
        let asking = hung.start_read(&cache, "asking").await;
        eventually("the lease is granted", || {
            calls(&server, "cache.lockget") == 1
        });
        asking.abort();
        assert!(asking.await.unwrap_err().is_cancelled());
        relay.hold_replies(false);

        let loading = hung.start_read(&cache, "loading").await;
        hung.await_loads(1);
        loading.abort();

        let token = server
            .client()
            .read("CACHE.LOCKGET waiting LEASE 600000")
            .token();
        let waiting = hung.start_read(&cache, "waiting").await;
        server.client().await_blocked(1);
        waiting.abort();
        server.client().ok(format!("CACHE.ABORT waiting {token}"));

        for key in ["asking", "loading", "waiting"] {
            assert_eq!(database.value(&cache, key).await, "row");
        }
    });
}

/// The row is a counter. A read must give at least what had been invalidated when it began.
#[test]
fn racing_readers_never_see_a_row_from_before_a_finished_write() {
    const WRITES: u64 = 300;
    async fn read_on(cache: Cache, row: Arc<AtomicU64>, announced: Arc<AtomicU64>) {
        loop {
            let (floor, row) = (announced.load(SeqCst), row.clone());
            let read = cache.get_or_load("k", move || async move {
                let seen = row.load(SeqCst);
                tokio::time::sleep(ms(seen % 3)).await;
                Ok::<_, String>(Some(seen.to_string()))
            });
            let seen: u64 = str::from_utf8(&read.await.unwrap().unwrap())
                .unwrap()
                .parse()
                .unwrap();
            assert!(seen >= floor, "read {seen} after {floor} was invalidated");
            if seen == WRITES {
                return;
            }
        }
    }
    let server = Server::start();
    let (row, announced) = (Arc::<AtomicU64>::default(), Arc::<AtomicU64>::default());
    run(async {
        let caches = [
            cache(&server.url(), unhurried()).await,
            cache(&server.url(), unhurried()).await,
        ];
        let start =
            |cache: &Cache| tokio::spawn(read_on(cache.clone(), row.clone(), announced.clone()));
        let readers: Vec<_> = caches.iter().cycle().take(16).map(start).collect();
        let writer = cache(&server.url(), unhurried()).await;
        for version in 1..=WRITES {
            row.store(version, SeqCst);
            writer.invalidate("k").await.unwrap();
            announced.store(version, SeqCst);
            tokio::time::sleep(ms(version % 4)).await;
        }
        join_all(readers).await.into_iter().for_each(Result::unwrap);
    });
}
