//! Reads from inside loaders and transactions.

use std::sync::Arc;

use cacheguard_client::{Cache, Error, ReadError};
use testkit::Server;
use tokio::sync::Barrier;

use crate::support::*;

/// Reads `key` with a loader that reads `inner`, once all the loaders are running.
async fn read_via(cache: Cache, key: &str, inner: &'static str, all: Arc<Barrier>) -> Read {
    let (nested, database) = (cache.clone(), Database::with("row"));
    let loader = move || async move {
        all.wait().await;
        let read = database.read(&nested, inner).await;
        read.map_err(|error| match error {
            ReadError::Server(Error::OwnKey(key)) => key,
            error => panic!("{error}"),
        })
    };
    cache.get_or_load(key, loader).await
}

#[test]
fn a_loader_may_read_other_keys_but_not_its_own() {
    let server = Server::start();
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let read = |key, inner| read_via(cache.clone(), key, inner, Barrier::new(1).into());
        assert!(matches!(read("a", "a").await, Err(ReadError::Loader(key)) if key == "a"));
        assert_eq!(read("a", "b").await.unwrap().unwrap(), "row");
        cache.invalidate("b").await.unwrap();
        assert_eq!(read("b", "a").await.unwrap().unwrap(), "row");
    });
}

#[test]
fn of_two_loaders_that_read_each_other_one_fails_at_once() {
    let server = Server::start();
    run(async {
        let (connection, both) = (connect(&server.url()).await, Arc::new(Barrier::new(2)));
        let [a, b] = [("a", "b"), ("b", "a")].map(|(key, inner)| {
            let cache = Cache::new(&connection, unhurried());
            tokio::spawn(read_via(cache, key, inner, both.clone()))
        });
        assert_ne!(a.await.unwrap().is_ok(), b.await.unwrap().is_ok());
    });
}

#[test]
fn a_transaction_reads_its_own_writes_and_caches_none() {
    let (server, database) = (Server::start(), Database::with("committed"));
    run(async {
        let cache = cache(&server.url(), crate::local_cache::two_levels()).await;
        crate::local_cache::warm(&server, &database, &cache, "cached").await;
        let transaction = async {
            for key in ["marked", "cached", "missing"] {
                assert_eq!(Database::with("own").value(&cache, key).await, "own");
            }
        };
        cache.write(["marked"], transaction).await.unwrap();
        for key in ["marked", "cached", "missing"] {
            assert_eq!(database.value(&cache, key).await, "committed");
        }
    });
}

#[test]
fn what_a_transaction_invalidates_is_invalidated_again_after_its_commit() {
    let server = Server::start();
    let mut redis = server.client();
    let keys = ["invalidated", "purged", "committed", "written"];
    run(async {
        let outer = cache(&server.url(), unhurried()).await;
        let inner = cache(&server.url(), unhurried()).await;
        let transaction = async {
            inner.invalidate("invalidated").await.unwrap();
            inner.purge("purged").await.unwrap();
            let write = async { inner.write(["written"], async {}).await.unwrap() };
            inner.commit(["committed"], write).await.unwrap();
            // Other readers still see the old rows.
            for key in keys {
                redis.ok(["CACHE.SET", key, "old", "TAGS", "1", key]);
            }
        };
        outer.commit(["own"], transaction).await.unwrap();
    });
    for key in keys {
        assert_eq!(redis.read(["CACHE.GET", key]).status, "miss", "{key}");
    }
}

#[test]
fn a_write_that_is_cancelled_in_a_transaction_is_invalidated_after_its_commit() {
    let server = Server::start();
    let invalidations = || calls(&server, "cache.invalidate");
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let (start, started) = tokio::sync::oneshot::channel();
        let hang = async {
            start.send(()).unwrap();
            std::future::pending::<()>().await
        };
        let transaction = async {
            tokio::select! {
                _ = cache.write(["k"], hang) => unreachable!(),
                _ = started => {}
            }
            until("it is invalidated at once", async || invalidations() == 1).await;
        };
        cache.commit([""; 0], transaction).await.unwrap();
        assert_eq!(invalidations(), 2);
    });
}
