//! Ordinary changes reach exactly their own keys.

use testkit::{Client, Mariadb, eventually};

use crate::{CONFIG, Database, Rig, USERS};

const KEYS: &str = "user:1 user:2 user:3 user:4 email:a email:b email:z";

fn assert_follows_rows(options: &str) {
    let mut rig = Rig::users(options);
    let long = "UPDATE users SET email = repeat('x', 300) WHERE id = 3; FLUSH BINARY LOGS";
    let steps = [
        (
            "UPDATE users SET email = 'z' WHERE id = 1",
            "user:2 user:3 user:4 email:b",
        ),
        (
            "INSERT INTO users (id) VALUES (4)",
            "user:1 user:2 user:3 email:a email:b email:z",
        ),
        (
            "DELETE FROM users WHERE id = 2",
            "user:1 user:3 user:4 email:a email:z",
        ),
        (long, "user:1 user:2 user:4 email:a email:b email:z"),
        (
            "UPDATE users SET id = 9 WHERE id = 4",
            "user:1 user:2 user:3 email:a email:b email:z",
        ),
        ("BEGIN; DELETE FROM users; ROLLBACK", KEYS),
        (
            "CREATE TABLE other LIKE users; INSERT INTO other SELECT * FROM users",
            KEYS,
        ),
        (
            "TRUNCATE other; CREATE INDEX i ON users (n); ANALYZE TABLE users",
            KEYS,
        ),
        ("ALTER TABLE users COMMENT 'a', ADD INDEX j (id, n)", KEYS),
    ];
    for (statements, expected) in steps {
        assert_eq!(rig.survivors(KEYS, statements), expected, "{statements}");
    }
    assert_eq!(
        [2, 4, 9, 5].map(|id| rig.guard(id)),
        ["pass", "pass", "pass", "blocked"]
    );
    assert_eq!(rig.follower.sweeps(), 1, "only the one at the start");
}

#[test]
fn old_and_new_keys_are_invalidated_and_new_rows_pass_the_guard() {
    assert_follows_rows("");
}

#[test]
fn a_compressed_binlog_without_checksums_reads_the_same() {
    let compress = match Mariadb::is_mysql() {
        true => "--binlog-transaction-compression",
        false => "--log-bin-compress --log-bin-compress-min-len=10",
    };
    assert_follows_rows(&format!(
        "{compress} --binlog-checksum=NONE --binlog-row-metadata=FULL"
    ));
}

#[test]
fn minimal_images_are_enough_for_keys_made_of_the_primary_key() {
    let config = CONFIG.replace(r#", "email:{email}""#, "");
    let mut rig = Rig::new(Mariadb::with("--binlog-row-image=MINIMAL"), USERS, &config);
    rig.database
        .sql("INSERT INTO users (id) VALUES (1), (2), (3)");
    let change = "UPDATE users SET n = 1 WHERE id = 1; UPDATE users SET id = 4 WHERE id = 2";
    assert_eq!(
        rig.survivors("user:1 user:2 user:3 user:4", change),
        "user:3"
    );
    assert_eq!(rig.redis.ok("GUARD.MEXISTS users 1 2 3 4").ints(), [1; 4]);
}

#[test]
fn an_xa_transaction_invalidates_when_it_commits_even_across_a_restart() {
    let mut rig = Rig::users("");
    let mut session = rig.database.session();
    rig.cache("user:1");
    session.run("XA START 'x'; UPDATE users SET n = 1 WHERE id = 1; XA END 'x'; XA PREPARE 'x'");
    rig.database.sql("INSERT INTO users (id) VALUES (4)");
    eventually("the prepared transaction is read", || {
        rig.guard(4) == "pass"
    });
    rig.restart_follower(CONFIG);
    rig.database.sql("INSERT INTO users (id) VALUES (5)");
    eventually("it is read again", || rig.guard(5) == "pass");
    rig.cache("user:1 user:2");
    session.run("XA COMMIT 'x'");
    rig.catch_up();
    assert_eq!(rig.cached("user:1 user:2"), "user:2");
}

#[test]
fn a_row_read_before_its_commit_is_visible_does_not_stay() {
    let database = Mariadb::start();
    database.sql(USERS);
    let server = testkit::Server::start();
    let config = format!("settle = '5m'\n{CONFIG}");
    let mut follower =
        crate::Follower::spawn(&database.url(), &server.url(), &config, &["--from-now"]);
    follower.await_log("following from");
    let mut redis = server.client();
    database.sql("INSERT INTO users (id) VALUES (1)");
    crate::await_checkpoint(&database, &mut redis);
    let token = redis.read("CACHE.LOCKGET user:1").token();
    redis.ok(format!("CACHE.FILL user:1 {token} old PERSIST"));
    let fresh_ms = redis.read("CACHE.GET user:1").number;
    assert!((1..=300_000).contains(&fresh_ms), "fresh for {fresh_ms} ms");
    assert_eq!(follower.sweeps(), 0);
}

#[test]
fn a_commit_that_waits_for_a_replica_invalidates_when_it_is_visible() {
    // With no replica to acknowledge it, the commit waits until semi-sync is turned off.
    let (plugin, source) = match Mariadb::is_mysql() {
        true => ("--plugin-load-add=semisync_source.so", "source"),
        false => ("", "master"),
    };
    let mut rig = Rig::users(plugin);
    rig.restart_follower(&format!("{CONFIG}{TAG_BY_ID}"));
    let set = |setting| format!("SET GLOBAL rpl_semi_sync_{source}_{setting}");
    let settings = [
        "wait_point = AFTER_SYNC",
        "timeout = 600000",
        "enabled = ON",
    ];
    rig.database.sql(&settings.map(set).join(";"));
    assert_invalidates_when_visible(
        &mut rig,
        "UPDATE users SET n = 1 WHERE id = 1",
        &set("enabled = OFF"),
    );
}

pub const TAG_BY_ID: &str = "\ntags = ['of:{id}']";

/// `update` changes user 1, and its commit hangs until `release` is run. The follower's table has
/// `TAG_BY_ID`.
pub fn assert_invalidates_when_visible<D: Database + Sync>(
    rig: &mut Rig<D>,
    update: &str,
    release: &str,
) {
    let Rig {
        database, redis, ..
    } = rig;
    let is_invalidated = |redis: &mut Client| {
        let reads = redis.pipeline(["CACHE.GET user:1", "CACHE.GET page"]);
        reads.iter().all(|reply| reply.read().status == "miss")
    };
    let sets = ["CACHE.SET user:1 0", "CACHE.SET page 0 TAGS 1 of:1"];
    let cache_old_row = |redis: &mut Client| sets.map(|set| redis.ok(set));
    cache_old_row(redis);
    std::thread::scope(|scope| {
        let _release_even_after_a_failure = Defer(|| drop(database.rows(release)));
        scope.spawn(|| database.rows(update));
        eventually("the change is read", || is_invalidated(redis));
        assert_eq!(database.rows("SELECT n FROM users WHERE id = 1"), [["0"]]);
        cache_old_row(redis);
    });
    eventually("the old row goes again", || is_invalidated(redis));
}

struct Defer<F: FnMut()>(F);

impl<F: FnMut()> Drop for Defer<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn a_key_of_another_type_or_a_full_server_holds_nothing_up() {
    let mut rig = Rig::users("");
    rig.redis.ok("HSET user:1 field value");
    rig.cache("user:2");
    rig.redis.ok("CONFIG SET maxmemory 1");
    rig.database.sql("UPDATE users SET n = 1");
    eventually("the entry is invalidated", || {
        rig.cached("user:2").is_empty()
    });
    rig.follower.await_log("skipping user:1");
    rig.redis.ok("CONFIG SET maxmemory 0");
    rig.catch_up();
    assert_eq!(rig.redis.text("HGET user:1 field"), "value");
}
