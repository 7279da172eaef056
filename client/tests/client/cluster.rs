//! A cluster, with slots on the move and primaries that fail.

use cacheguard_client::redis::Value;
use cacheguard_client::slot::{self, Shards};
use cacheguard_client::{Cache, Guard, LockOptions, Request};
use testkit::{Cluster, PATIENCE, cmd};

use crate::local_cache::{two_levels, warm};
use crate::support::*;

fn keys() -> impl Iterator<Item = String> {
    (0..60).map(|id| format!("user:{id}"))
}

#[test]
fn commands_go_straight_to_their_primary_and_follow_a_moving_slot() {
    let cluster = Cluster::start();
    run(async {
        let connection = connect(&cluster.url()).await;
        assert_eq!(connection.primaries().await.unwrap().len(), 3);
        let keys: Vec<_> = keys()
            .chain(["{m}moved".into(), "{m}left".into()])
            .collect();
        let increments: Vec<_> = keys.iter().map(|key| Request::keyed("INCR", key)).collect();
        let all_reach = async |count| {
            for outcome in connection.pipeline(&increments).await {
                assert_eq!(outcome.unwrap(), Value::Int(count));
            }
        };
        all_reach(1).await;
        for node in &cluster.nodes {
            assert_eq!(
                node.client().info("errorstats").get("errorstat_MOVED"),
                None
            );
        }

        let slot = slot::of(b"m");
        let target = cluster.other_primary(slot);
        let mut migration = cluster.begin_migration(slot, target);
        migration.move_keys(&["{m}moved"]);
        all_reach(2).await;
        migration.finish();
        all_reach(3).await;
        let port = cluster.nodes[target].port();
        assert_eq!(
            connection.primary_of(slot).to_string(),
            format!("127.0.0.1:{port}")
        );
    });
}

#[test]
fn a_guard_blocks_in_every_slot_whether_whole_or_sharded() {
    let (cluster, database) = (Cluster::start(), Database::with("row"));
    let shards = Shards::new("sharded").unwrap();
    run(async {
        let connection = connect(&cluster.url()).await;
        let cache = Cache::new(&connection, unhurried());
        let guards = [Guard::new("whole"), Guard::sharded("sharded").unwrap()];
        for (guard, key) in guards.iter().cycle().zip(keys()) {
            guards[0].add(&connection, &key, "real").await.unwrap();
            guards[1].add(&connection, &key, "real").await.unwrap();
            cluster.client().ok("GUARD.ARM whole");
            cluster
                .client()
                .ok(cmd!["GUARD.ARM", shards.for_key(key.as_bytes())]);
            for (item, exists) in [("fake", false), ("real", true)] {
                let database = database.clone();
                let read = cache.get_or_load_guarded(&key, guard, item, || database.load());
                assert_eq!(read.await.unwrap().is_some(), exists, "{key} {item}");
            }
        }
    });
    assert_eq!(database.loads(), keys().count());
}

#[test]
fn loads_waiters_locks_and_the_first_level_follow_their_slot() {
    let cluster = Cluster::start();
    let (slow, database) = (Database::stalled_with("slow"), Database::with("old"));
    let slot = slot::of(b"m");
    run(async {
        let connection = connect(&cluster.url()).await;
        let (loader, waiter) = (
            Cache::new(&connection, unhurried()),
            cache(&cluster.url(), two_levels()).await,
        );
        warm(cluster.server_of("m"), &database, &waiter, "{m}kept").await;
        let loading = slow.start_read(&loader, "{m}slow").await;
        slow.await_loads(1);
        let waiting = slow.start_read(&waiter, "{m}slow").await;
        let holder = connection
            .lock("{m}job", &lasting_lock())
            .await
            .unwrap()
            .unwrap();
        let next = tokio::spawn(async move {
            connection
                .lock(
                    "{m}job",
                    &LockOptions {
                        wait: PATIENCE,
                        ..lasting_lock()
                    },
                )
                .await
        });
        cluster.server_of("m").client().await_blocked(2);

        cluster
            .begin_migration(slot, cluster.other_primary(slot))
            .finish();
        slow.stall(false);
        assert_eq!(
            [value_of(loading).await, value_of(waiting).await],
            ["slow"; 2]
        );
        assert_eq!(slow.loads(), 1);
        assert!(!next.is_finished());
        assert!(holder.release().await.unwrap());
        assert!(next.await.unwrap().unwrap().is_some());
        loader
            .write(["{m}kept", "elsewhere"], async { database.set("new") })
            .await
            .unwrap();
        until("the change is seen", async || {
            database.value(&waiter, "{m}kept").await == "new"
        })
        .await;
    });
}

#[test]
fn reads_carry_on_when_the_seed_itself_dies() {
    let (mut cluster, database) = (Cluster::with_replicas(), Database::with("row"));
    run(async {
        let cache = cache(&cluster.nodes[0].url(), unhurried()).await;
        cluster.kill(0);
        let mut reads = Vec::new();
        for key in keys() {
            reads.push(database.start_read(&cache, &key).await);
        }
        cluster.fail_over(0);
        for read in reads {
            assert_eq!(value_of(read).await, "row");
        }
    });
}

#[cfg(feature = "cli")]
#[test]
fn status_sums_over_the_primaries_and_names_one_that_is_down() {
    use crate::command::{cacheguard, expect, report};

    let mut cluster = Cluster::start();
    let (mut client, url) = (cluster.client(), cluster.nodes[0].url());
    for key in keys() {
        client.ok(["GUARD.ADD", &key, "1"]);
        client.ok(["GUARD.ARM", &key]);
        client.ok(format!("GUARD.GET {key} {{{key}}}row 2"));
    }
    let (status, report) = report(&url, "");
    assert_eq!((status, &report["blocked"]), (0, &keys().count().into()));
    assert_eq!(report["guards"].as_array().unwrap().len(), keys().count());

    cluster.kill(2);
    let stderr = expect(69, &mut cacheguard(&url, "status")).stderr;
    assert!(
        stderr.contains(&cluster.nodes[2].port().to_string()),
        "{stderr}"
    );
}
