//! Changed rows purge their tags.

use testkit::{Client, Cluster, Mariadb, Postgres, Server, eventually};

use crate::{Database, Follower, Rig, USERS};

const TAGGED: &str = r#"
    [[table]]
    name = "users"
    tags = ["team:{n}", "email:{email}"]"#;
const FULL_IDENTITY: &str = "ALTER TABLE users REPLICA IDENTITY FULL";

fn cache_team(team: u32) -> String {
    format!("CACHE.SET page:{team} old TAGS 1 team:{team}")
}

fn purges(redis: &mut Client) -> i64 {
    redis.info("cacheguard").int("cacheguard_purges")
}

impl<D: Database> Rig<D> {
    /// Caches the pages of teams 1 to 3 and one with no tag, and says which the event leaves.
    #[track_caller]
    fn surviving_pages(&mut self, event: impl FnOnce(&mut Self)) -> String {
        self.catch_up();
        self.redis.pipeline([1, 2, 3].map(cache_team));
        self.redis.ok("CACHE.SET other old");
        event(self);
        self.catch_up();
        self.cached("page:1 page:2 page:3 other")
    }
}

fn assert_purges<D: Database>(mut rig: Rig<D>) {
    let too_long_for_a_tag = "\u{1f600}".repeat(300);
    let steps = [
        (
            "INSERT INTO users (id, n) VALUES (1, 1)",
            "page:2 page:3 other",
        ),
        ("UPDATE users SET n = 2", "page:3 other"),
        (
            &format!("UPDATE users SET email = '{too_long_for_a_tag}'"),
            "page:1 page:3 other",
        ),
        ("DELETE FROM users", "page:1 page:3 other"),
        (
            "INSERT INTO users (id, n) VALUES (2, NULL)",
            "page:1 page:2 page:3 other",
        ),
        ("TRUNCATE users", "other"),
    ];
    for (statement, left) in steps {
        let run = |rig: &mut Rig<D>| drop(rig.database.rows(statement));
        assert_eq!(rig.surviving_pages(run), left, "{statement}");
    }

    let before = purges(&mut rig.redis);
    rig.database.rows(&crate::insert(0..1000));
    rig.catch_up();
    let sent = purges(&mut rig.redis) - before;
    assert!((1..1000).contains(&sent), "{sent} purges of one tag");

    let lose_the_checkpoint = |rig: &mut Rig<D>| {
        rig.follower.process.kill();
        let checkpoint = rig.redis.ok("KEYS cacheguard:follow:*").array()[0].text();
        rig.redis.ok(["DEL", &checkpoint]);
        rig.restart_follower(TAGGED);
    };
    assert_eq!(rig.surviving_pages(lose_the_checkpoint), "other");
    let add_a_tag =
        |rig: &mut Rig<D>| rig.restart_follower(&TAGGED.replace("[\"", "[\"u:{id}\", \""));
    assert_eq!(rig.surviving_pages(add_a_tag), "other");
}

#[test]
fn mysql_purges_old_and_new_tags_and_in_a_sweep_all() {
    let schema = format!("{USERS} CHARACTER SET utf8mb4");
    assert_purges(Rig::new(Mariadb::start(), &schema, TAGGED));
}

#[test]
fn postgres_purges_old_and_new_tags_and_in_a_sweep_all() {
    assert_purges(Rig::new(Postgres::with_users(), FULL_IDENTITY, TAGGED));
}

#[test]
fn check_asks_postgres_for_the_old_values_of_a_tag() {
    let (database, server) = (Postgres::with_users(), Server::start());
    let mut check = Follower::spawn(&database.url(), &server.url(), TAGGED, &["--check"]);
    check.assert_stops(2, "users REPLICA IDENTITY FULL");
}

#[test]
fn a_page_loaded_in_the_settle_window_ends_with_it() {
    let (database, server) = (Mariadb::with_users(), Server::start());
    let config = format!("settle = '5m'\n{TAGGED}");
    let mut follower = Follower::spawn(&database.url(), &server.url(), &config, &["--from-now"]);
    follower.await_log("following from");
    let mut redis = server.client();
    database.sql("INSERT INTO users (id, n) VALUES (1, 1)");
    crate::await_checkpoint(&database, &mut redis);
    let token = redis.read("CACHE.LOCKGET page:1").token();
    redis.ok(format!(
        "CACHE.FILL page:1 {token} old PERSIST TAGS 1 team:1"
    ));
    let fresh_ms = redis.read("CACHE.GET page:1").number;
    assert!((1..=300_000).contains(&fresh_ms), "fresh for {fresh_ms} ms");
}

#[test]
fn a_cluster_purges_many_tags_on_every_primary() {
    let (database, cluster) = (Mariadb::with_users(), Cluster::start());
    let _follower = Follower::start(&database, &cluster.url(), TAGGED);
    let mut redis = cluster.client();
    (0..=300).for_each(|team| drop(redis.ok(cache_team(team))));
    let rows: Vec<_> = (1..=300).map(|id| format!("({id}, {id})")).collect();
    database.sql(&format!(
        "INSERT INTO users (id, n) VALUES {}",
        rows.join(",")
    ));
    let mut is_hit = |team| redis.ok(format!("CACHE.GET page:{team}")).read().status == "hit";
    eventually("the pages go", || !(1..=300).any(&mut is_hit));
    assert!(is_hit(0));
}
