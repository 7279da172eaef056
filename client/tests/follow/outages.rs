//! Crashes, failovers and resharding leave no stale entry and no blocked row.

use cacheguard_client::slot::Shards;
use testkit::{
    Cluster, Mariadb, Migration, Relay, SLOTS, Sentinels, Server, eventually, eventually_some,
    slot_of,
};

use crate::{CONFIG, Follower, KEPT, Rig, USERS, await_checkpoint, insert};

#[test]
fn a_restart_between_two_heartbeats_is_noticed() {
    let mut rig = Rig::users("");
    rig.cache("user:1 user:2");
    rig.redis.ok("SAVE");
    rig.database.sql("DELETE FROM users WHERE id = 1");
    rig.catch_up();
    rig.follower.process.pause();
    rig.server.restart();
    rig.redis = rig.server.client();
    assert_eq!(rig.cached("user:1 user:2"), "user:1 user:2");
    rig.follower.process.resume();
    rig.catch_up();
    assert_eq!(rig.cached("user:1 user:2"), "user:2");
}

#[test]
fn a_sentinel_failover_is_followed_and_what_it_lost_is_applied_again() {
    let (database, mut sentinels) = (Mariadb::start(), Sentinels::start());
    database.sql(USERS);
    let follower = Follower::start(&database, &sentinels.url(), CONFIG);
    let (mut old, mut new) = (sentinels.primary.client(), sentinels.replica.client());
    old.pipeline(["CACHE.SET user:1 old", "CACHE.SET user:2 old"]);
    sentinels.replica.await_sync(&sentinels.primary);
    cut_off(&sentinels.replica, &sentinels.primary);
    database.sql("INSERT INTO users (id) VALUES (1)");
    await_checkpoint(&database, &mut old);
    assert_eq!(new.read("CACHE.GET user:1").value.as_deref(), Some("old"));
    sentinels.fail_over();
    // The Sentinels have closed its connections.
    let mut new = sentinels.primary.client();
    await_checkpoint(&database, &mut new);
    let statuses = ["user:1", "user:2"].map(|key| new.read(["CACHE.GET", key]).status);
    assert_eq!(statuses, ["miss", "stale"]);
    assert_eq!(follower.sweeps(), 1, "only the one at the start");

    sentinels.kill_sentinels();
    database.sql("INSERT INTO users (id) VALUES (2)");
    await_checkpoint(&database, &mut new);
    assert_eq!(new.read("CACHE.GET user:2").status, "miss");
}

#[test]
fn a_demoted_database_is_waited_out_and_left_when_its_address_moves() {
    let (old, new) = (Mariadb::start(), Mariadb::with("--server-id=2"));
    let (server, address) = (Server::start(), Relay::to_port(old.port()));
    let source = old
        .url()
        .replace(&old.port().to_string(), &address.port().to_string());
    old.sql(USERS);
    new.sql(USERS);
    let mut follower = Follower::spawn(&source, &server.url(), CONFIG, &[]);
    follower.await_log("following from");
    let mut redis = server.client();
    redis.ok("CACHE.SET user:1 old");
    new.sql("INSERT INTO users (id) VALUES (1)");
    address.redirect(new.port());
    follower.await_log("leads to another server");
    eventually("it is swept", || {
        redis.read("CACHE.GET user:1").status == "miss"
    });

    // Its `read_only` is off.
    new.point_at(&old);
    follower.await_log("turn log_slave_updates on; trying again");
    Follower::spawn(&source, &server.url(), CONFIG, &["--check"]).assert_stops(2, "is a replica");
    redis.ok("CACHE.SET user:2 old");
    new.sql("RESET REPLICA ALL; INSERT INTO users (id) VALUES (2)");
    eventually("it follows again", || {
        redis.read("CACHE.GET user:2").status == "miss"
    });
}

pub fn cut_off(replica: &Server, primary: &Server) {
    replica.client().ok("CONFIG SET masterauth wrong");
    primary.client().ok("CLIENT KILL TYPE replica");
}

#[test]
fn the_follower_waits_for_servers_that_are_not_up_yet() {
    let (mut database, mut server) = (Mariadb::start(), Server::start());
    database.sql(USERS);
    database.kill();
    server.kill();
    let mut follower = Follower::spawn(&database.url(), &server.url(), CONFIG, &[]);
    follower.await_log("cannot reach");
    server.restart();
    follower.await_log("cannot connect to the database");
    database.restart();
    follower.await_log("following from");
    follower.process.terminate();
    assert!(follower.process.wait().success());
}

#[test]
fn a_cluster_is_rewound_for_the_one_node_that_lost_writes() {
    let (database, mut cluster) = (Mariadb::start(), Cluster::with_replicas());
    database.sql(USERS);
    let config = KEPT.replace("item =", "shard_by = 'user:{id}', item =");
    let mut follower = Follower::start(&database, &cluster.url(), &config);
    follower.await_log("is armed with 0 rows");
    let catch_up = |cluster: &Cluster| {
        for node in cluster.primaries() {
            await_checkpoint(&database, &mut cluster.nodes[node].client());
        }
    };
    let cache = |cluster: &Cluster| {
        let mut redis = cluster.client();
        (0..200).for_each(|id| _ = redis.ok(format!("CACHE.SET user:{id} old")));
        cluster.settle();
    };
    let assert_applied = |cluster: &Cluster| {
        let (mut redis, shards) = (cluster.client(), Shards::new("users").unwrap());
        for id in 0..200 {
            let key = format!("user:{id}");
            let is_cached = redis.ok(["CACHE.GET", &key]).read().value.is_some();
            let shard = String::from_utf8(shards.for_key(key.as_bytes())).unwrap();
            let answer = eventually_some("the shard blocks", || {
                Some(redis.ok(format!("GUARD.CHECK {shard} {id}")).text())
                    .filter(|answer| answer != "unguarded")
            });
            assert_eq!(
                (is_cached, answer == "pass"),
                (id >= 100, id < 100),
                "{key}"
            );
        }
    };

    cache(&cluster);
    let (doomed, heir) = (0, cluster.replica_of(0));
    cut_off(&cluster.nodes[heir], &cluster.nodes[doomed]);
    database.sql(&insert(0..100));
    catch_up(&cluster);
    follower.process.pause();
    cluster.kill(doomed);
    cluster.fail_over(doomed);
    let lost = (0..100).find(|id| cluster.owner(slot_of(format!("user:{id}"))) == heir);
    let lost = cluster
        .client()
        .ok(format!("CACHE.GET user:{}", lost.unwrap()));
    assert_eq!(lost.read().status, "stale", "the failover lost nothing");
    follower.process.resume();
    catch_up(&cluster);
    assert_applied(&cluster);

    // The slot with a node's checkpoint moves away, and another is caught half-way.
    cluster.migrate(SLOTS - 1..=SLOTS - 1, heir, Migration::Classic);
    cache(&cluster);
    let slot = slot_of("user:1");
    let mut moving = cluster.begin_migration(slot, cluster.other_primary(slot));
    moving.move_keys(&["user:1"]);
    database.sql("UPDATE users SET n = 1");
    catch_up(&cluster);
    moving.finish();
    assert_applied(&cluster);
    eventually("each primary has one checkpoint", || {
        let count = |node: usize| {
            cluster.nodes[node]
                .client()
                .ok("KEYS cacheguard:*")
                .array()
                .len()
        };
        cluster.primaries().into_iter().all(|node| count(node) == 1)
    });
    assert_eq!(
        (follower.sweeps(), follower.builds()),
        (1, 1),
        "only those at the start"
    );
}
