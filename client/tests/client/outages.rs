//! Reads and invalidations while Redis is down or full.

use cacheguard_client::{Cache, CacheOptions, Connection, ReadError};
use futures_util::FutureExt;
use futures_util::future::join_all;
use testkit::{Port, Relay, Server, eventually};

use crate::support::*;

async fn hasty(url: &str, outage_loads: u16) -> Cache {
    let mut config = patient(url);
    config.retry_for = ms(50);
    let options = CacheOptions {
        outage_loads,
        ..unhurried()
    };
    Cache::new(&Connection::with_config(&config).await.unwrap(), options)
}

fn unplug(relay: &Relay, nowhere: &Port) {
    relay.redirect(nowhere.number());
    relay.cut();
}

#[test]
fn with_no_outage_loads_an_outage_does_not_reach_the_database() {
    let (mut server, database) = (Server::start(), Database::with("row"));
    run(async {
        let cache = hasty(&server.url(), 0).await;
        server.kill();
        let read = database.read(&cache, "k").await;
        assert!(matches!(read, Err(ReadError::Server(_))));
    });
    assert_eq!(database.loads(), 0);
}

#[test]
fn a_few_loads_at_a_time_ride_out_a_full_or_absent_server() {
    let (server, nowhere) = (Server::start(), Port::reserve());
    let relay = Relay::to(&server);
    let fill_up = || drop(server.client().ok("CONFIG SET maxmemory 1"));
    run(async {
        let cache = hasty(&relay.url(), 2).await;
        for fault in [&fill_up as &dyn Fn(), &|| unplug(&relay, &nowhere)] {
            fault();
            let database = Database::stalled_with("row");
            let reads = ["a", "b", "c", "d", "e"].map(|key| database.start_read(&cache, key));
            let reads = join_all(reads).await;
            database.await_loads(2);
            tokio::time::sleep(ms(200)).await;
            assert_eq!(database.loads(), 2);
            database.stall(false);
            assert_eq!(join_all(reads.into_iter().map(value_of)).await, ["row"; 5]);
        }

        server.client().ok("CONFIG SET maxmemory 0");
        server.client().ok("CACHE.SET k cached");
        relay.redirect(server.port());
        let is_cached = async || Database::with("row").value(&cache, "k").await == "cached";
        until("Redis is used again", is_cached).await;
    });
}

#[test]
fn a_loader_that_reads_another_key_needs_no_second_permit() {
    let (mut server, database) = (Server::start(), Database::with("row"));
    run(async {
        let cache = hasty(&server.url(), 1).await;
        server.kill();
        let inner = database.read(&cache, "inner");
        let outer = cache.get_or_load("outer", || inner).await;
        assert_eq!(outer.unwrap().unwrap(), "row");
    });
}

#[test]
fn a_failed_invalidation_or_purge_is_reported_and_retried() {
    let (server, nowhere) = (Server::start(), Port::reserve());
    let (relay, mut redis) = (Relay::to(&server), server.client());
    redis.pipeline(["CACHE.SET a old", "CACHE.SET b old TAGS 1 t"]);
    run(async {
        let cache = hasty(&relay.url(), 0).await;
        unplug(&relay, &nowhere);
        assert!(cache.invalidate("a").await.is_err());
        assert!(cache.purge("t").await.is_err());
        relay.redirect(server.port());
        for key in ["a", "b"] {
            eventually(key, || redis.read(["CACHE.GET", key]).status == "miss");
        }
    });
}

#[test]
fn a_cancelled_transaction_invalidates_at_once_and_when_its_commit_has_landed() {
    let server = Server::start();
    let mut redis = server.client();
    redis.ok("CACHE.SET k old");
    run(async {
        let options = CacheOptions {
            write_mark: ms(300),
            ..unhurried()
        };
        let cache = cache(&server.url(), options).await;
        let hung = cache.commit(["k"], std::future::pending::<()>());
        assert!(hung.now_or_never().is_none());
        eventually("the key goes", || {
            redis.read("CACHE.GET k").status == "miss"
        });
        eventually("it is sent again", || {
            calls(&server, "cache.invalidate") == 2
        });
    });
}
