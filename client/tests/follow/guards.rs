//! The follower builds its guards and arms them again, and they block only while it is there.

use std::process::Command;

use cacheguard_client::slot::Shards;
use testkit::{Mariadb, Postgres, eventually};

use crate::{Database, FOLLOWER_BEHIND, KEPT, Rig, insert};

impl<D: Database> Rig<D> {
    /// Users 1 to 3, in a guard that the follower has built.
    pub fn kept(config: &str) -> Self {
        let mut rig = Self::new(D::with_users(), &insert(1..4), config);
        rig.await_guard(1000, "blocked");
        rig
    }

    fn status(&self) -> Option<i32> {
        let mut status = Command::new(env!("CARGO_BIN_EXE_cacheguard"));
        let status = status.args(["status", "--url", &self.server.url(), "--timeout", "60s"]);
        status.output().unwrap().status.code()
    }

    fn crash_redis(&mut self) {
        self.server.restart();
        self.redis = self.server.client();
    }
}

fn assert_needs_no_care<D: Database>() {
    let mut rig = Rig::<D>::kept(KEPT);
    assert_eq!(
        [1, 3, 4].map(|id| rig.guard(id)),
        ["pass", "pass", "blocked"]
    );

    rig.follower.process.pause();
    rig.database.rows(&insert(4..5));
    eventually("the guard opens", || {
        rig.reason().as_deref() == Some(FOLLOWER_BEHIND)
    });
    eventually("status fails", || rig.status() == Some(1));
    rig.follower.process.resume();
    assert_eq!([4, 5].map(|id| rig.guard(id)), ["pass", "blocked"]);
    eventually("status passes", || rig.status() == Some(0));

    rig.redis.ok("SAVE");
    rig.database.rows(&insert(5..6));
    rig.catch_up();
    rig.crash_redis();
    rig.await_guard(6, "blocked");
    assert_eq!((rig.guard(5), rig.follower.builds()), ("pass".into(), 1));

    rig.redis.ok("DEL users");
    rig.await_guard(6, "blocked");
    assert_eq!((rig.guard(5), rig.follower.builds()), ("pass".into(), 2));
    assert_eq!(
        rig.redis.map("GUARD.INFO users")["error"].text().parse(),
        Ok(1e-9)
    );

    // With no checkpoint there is no replay, however much is trusted.
    rig.follower.process.kill();
    let checkpoint = rig.redis.ok("KEYS cacheguard:*").array()[0].text();
    rig.redis.pipeline([&format!("DEL {checkpoint}"), "SAVE"]);
    rig.database.rows(&insert(6..7));
    rig.crash_redis();
    rig.follower = rig.run(KEPT, "--from-now");
    rig.await_guard(7, "blocked");
    assert_eq!(rig.guard(6), "pass");
}

#[test]
fn on_mysql_a_guard_is_built_and_heals_after_a_hang_a_crash_and_its_loss() {
    assert_needs_no_care::<Mariadb>();
}

#[test]
fn on_postgres_a_guard_is_built_and_heals_after_a_hang_a_crash_and_its_loss() {
    assert_needs_no_care::<Postgres>();
}

#[test]
fn a_guard_is_rebuilt_for_cause_and_when_due_but_never_against_a_persons_will() {
    let config = KEPT.replace("}]", "}, { filter = 'witness', item = '{id}' }]");
    let mut rig = Rig::<Mariadb>::kept(&config);
    let unlogged = |id: u32| format!("SET binlog_format = STATEMENT; {}", insert(id..id + 1));
    // An abandoned rebuild is taken over.
    rig.redis
        .pipeline(["GUARD.DISARM users REBUILD", "GUARD.REBUILD users"]);
    rig.await_guard(1000, "blocked");
    rig.database.sql(&unlogged(7));
    rig.await_guard(7, "pass");

    rig.restart_follower(&config);
    rig.database.sql(&insert(2000..32_000));
    rig.follower.await_log("building the guard users: due");
    rig.follower.await_log("users is armed with 30004 rows");
    assert_eq!(rig.redis.map("GUARD.INFO users")["layers"].int(), 1);

    rig.follower.process.kill();
    rig.redis.ok("GUARD.DISARM users");
    rig.database.sql(&unlogged(8));
    rig.restart_follower(&config);
    rig.follower.await_log("witness is armed with 30005 rows");
    assert_eq!(rig.reason().unwrap(), "disarmed by GUARD.DISARM");
    assert!(!rig.follower.log().contains("building the guard users"));
}

#[test]
fn a_guard_with_its_own_query_is_built_from_that_also_after_a_recovery() {
    let query = |sql: &str| {
        KEPT.replace(
            "item = \"{id}\"",
            &format!("item = 'u{{id}}', query = '{sql}'"),
        )
    };
    let mut rig = Rig::<Mariadb>::kept(&query("SELECT id FROM users UNION SELECT 77"));
    assert_eq!(
        ["u1", "u77", "u78"].map(|id| rig.guard(id)),
        ["pass", "pass", "blocked"]
    );
    rig.redis.ok("SAVE");
    rig.crash_redis();
    rig.follower.await_log("building the guard users: recovery");
    rig.run(&query("SELECT 1, 2"), "--check")
        .assert_stops(2, "one column");
}

#[test]
fn every_shard_is_built_and_opens_when_the_follower_dies() {
    let config = KEPT.replace("item =", "shard_by = 'user:{id}', item =");
    let mut rig = Rig::new(Mariadb::with_users(), &insert(0..500), &config);
    rig.follower.await_log("is armed with 500 rows");
    let shards = Shards::new("users").unwrap();
    let shard = |id| String::from_utf8(shards.for_key(format!("user:{id}").as_bytes())).unwrap();
    let checks: Vec<_> = (0..600)
        .map(|id| format!("GUARD.CHECK {} {id}", shard(id)))
        .collect();
    let mut answers = || {
        rig.redis
            .pipeline(&checks)
            .into_iter()
            .map(|reply| reply.text())
    };
    let expected = (0..600).map(|id| if id < 500 { "pass" } else { "blocked" });
    eventually("they block", || answers().eq(expected.clone()));
    rig.follower.process.kill();
    eventually("they open", || {
        answers().all(|answer| answer == "unguarded")
    });
}

fn assert_adds_next_ids<D: Database>(alter: &str, jump: &str) {
    let mut rig = Rig::new(D::with_users(), alter, KEPT);
    rig.await_guard(5000, "blocked");
    rig.await_guard(900, "pass");
    rig.database.rows(jump);
    rig.await_guard(1_000_900, "pass");
    // A rebuild has them from the start.
    rig.redis.ok("GUARD.DISARM users REBUILD");
    rig.await_guard(900, "blocked");
    assert_eq!(rig.guard(1_000_900), "pass");
}

#[test]
fn auto_increment_ids_are_in_the_guard_before_their_rows() {
    assert_adds_next_ids::<Mariadb>(
        "ALTER TABLE users MODIFY id int AUTO_INCREMENT",
        "INSERT INTO users (id) VALUES (1000000)",
    );
}

#[test]
fn identity_ids_are_in_the_guard_before_their_rows() {
    assert_adds_next_ids::<Postgres>(
        "ALTER TABLE users ALTER id ADD GENERATED ALWAYS AS IDENTITY",
        "ALTER TABLE users ALTER id RESTART 1000000",
    );
}

#[test]
fn a_retired_follower_leaves_nothing_behind() {
    let mut rig = Rig::<Postgres>::kept(KEPT);
    rig.follower.process.kill();
    eventually("it has been silent for long enough", || {
        rig.run(KEPT, "--retire").process.wait().success()
    });
    assert_eq!(
        rig.database
            .sql("SELECT count(*) FROM pg_replication_slots"),
        "0"
    );
    assert!(rig.redis.ok("CACHEGUARD.FOLLOWERS").array().is_empty());
    assert!(rig.redis.map("GUARD.INFO users")["follower"].is_nil());
    assert_eq!(
        (rig.redis.int("DBSIZE"), rig.guard(1000)),
        (1, "unguarded".into())
    );
}

#[test]
fn a_failed_build_leaves_the_guard_open_and_is_tried_again() {
    let config = KEPT.replace("item =", "query = 'SELECT id FROM archive', item =");
    let mut rig = Rig::new(Mariadb::with_users(), &insert(1..2), &config);
    rig.follower.await_log("cannot build it");
    assert_eq!(
        rig.survivors("user:1 user:2", "DELETE FROM users"),
        "user:2"
    );
    assert_eq!(rig.guard(1000), "unguarded");
    rig.database.sql("CREATE TABLE archive AS SELECT 77 AS id");
    rig.await_guard(77, "pass");
}
