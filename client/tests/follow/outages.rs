//! Crashes, failovers and resharding leave no stale entry and no blocked row.

use std::collections::HashMap;
use std::ops::Range;

use cacheguard_client::slot::Shards;
use testkit::{Client, Cluster, Mariadb, Migration, SLOTS, Sentinels, Server, eventually, slot_of};

use crate::{CONFIG, Follower, Rig, USERS, await_checkpoint};

/// `KEEP` stops a recovery from disarming the guard, so that a lost `GUARD.ADD` blocks its row.
const ARM: &str = "GUARD.ARM users MINITEMS 0 KEEP";
const ROUNDS: u32 = 10;
const IDS_PER_ROUND: u32 = 5000;

/// Round 0 inserts. Each later one makes 10,000 changes: 5,000 inserts, and among the rows of the
/// round before, which nothing touches again, 3,000 updates, 1,000 new ids and 1,000 deletes.
fn changes(round: u32) -> Vec<String> {
    let (new, old) = (
        round * IDS_PER_ROUND,
        round.saturating_sub(1) * IDS_PER_ROUND,
    );
    let hundred = |step: u32| {
        let (new, old) = (new + step * 100, old + step * 100);
        let change = match step % 5 {
            0 => "DELETE FROM users",
            1 => "UPDATE users SET id = -id",
            _ => "UPDATE users SET n = n + 1",
        };
        let insert = format!(
            "INSERT INTO users (id) SELECT seq FROM seq_{new}_to_{}",
            new + 99
        );
        match round {
            0 => insert,
            _ => format!(
                "BEGIN; {insert}; {change} WHERE id BETWEEN {old} AND {}; COMMIT",
                old + 99
            ),
        }
    };
    (0..IDS_PER_ROUND / 100).map(hundred).collect()
}

fn rows(database: &Mariadb) -> HashMap<String, String> {
    let rows = database.sql("SELECT id, n FROM users").into_iter();
    rows.map(|row| (row[0].clone(), row[1].clone())).collect()
}

fn both_signs(ids: Range<u32>) -> Vec<String> {
    ids.flat_map(|id| [format!("{id}"), format!("-{id}")])
        .collect()
}

/// Caches these rows as they are now, missing ones too.
fn warm(database: &Mariadb, redis: &mut Client, ids: Range<u32>) {
    let rows = rows(database);
    let value = |id: &String| rows.get(id).map_or("none", String::as_str);
    let set = |id: &String| format!("CACHE.SET user:{id} {} PERSIST", value(id));
    redis.pipeline(both_signs(ids).iter().map(set));
}

#[test]
fn a_hundred_thousand_changes_survive_the_death_of_each_party() {
    let mut rig = Rig::new(Mariadb::start(), USERS, CONFIG);
    rig.redis.ok("GUARD.CREATE users CAPACITY 100000");
    rig.redis.ok(ARM);
    rig.database.sql(&changes(0).join(";"));
    for round in 1..=ROUNDS {
        rig.catch_up();
        let ids = (round - 1) * IDS_PER_ROUND..(round + 1) * IDS_PER_ROUND;
        warm(&rig.database, &mut rig.redis, ids);
        // A crash takes Redis back to here, with every entry that the round makes stale.
        rig.redis.ok("SAVE");
        let changes = changes(round);
        let (first, second) = changes.split_at(changes.len() / 2);
        rig.database.sql(&first.join(";"));
        if round % 2 == 0 {
            rig.catch_up();
        }
        let is_killed = |party: u32| round % 3 == party || round > 6;
        if is_killed(0) {
            assert_eq!(rig.follower.sweeps(), usize::from(round == 3));
            rig.follower.process.kill();
        }
        if is_killed(1) {
            rig.server.kill();
        }
        if is_killed(2) {
            rig.database.restart();
        }
        rig.database.sql(&second.join(";"));
        if is_killed(1) {
            rig.server.restart();
            rig.redis = rig.server.client();
        }
        if is_killed(0) {
            rig.restart_follower(CONFIG);
        }
        rig.catch_up();
        assert_nothing_is_stale_or_blocked(&mut rig, round);
    }
    assert_eq!(rig.follower.sweeps(), 0, "a rewind is enough");
}

fn assert_nothing_is_stale_or_blocked(rig: &mut Rig, round: u32) {
    let rows = rows(&rig.database);
    let first_round = if round == ROUNDS { 0 } else { round - 1 };
    let ids = both_signs(first_round * IDS_PER_ROUND..(round + 1) * IDS_PER_ROUND);
    let reads = ids
        .iter()
        .map(|id| format!("GUARD.GET users user:{id} {id}"));
    let mut statuses = HashMap::<String, u32>::new();
    for (id, reply) in ids.iter().zip(rig.redis.pipeline(reads)) {
        let (read, row) = (reply.read(), rows.get(id).map(String::as_str));
        match read.status.as_str() {
            "hit" => assert_eq!(
                read.value.as_deref(),
                row.or(Some("none")),
                "user:{id} is stale"
            ),
            "blocked" => assert_eq!(row, None, "user {id} is blocked"),
            other => assert_eq!(other, "miss"),
        }
        *statuses.entry(read.status).or_default() += 1;
    }
    assert!(
        statuses["hit"] > IDS_PER_ROUND,
        "untouched entries are gone: {statuses:?}"
    );
}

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
    assert_eq!(new.read("CACHE.GET user:1").status, "hit");
    sentinels.fail_over();
    // The Sentinels have closed its connections.
    let mut new = sentinels.primary.client();
    await_checkpoint(&database, &mut new);
    let statuses = ["user:1", "user:2"].map(|key| new.read(["CACHE.GET", key]).status);
    assert_eq!(statuses, ["miss", "hit"]);
    assert_eq!(follower.sweeps(), 1, "only the one at the start");
}

fn cut_off(replica: &Server, primary: &Server) {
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
    let config = CONFIG.replace("item =", "shard_by = 'user:{id}', item =");
    let follower = Follower::start(&database, &cluster.url(), &config);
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
            let is_cached = redis.ok(["CACHE.GET", &key]).read().status == "hit";
            let shard = String::from_utf8(shards.for_key(key.as_bytes())).unwrap();
            let is_known = redis.ok(format!("GUARD.EXISTS {shard} {id}")) == 1;
            assert_eq!((is_cached, is_known), (id >= 100, id < 100), "{key}");
        }
    };

    cache(&cluster);
    let (doomed, heir) = (0, cluster.replica_of(0));
    cut_off(&cluster.nodes[heir], &cluster.nodes[doomed]);
    database.sql("INSERT INTO users (id) SELECT seq FROM seq_0_to_99");
    catch_up(&cluster);
    follower.process.pause();
    cluster.kill(doomed);
    cluster.fail_over(doomed);
    let lost = (0..100).find(|id| cluster.owner(slot_of(format!("user:{id}"))) == heir);
    let lost = cluster
        .client()
        .ok(format!("CACHE.GET user:{}", lost.unwrap()));
    assert_eq!(lost.read().status, "hit", "the failover lost nothing");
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
    assert_eq!(follower.sweeps(), 1, "only the one at the start");
}
