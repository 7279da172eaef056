//! What is special about following PostgreSQL.

use std::process::Command;
use std::time::Instant;

use testkit::{Postgres, Server, eventually, eventually_some, tempdir};

use crate::changes::{TAG_BY_ID, assert_invalidates_when_visible};
use crate::values::{assert_spelled_alike, table};
use crate::{CONFIG, Database, Follower, KEPT, Rig, USERS, insert};

const KEYS: &str = "user:1 user:2 user:4 email:a email:b email:z";

impl Rig<Postgres> {
    /// Runs the statements, and waits until they have caused a sweep.
    #[track_caller]
    fn assert_sweeps(&mut self, statements: &str) {
        self.catch_up();
        self.cache("user:77");
        self.database.sql(statements);
        eventually(statements, || self.cached("user:77").is_empty());
    }

    /// The same, while the follower is away.
    #[track_caller]
    fn assert_sweeps_after(&mut self, cause: &str, event: impl FnOnce(&mut Postgres)) {
        self.catch_up();
        self.follower.process.kill();
        self.cache("user:77");
        let is_free = "SELECT count(*) FROM pg_replication_slots WHERE active";
        eventually("the slot is free", || self.database.sql(is_free) == "0");
        event(&mut self.database);
        self.restart_follower(KEPT);
        self.follower.await_log(cause);
        eventually(cause, || self.cached("user:77").is_empty());
        self.await_guard(1000, "blocked");
    }
}

#[test]
fn the_sql_that_check_prints_is_needed_enough_and_safe_for_the_application() {
    let (mut database, server) = (Postgres::start(), Server::start());
    database.sql(r#"CREATE TABLE "Odd 'one" (id serial, email text); CREATE USER f"#);
    let config = KEPT.replace(r#"name = "users""#, r#"name = "Odd 'one""#);
    let source = database.url().replace("//postgres", "//f");
    let run = |arguments: &[&str]| Follower::spawn(&source, &server.url(), &config, arguments);
    let mut check = run(&["--check"]);
    check.assert_stops(2, "the database still needs this SQL:\n");
    let log = check.log();
    for statement in log.lines().skip(1) {
        database.sql(statement);
        database.sql(r#"UPDATE "Odd 'one" SET email = 'still possible'"#);
    }
    assert_eq!(log.lines().count(), 7, "{log}");
    database.restart();
    run(&["--check"]).assert_stops(0, "max_slot_wal_keep_size");
    assert_eq!(
        database.sql("SELECT count(*) FROM pg_replication_slots"),
        "0"
    );
    assert_eq!(server.client().int("DBSIZE"), 0);
    let mut follower = run(&[]);
    follower.await_log("is armed with 0 rows");
    let mut redis = server.client();
    eventually("the next ids come", || {
        redis.int("GUARD.EXISTS users 5") == 1
    });
}

#[test]
fn what_the_log_would_not_show_is_refused() {
    let (database, server) = (Postgres::with_users(), Server::start());
    database.sql(
        "CREATE TABLE t (id int, f float, b bytea, c char(3), g int GENERATED ALWAYS AS (id) STORED); \
         CREATE VIEW seen AS SELECT * FROM t; CREATE UNLOGGED TABLE scratch (id int); \
         CREATE EXTENSION citext; ALTER TABLE t ADD name citext",
    );
    let refuses = |config: &str, cause: &str| {
        Follower::spawn(&database.url(), &server.url(), config, &[]).assert_stops(2, cause);
    };
    let key = |table: &str, key: &str| format!("[[table]]\nname = '{table}'\nkeys = ['k:{key}']");
    refuses(&key("t", "{f}"), "f is float8");
    refuses(&key("t", "{b}"), "{b:hex}");
    refuses(&key("t", "{c}"), "c is bpchar");
    refuses(&key("t", "{g}"), "generated");
    refuses(&key("t", "{ID}"), "there is no column \"ID\", only id, f");
    refuses(&key("seen", ""), "it is a view");
    refuses(&key("scratch", ""), "is unlogged");
    refuses(&key("other.t", ""), "there is no table other.t");
    refuses(
        &(key("t", "") + "\nguards = [{ filter = 'f', item = '{name}' }]"),
        "name ignores case",
    );
    refuses(CONFIG, "ALTER TABLE public.users REPLICA IDENTITY FULL");
    let publication = "ALTER PUBLICATION cacheguard_postgres";
    for (statement, cause) in [
        (
            &*format!("{publication} SET (publish = 'insert')"),
            "truncate",
        ),
        (
            &format!("{publication} SET TABLE users WHERE (id > 5)"),
            "row filter",
        ),
        (
            "ALTER SYSTEM SET synchronous_standby_names = '*'",
            "by name",
        ),
    ] {
        database.sql(statement);
        database.sql("SELECT pg_reload_conf()");
        refuses(KEPT, cause);
    }
    assert_eq!(server.client().int("DBSIZE"), 0);
}

#[test]
fn old_and_new_keys_are_invalidated_with_any_identity_that_has_their_columns() {
    let schema = "ALTER TABLE users ALTER email TYPE text, ALTER email SET NOT NULL, \
        ALTER email SET STORAGE EXTERNAL; CREATE UNIQUE INDEX both_keys ON users (id, email)";
    for identity in ["FULL", "USING INDEX both_keys"] {
        let rows = "INSERT INTO users VALUES (1, 'a'), (2, 'b'), (3, repeat('x', 2600))";
        let schema = format!("{schema}; ALTER TABLE users REPLICA IDENTITY {identity}; {rows}");
        let mut rig = Rig::new(Postgres::with_users(), &schema, CONFIG);
        for (statements, expected) in [
            (
                "UPDATE users SET n = 1 WHERE id = 2",
                "user:1 user:4 email:a email:z",
            ),
            (
                "UPDATE users SET email = 'z' WHERE id = 1",
                "user:2 user:4 email:b",
            ),
            (
                "UPDATE users SET id = 4 WHERE id = 2",
                "user:1 email:a email:z",
            ),
            (
                "DELETE FROM users WHERE id = 1",
                "user:2 user:4 email:a email:b",
            ),
            (
                "INSERT INTO users VALUES (1, 'a')",
                "user:2 user:4 email:b email:z",
            ),
            ("BEGIN; DELETE FROM users; ROLLBACK", KEYS),
            (
                "COMMENT ON TABLE users IS 'a'; CREATE INDEX ON users (n); ANALYZE",
                KEYS,
            ),
        ] {
            assert_eq!(rig.survivors(KEYS, statements), expected, "{statements}");
        }
        // This value is stored out of line, and isn't sent as a new one.
        let long = format!("user:3 email:{}", "x".repeat(2600));
        assert_eq!(
            rig.survivors(&long, "UPDATE users SET n = 2 WHERE id = 3"),
            ""
        );
        assert_eq!(rig.redis.ok("GUARD.MEXISTS users 1 4 5").ints(), [1, 1, 0]);
        assert_eq!(rig.follower.sweeps(), 1, "only the one at the start");
    }
}

#[test]
fn every_supported_type_gives_the_usual_text_whatever_the_databases_settings() {
    const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";
    let columns = [
        ("smallint", "-32768", "", "-32768"),
        ("positive", "9223372036854775807", "", "9223372036854775807"),
        ("numeric(10,2)", "-1.5", "", "-1.50"),
        ("date", "2027-01-02", "", "2027-01-02"),
        ("mood", "é, x", "", "é, x"),
        ("text", "a,\n😀 ", "", "a,\n😀 "),
        ("varchar(9)", "İ ΟΔΟΣ", ":lower", "i̇ οδος"),
        ("text", "é", ":hex", "c3a9"),
        ("bytea", r"\xab00", ":hex", "ab00"),
        ("bytea", "raw", ":raw", "raw"),
        ("uuid", &UUID.to_uppercase(), "", UUID),
        ("uuid", UUID, ":hex", &UUID.replace('-', "")),
    ];
    let mut schema = "CREATE DOMAIN positive AS bigint; CREATE TYPE mood AS ENUM ('é, x'); \
        ALTER ROLE postgres SET DateStyle = German; ALTER ROLE postgres SET bytea_output = escape; \
        CREATE PUBLICATION cacheguard_all FOR ALL TABLES;"
        .to_owned();
    let (mut config, mut inserts, mut keys) = ("name = 'all'\n".to_owned(), String::new(), vec![]);
    for (n, (kind, value, style, text)) in columns.iter().enumerate() {
        schema += &format!(
            "CREATE TABLE t{n} (o json, v {kind}); ALTER TABLE t{n} REPLICA IDENTITY FULL;"
        );
        inserts += &format!("INSERT INTO t{n} VALUES ('[1]', '{value}'), (NULL, NULL);");
        config += &table(n, style);
        keys.push(format!("{{{n}}}:{text}."));
    }
    let mut rig = Rig::new(Postgres::with_users(), &schema, &config);
    assert_spelled_alike(&mut rig, &keys, |database| drop(database.sql(&inserts)));
    assert_eq!(
        rig.follower.sweeps(),
        columns.len(),
        "only those at the start"
    );
}

#[test]
fn a_commit_that_waits_for_a_standby_invalidates_when_it_is_visible() {
    let mut rig = Rig::<Postgres>::kept(&format!("{KEPT}{TAG_BY_ID}"));
    rig.database
        .sql("ALTER SYSTEM SET synchronous_standby_names = absent");
    rig.database.restart();
    rig.await_guard(1000, "blocked");
    let release =
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let update = "UPDATE users SET n = 1 WHERE id = 1";
    assert_invalidates_when_visible(&mut rig, update, release);
}

#[test]
fn partitions_and_changes_of_schema_are_followed_though_the_log_has_no_ddl() {
    let schema = format!(
        "DROP TABLE users; {USERS} PARTITION BY RANGE (id); \
         CREATE TABLE low (n int, email varchar(300), id int NOT NULL); \
         ALTER TABLE users ATTACH PARTITION low FOR VALUES FROM (0) TO (100); \
         CREATE TABLE high (LIKE users); INSERT INTO high VALUES (150); \
         ALTER PUBLICATION cacheguard_postgres ADD TABLE users"
    );
    let mut rig = Rig::new(Postgres::with_users(), &schema, KEPT);
    assert_eq!(rig.survivors("user:1 user:2", &insert(1..2)), "user:2");
    rig.await_guard(150, "blocked");
    rig.assert_sweeps("TRUNCATE low");
    rig.assert_sweeps("ALTER TABLE users ALTER n TYPE int USING n + 1");
    assert_eq!(rig.follower.builds(), 1, "no row has appeared");
    rig.assert_sweeps("ALTER TABLE users ATTACH PARTITION high FOR VALUES FROM (100) TO (200)");
    rig.await_guard(150, "pass");
    let moves = "UPDATE users SET id = 2 WHERE id = 150";
    assert_eq!(rig.survivors("user:1 user:2 user:150", moves), "user:1");
    rig.assert_sweeps("DROP TABLE users");

    // The new table is not published, and the follower waits for that.
    rig.database.sql(&format!("{USERS}; {}", insert(7..8)));
    rig.follower
        .await_log("ADD TABLE public.users;; trying again");
    rig.database
        .sql("ALTER PUBLICATION cacheguard_postgres ADD TABLE users");
    rig.await_guard(7, "pass");
    rig.cache("user:77");
    rig.database.sql("ALTER TABLE users RENAME id TO number");
    rig.follower.assert_stops(2, "there is no column \"id\"");
    assert_eq!(rig.cached("user:77"), "");
}

#[test]
fn a_quiet_tables_slot_moves_on_and_what_it_cannot_replay_is_swept() {
    let mut rig = Rig::<Postgres>::kept(&format!("rewind = '0ms'\n{KEPT}"));
    rig.cache("user:77");
    rig.redis.ok("SAVE");
    rig.database
        .sql(&format!("{}; CREATE TABLE other (n int)", insert(4..5)));
    rig.database
        .sql("INSERT INTO other SELECT generate_series(1, 1000)");
    let (_, end) = rig.database.log_end();
    let is_confirmed =
        format!("SELECT confirmed_flush_lsn - '0/0' >= {end} FROM pg_replication_slots");
    eventually("the slot moves on", || {
        rig.database.sql(&is_confirmed) == "t"
    });
    rig.server.restart();
    rig.redis = rig.server.client();
    rig.follower.await_log("Redis lost more than `rewind`");
    rig.await_guard(4, "pass");
    eventually("it is swept", || rig.cached("user:77").is_empty());

    rig.assert_sweeps_after("the slot is lost", |database| {
        database.sql("ALTER SYSTEM SET max_slot_wal_keep_size = 0");
        database.sql("SELECT pg_reload_conf()");
        eventually("the database gives the slot up", || {
            database.sql("INSERT INTO other VALUES (1); SELECT pg_switch_wal(); CHECKPOINT");
            database.sql("SELECT wal_status FROM pg_replication_slots") == "lost"
        });
        database.sql("ALTER SYSTEM RESET max_slot_wal_keep_size");
        database.sql(&format!("SELECT pg_reload_conf(); {}", insert(5..6)));
    });
    rig.assert_sweeps_after("sweeping", |database| {
        database.sql("DROP PUBLICATION cacheguard_postgres");
        database.sql(&insert(6..7));
        database.sql("CREATE PUBLICATION cacheguard_postgres FOR TABLE users");
    });
    rig.await_guard(6, "pass");
    assert_eq!(rig.guard(5), "pass");

    // The server waits for its replication connections, and this one has not confirmed all yet.
    rig.restart_follower(&format!("rewind = '1h'\n{KEPT}"));
    rig.database.sql(&insert(7..8));
    rig.database.shut_down();
}

#[test]
fn the_replication_connection_logs_in_by_password_over_verified_tls() {
    let (mut database, server, dir) = (Postgres::with_users(), Server::start(), tempdir().unwrap());
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=db \
        -keyout server.key -out server.crt -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=IP:127.0.0.1";
    let made = Command::new("openssl")
        .args(new.split(' '))
        .current_dir(&dir)
        .output();
    assert!(made.unwrap().status.success());
    for name in ["server.key", "server.crt"] {
        database.write_file(name, &std::fs::read(dir.path().join(name)).unwrap());
    }
    let methods = ["scram-sha-256", "md5", "password"];
    let rules = methods.map(|method| format!("hostssl all {method} 127.0.0.1/32 {method}\n"));
    database.write_file("pg_hba.conf", rules.concat().as_bytes());
    for method in methods {
        let stored = method.replace("password", "md5");
        database.sql(&format!(
            "SET password_encryption = '{stored}'; CREATE USER \"{method}\" SUPERUSER PASSWORD 'é p'"
        ));
    }
    database.sql("ALTER SYSTEM SET ssl = on");
    database.restart();
    for user in methods {
        let source =
            database.url().replace("//postgres", &format!("//{user}")) + "?sslmode=require";
        let follow = |password| {
            Follower::spawn_with(&source, &server.url(), KEPT, |command| {
                let command = command.env("PGPASSWORD", password);
                command.env("SSL_CERT_FILE", dir.path().join("server.crt"))
            })
        };
        follow("wrong").assert_stops(77, "authentication failed");
        follow("é p").await_log("following from");
    }
}

#[test]
fn a_flush_that_ends_within_a_record_does_not_look_like_lag() {
    let mut rig = Rig::<Postgres>::kept(KEPT);
    let flushed = "SELECT pg_current_wal_flush_lsn() - '0/0'";
    // With no commit, only the record's whole pages are flushed, until something else is logged.
    eventually("the follower is caught up while it lasts", || {
        let write = "BEGIN; SELECT pg_logical_emit_message(false, '', repeat('x', 20000)) - '0/0'; \
            ROLLBACK";
        let end: u64 = rig.database.sql(write).parse().unwrap();
        let now = || rig.database.sql(flushed).parse::<u64>().unwrap();
        let cut = eventually_some("some is flushed", || {
            Some(now()).filter(|at| at + 8192 >= end)
        });
        let since = Instant::now();
        eventually("a later sample is applied", || {
            let elapsed = since.elapsed().as_millis() as i64;
            let followers = rig.redis.ok("CACHEGUARD.FOLLOWERS");
            let last = followers.array()[0].map();
            last["lag-ms"].int() + last["age-ms"].int() + 2 < elapsed
        });
        cut < end && now() == cut
    });
}
