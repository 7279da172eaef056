//! What can't be followed safely is refused at the start, before Redis is touched.

use testkit::{Mariadb, Server};

use crate::{CONFIG, Follower, KEPT, USERS};

#[test]
fn a_bad_configuration_is_refused_with_its_cause() {
    let (database, server) = (Mariadb::start(), Server::start());
    database.sql(
        "CREATE TABLE t (id int, f float, at timestamp, b binary(16), z int(5) zerofill, \
            g char(2) CHARACTER SET gbk, v int AS (id) VIRTUAL, name text); \
         CREATE VIEW seen AS SELECT * FROM t",
    );
    let key = |template: &str| format!("[[table]]\nname = 't'\nkeys = ['{template}']");
    let guard = |rest: &str| key("k") + &format!("\nguards = [{{ filter = 'f', {rest} }}]");
    let cases = [
        (
            key("t:{nope}").replace("keys", "tags"),
            "there is no column \"nope\"",
        ),
        (key("k:{nope}"), "there is no column \"nope\", only id, f"),
        (key("k:{f}"), "f is float"),
        (key("k:{at}"), "at is timestamp"),
        (key("k:{b}"), "{b:hex}"),
        (key("k:{z}"), "zerofill"),
        (key("k:{g}"), "g is in gbk"),
        (key("k:{v}"), "virtual"),
        (key("k:{id:hex}"), "doesn't take that style"),
        (key("k:{id"), "line 5"),
        (key("k:${id}"), "with no $"),
        (key("{name}"), "give it a prefix"),
        (key("k").replace("keys", "key"), "unknown field `key`"),
        (key("k").replace("'t'", "'seen'"), "it is a view"),
        (
            key("k").replace("'t'", "'gone'"),
            "there is no table shop.gone",
        ),
        (guard("item = 'id'"), "names no column"),
        (guard("item = '{name}'"), "write {name:stored} if"),
        (
            guard("item = '{id}', query = 'SELECT 1', build = false"),
            "but `build = false`",
        ),
        (
            guard("item = '{id}:{name:lower}', query = 'SELECT 1'"),
            "name more",
        ),
        (
            guard("item = '{id}' }, { filter = 'f', item = '{id}', build = false"),
            "differ in",
        ),
        (format!("rewind = '1m'\n{}", key("k")), "is for PostgreSQL"),
        (format!("name = ''\n{}", key("k")), "1 to 128 bytes"),
        (guard("item = '{id}', error = 0.9"), "from 1e-9 to 0.5"),
        (String::new(), "there is no [[table]]"),
    ];
    for (config, cause) in cases {
        Follower::spawn(&database.url(), &server.url(), &config, &[]).assert_stops(2, cause);
    }
    assert_eq!(server.client().int("DBSIZE"), 0);
}

#[test]
fn a_binlog_that_would_hide_changes_is_refused() {
    let (database, server) = (Mariadb::with("--binlog-ignore-db=mysql"), Server::start());
    database.sql(USERS);
    let refuses = |config: &str, cause| {
        Follower::spawn(&database.url(), &server.url(), config, &[]).assert_stops(2, cause);
    };
    refuses(
        &CONFIG.replace("name = \"users", "name = \"mysql.db"),
        "leaves out mysql",
    );
    for (setting, cause) in [
        ("binlog_row_image = MINIMAL", "set it to FULL"),
        ("read_only = ON", "log_slave_updates"),
        ("binlog_format = MIXED", "set binlog_format to ROW"),
    ] {
        database.sql(&format!("SET GLOBAL {setting}"));
        refuses(CONFIG, cause);
    }
}

#[test]
fn the_documented_privileges_are_needed_and_enough() {
    let (database, server) = (Mariadb::start(), Server::start());
    database.sql(&format!(
        "{USERS}; CREATE TABLE teams (id int PRIMARY KEY); CREATE USER f IDENTIFIED BY 'secret'; \
         ALTER TABLE users ADD FOREIGN KEY (n) REFERENCES teams (id) ON DELETE SET NULL"
    ));
    let source = database.url().replace("root", "f:secret");
    let check = || Follower::spawn(&source, &server.url(), KEPT, &["--check"]);
    for privilege in [
        "SELECT ON shop.*",
        "REPLICATION CLIENT ON *.*",
        "REPLICATION SLAVE ON *.*",
        "PROCESS ON *.*",
    ] {
        let mut refused = check();
        refused.assert_stops(77, "denied");
        assert!(!refused.log().contains("secret"));
        database.sql(&format!("GRANT {privilege} TO f"));
    }
    check().assert_stops(0, "changes cascade from shop.teams");
    let mut redis = server.client();
    assert_eq!(redis.int("DBSIZE"), 0);

    redis.ok("ACL SETUSER f on >pw ~* +cache.invalidate +scan +type +info +eval +get +set +del");
    for verb in "add create info exists disarm rebuild load arm cancel".split(' ') {
        redis.ok(format!("ACL SETUSER f +guard.{verb}"));
    }
    redis.ok("ACL SETUSER f +cacheguard.heartbeat +cacheguard.followers");
    redis.pipeline(["SET user:1 old", "SET email:a:b old"]);
    let mut follower = Follower::spawn(&source, &server.url().replace("//", "//f:pw@"), KEPT, &[]);
    follower.await_log("is armed with 0 rows");
    database.sql("INSERT INTO users (id, n) VALUES (1, NULL)");
    crate::await_checkpoint(&database, &mut redis);
    assert_eq!(redis.int("GUARD.EXISTS users 1"), 1);
}
