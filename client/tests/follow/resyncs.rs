//! Changes that the binlog doesn't spell out cause a sweep.

use testkit::{Mariadb, eventually};

use crate::{CONFIG, Rig, USERS};

const KEYS: &str = "user:1 user:77 email:a email:a:b user:1:session order:1";
const UNRELATED: &str = "user:1:session order:1";

#[track_caller]
fn assert_sweeps(rig: &mut Rig, statements: &str, unknown_id_is: &str) {
    rig.catch_up();
    rig.redis.ok("GUARD.ARM users");
    assert_eq!(rig.survivors(KEYS, statements), UNRELATED, "{statements}");
    assert_eq!(rig.guard(1000), unknown_id_is, "{statements}");
}

#[test]
fn unlogged_changes_sweep_the_keys_and_disarm_only_if_rows_may_have_appeared() {
    let mut rig = Rig::users("");
    rig.redis.ok("SET email:queue:1 precious");
    let swap = "CREATE TABLE fresh LIKE users; INSERT INTO fresh (id) VALUES (1000); \
        RENAME TABLE users TO old, fresh TO users";
    let steps = [
        ("ALTER TABLE users ADD age int DEFAULT 1", "blocked"),
        (
            "SET binlog_row_image = MINIMAL; UPDATE users SET n = 5",
            "unguarded",
        ),
        (
            "SET binlog_format = STATEMENT; INSERT INTO users (id) VALUES (8)",
            "unguarded",
        ),
        ("TRUNCATE users", "blocked"),
        (swap, "unguarded"),
        ("DROP TABLE users", "blocked"),
        (USERS, "blocked"),
        ("ALTER TABLE users ADD first_of_all int FIRST", "unguarded"),
    ];
    for (statements, unknown_id_is) in steps {
        assert_sweeps(&mut rig, statements, unknown_id_is);
    }
    let insert = "INSERT INTO users (first_of_all, id) VALUES (2, 1)";
    assert_eq!(rig.survivors("user:1 user:2", insert), "user:2");
    assert_eq!(rig.redis.text("GET email:queue:1"), "precious");
}

#[test]
fn a_resync_cancels_a_load_that_is_under_way_even_on_a_full_server() {
    let mut rig = Rig::users("");
    let token = rig.redis.int("GUARD.REBUILD users");
    rig.redis.ok("CONFIG SET maxmemory 1");
    rig.database
        .sql("SET binlog_format = STATEMENT; INSERT INTO users (id) VALUES (8)");
    rig.await_guard(1000, "unguarded");
    rig.redis.ok("CONFIG SET maxmemory 0");
    let refusal = rig
        .redis
        .error(format!("GUARD.ARM users TOKEN {token} MINITEMS 0"));
    assert!(refusal.starts_with("NOREBUILD"), "{refusal}");
}

#[test]
fn what_happened_while_the_follower_was_away_is_not_missed() {
    let mut rig = Rig::users("");
    let mut away = |statements: &str, config: &str, unknown_id_is: &str, cause: &str| {
        rig.catch_up();
        rig.follower.process.kill();
        rig.redis.ok("GUARD.ARM users");
        rig.cache(KEYS);
        rig.database.sql(statements);
        if cause.contains("first log file") {
            eventually("the old binlog is purged", || {
                let purge = "FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE '2037-01-01'";
                rig.database.sql(&format!("{purge}; SHOW BINARY LOGS"))[0][0] != "binlog.000001"
            });
        }
        rig.restart_follower(config);
        rig.follower.await_log(cause);
        rig.catch_up();
        assert_eq!(rig.cached(KEYS), UNRELATED, "{statements}");
        assert_eq!(rig.guard(1000), unknown_id_is, "{statements}");
    };
    away(
        "UPDATE users SET n = 1",
        CONFIG,
        "unguarded",
        "Could not find first log file",
    );
    let moved = "INSERT INTO users VALUES (1000, 'x', 5); ALTER TABLE users MODIFY n int FIRST";
    away(moved, CONFIG, "unguarded", "changed after the checkpoint");
    let more_keys = CONFIG.replace("keys = [", "keys = ['n:{n}', ");
    away(
        "DO 1",
        &more_keys,
        "blocked",
        "changed after the checkpoint",
    );
}

#[test]
fn a_binlog_that_was_reset_is_not_taken_for_the_old_one() {
    let mut rig = Rig::users("");
    rig.catch_up();
    rig.follower.process.kill();
    rig.cache(KEYS);
    // The new file has the old name and, at the checkpoint's offset, the start of a transaction.
    let log = if Mariadb::is_mysql() {
        "BINARY LOGS AND GTIDS"
    } else {
        "MASTER"
    };
    rig.database.sql(&format!(
        "DO sleep(1); DROP DATABASE shop; RESET {log}; CREATE DATABASE shop"
    ));
    rig.database.sql(USERS);
    rig.database
        .sql("INSERT INTO users (id, email) VALUES (7, 'x'), (8, 'y'), (9, 'z')");
    rig.database.sql("INSERT INTO users (id) VALUES (10)");
    rig.restart_follower(CONFIG);
    rig.follower.await_log("its binlog was reset");
    assert_eq!(
        (rig.cached(KEYS), rig.guard(7)),
        (UNRELATED.into(), "unguarded".into())
    );
}

#[test]
fn without_a_checkpoint_nothing_is_trusted_but_an_evicted_one_is_put_back() {
    let mut rig = Rig::users("");
    rig.cache(KEYS);
    rig.redis.ok("DEL cacheguard:follow:shop");
    rig.catch_up();
    assert_eq!(rig.cached(KEYS), KEYS);

    rig.follower.process.kill();
    rig.redis.ok("DEL cacheguard:follow:shop");
    rig.redis.ok("SET user:2 plain");
    rig.restart_follower(CONFIG);
    assert_eq!(rig.cached(&format!("user:2 {KEYS}")), UNRELATED);
    assert_eq!(rig.guard(1000), "unguarded");
}

#[test]
fn a_cascade_from_any_ancestor_sweeps_the_child() {
    let schema = "CREATE TABLE firms (id int PRIMARY KEY, name text); \
        CREATE TABLE teams (id int PRIMARY KEY, firm int, \
            FOREIGN KEY (firm) REFERENCES firms (id) ON DELETE CASCADE); \
        CREATE TABLE users (id int PRIMARY KEY, email text, \
            FOREIGN KEY (id) REFERENCES teams (id) ON DELETE CASCADE ON UPDATE CASCADE); \
        INSERT INTO firms VALUES (1, 'a'), (2, 'b'); INSERT INTO teams VALUES (1, 1), (2, 2)";
    let mut rig = Rig::new(Mariadb::start(), schema, CONFIG);
    rig.follower
        .await_log("changes cascade from shop.firms to shop.users");
    rig.database.sql("INSERT INTO users (id) VALUES (1), (2)");
    let harmless = "UPDATE firms SET name = 'c'; UPDATE teams SET firm = 1 WHERE id = 2";
    assert_eq!(rig.survivors(KEYS, harmless), KEYS);
    assert_sweeps(
        &mut rig,
        "UPDATE teams SET id = 500 WHERE id = 2",
        "unguarded",
    );
    assert_sweeps(&mut rig, "DELETE FROM firms", "blocked");

    // As an online schema tool swaps a table.
    let teams = &rig.database.sql("SHOW CREATE TABLE teams");
    let teams = teams
        .iter()
        .map(|line| line[line.len() - 1].as_str())
        .collect::<String>();
    rig.database
        .sql("SET foreign_key_checks = 0; DROP TABLE teams");
    rig.catch_up();
    rig.database.sql(&format!(
        "{teams}; INSERT INTO firms VALUES (1, 'a'); INSERT INTO teams VALUES (1, 1), (2, 1)"
    ));
    assert_sweeps(&mut rig, "DELETE FROM teams WHERE id = 1", "blocked");
    assert_sweeps(&mut rig, "DELETE FROM firms", "blocked");
}

#[test]
fn a_lost_key_column_stops_the_follower_with_nothing_stale_or_blocked() {
    let mut rig = Rig::users("");
    rig.cache(KEYS);
    rig.database.sql("ALTER TABLE users DROP email");
    rig.follower.assert_stops(2, "there is no column \"email\"");
    assert_eq!(
        (rig.cached(KEYS), rig.guard(1000)),
        (UNRELATED.into(), "unguarded".into())
    );
}
