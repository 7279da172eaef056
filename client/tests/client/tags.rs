//! Tags and purges, on the server and in the in-process cache.

use cacheguard_client::{Cache, CacheOptions, Change, Key, Row};
use testkit::{Cluster, Relay, Server};

use crate::local_cache::{is_local, two_levels, warm};
use crate::support::*;

fn tagging(tag: &str) -> CacheOptions {
    CacheOptions {
        tags: vec![tag.into()],
        ..two_levels()
    }
}

#[test]
fn tags_come_from_the_cache_the_key_and_the_row_under_the_prefix() {
    let server = Server::start();
    let status = |key| server.client().read(["CACHE.GET", key]).status;
    run(async {
        let connection = connect(&server.url()).await.with_prefix("app:");
        let cache = Cache::new(&connection, tagging("cache"));
        let row = Row {
            tags: vec!["row".into()],
            ..Row::from("v")
        };
        for (tag, absent) in [("key", "miss"), ("cache", "miss"), ("row", "absent")] {
            for (name, row) in [("some", Some(row.clone())), ("none", None)] {
                let loader = || async { Ok::<_, String>(row) };
                let key = Key::new(name).tag("key");
                cache.get_or_load(key, loader).await.unwrap();
            }
            server.client().ok(["CACHE.PURGE", tag]);
            assert_eq!([status("app:some"), status("app:none")], ["hit", "absent"]);
            let change = Change::default().purge(tag);
            cache.commit(change, async {}).await.unwrap();
            assert_eq!([status("app:some"), status("app:none")], ["miss", absent]);
        }
    });
}

#[test]
fn a_caller_never_shares_a_load_that_was_purged_before_its_call() {
    let (server, database) = (Server::start(), Database::stalled_with("old"));
    run(async {
        let cache = cache(&server.url(), tagging("t")).await;
        let early = database.start_read(&cache, "k").await;
        database.await_loads(1);
        database.set("new");
        cache.purge("t").await.unwrap();
        let late = database.start_read(&cache, "k").await;
        database.stall(false);
        assert_eq!(value_of(early).await, "old");
        assert_eq!(value_of(late).await, "new");
    });
}

#[test]
fn a_purge_reaches_the_first_level_from_any_node_and_its_own_at_once() {
    let (cluster, database) = (Cluster::start(), Database::with("0"));
    let keys = ["a", "b", "c"];
    run(async {
        let cache = cache(&cluster.url(), tagging("t")).await;
        for version in 1..=12 {
            for key in keys {
                warm(cluster.server_of(key), &database, &cache, key).await;
            }
            let row = version.to_string();
            database.set(&row);
            if version % 2 == 0 {
                cache.purge("t").await.unwrap();
                for key in keys {
                    assert_eq!(database.value(&cache, key).await, row);
                }
            } else {
                cluster.nodes[version % 3].client().ok("CACHE.PURGE t");
                for key in keys {
                    until(key, async || database.value(&cache, key).await == row).await;
                }
            }
        }
    });
}

#[test]
fn the_first_level_outlives_other_purges_but_not_its_subscription() {
    let (server, database) = (Server::start(), Database::with("old"));
    let relay = Relay::to(&server);
    run(async {
        let cache = cache(&relay.url(), tagging("t")).await;
        warm(&server, &database, &cache, "k").await;
        let mut spared = async || {
            warm(&server, &database, &cache, "k").await;
            cache.purge("other").await.unwrap();
            is_local(&server, &database, &cache, "k").await
        };
        until("another tag's purge spares the value", &mut spared).await;

        database.set("new");
        let unheard = ["MULTI", "CLIENT KILL TYPE pubsub", "CACHE.PURGE t", "EXEC"];
        server.client().pipeline(unheard);
        let is_new = async || database.value(&cache, "k").await == "new";
        until("the loss is noticed", is_new).await;
    });
}

#[test]
fn a_user_who_may_not_subscribe_keeps_only_untagged_values() {
    let (server, database) = (Server::start(), Database::with("row"));
    server.client().ok("CACHE.SET tagged row TAGS 1 t");
    server.client().ok("ACL SETUSER default resetchannels");
    run(async {
        let cache = cache(&server.url(), two_levels()).await;
        warm(&server, &database, &cache, "plain").await;
        for _ in 0..20 {
            assert!(!is_local(&server, &database, &cache, "tagged").await);
        }
    });
}
