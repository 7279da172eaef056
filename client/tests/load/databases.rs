//! Loads straight from a query.

use std::io::Write;
use std::process::Command;

use testkit::{Mariadb, Postgres, Server, eventually};

use crate::{EXACT, Load, Outcome, assert_guard, is_rebuilding};

fn start(server: &Server, source: &str, query: &str, wait: &str) -> Load {
    let arguments = [EXACT, "--from", source, "--query", query, "--wait", wait];
    Load::start(&server.url(), &arguments, None)
}

fn query(server: &Server, source: &str, query: &str) -> Outcome {
    start(server, source, query, "1m").finish()
}

/// The table has 50,000 numbers, a NULL and three ids that are not line-safe. An open
/// transaction has inserted `late`, and `commit` ends it.
fn assert_waits_and_loads(server: &Server, source: &str, commit: impl FnOnce()) {
    const IDS: &str = "SELECT id FROM users";
    let mut redis = server.client();
    start(server, source, IDS, "1ms")
        .finish()
        .assert(69, "is still open");
    let running = start(server, source, IDS, "1m");
    eventually("the rebuild begins", || is_rebuilding(&mut redis));
    commit();
    running
        .finish()
        .assert(0, "with 50004 ids; rows without an id: 1");
    assert_guard(&mut redis, "pass", 1..=50_000);
    assert_guard(&mut redis, "pass", ["late", "", "two\nlines", " zoë\r"]);
    assert_guard(&mut redis, "blocked", ["0", "two", " zoë", "NULL"]);

    query(server, source, "SELECT id, id FROM users").assert(2, "one column, not 2");
    query(server, source, "SELECT now()").assert(2, "write in different ways");
    query(server, source, "SELECT id FROM users WHERE false").assert(65, "no ids");
    query(server, source, "SELECT id FROM nowhere").assert(1, "nowhere");
    query(server, source, "DELETE FROM users RETURNING id").assert(1, "transaction");
}

#[test]
fn mariadb_is_scanned_once_its_open_transactions_have_ended() {
    let (server, database) = (Server::start(), Mariadb::start());
    database.sql(
        r"CREATE TABLE users (id varchar(20)) CHARACTER SET latin1;
        INSERT INTO users SELECT seq FROM seq_1_to_50000;
        INSERT INTO users VALUES (NULL), (''), ('two\nlines'), (' zoë\r');
        SET GLOBAL sql_select_limit = 10",
    );
    let mut session = database.session();
    session.run("BEGIN; INSERT INTO users VALUES ('late')");
    assert_waits_and_loads(&server, &database.url(), || _ = session.run("COMMIT"));

    let fails_late = "SELECT if(seq < 90000, seq, (SELECT seq UNION SELECT 0)) FROM seq_1_to_99999";
    query(&server, &database.url(), fails_late).assert(1, "more than 1 row");
    query(&server, &database.url(), "SELECT unhex('ab')").assert(2, "binary");
    database.sql("CREATE USER f; GRANT SELECT ON shop.* TO f");
    query(&server, &database.url().replace("root", "f"), "SELECT 1").assert(77, "PROCESS");
    database.sql("SET GLOBAL read_only = ON");
    query(&server, &database.url(), "SELECT 1").assert(2, "replica");
    assert_guard(&mut server.client(), "blocked", [60_000]);
}

#[test]
fn postgres_is_scanned_once_its_open_transactions_have_ended() {
    let (server, database) = (Server::start(), Postgres::start());
    database.sql(
        r"CREATE TABLE users (id text);
        INSERT INTO users SELECT generate_series(1, 50000);
        INSERT INTO users VALUES (NULL), (''), (E'two\nlines'), (E' zo\u00eb\r');
        CREATE USER app; GRANT ALL ON users TO app",
    );
    let (stdin, mut session) = std::io::pipe().unwrap();
    let mut psql = Command::new("psql");
    psql.args(["--no-psqlrc", "--quiet", &database.url()])
        .stdin(stdin);
    let _psql = testkit::Process::spawn_as_is(&mut psql);
    writeln!(session, "BEGIN; INSERT INTO users VALUES ('late');").unwrap();
    eventually("the row is inserted", || {
        database.sql("SELECT count(*) FROM pg_locks WHERE mode = 'RowExclusiveLock'") != "0"
    });
    let source = database.url().replace("postgres@", "app@");
    assert_waits_and_loads(&server, &source, || writeln!(session, "COMMIT;").unwrap());

    let fails_late = "SELECT n + 1 / (90000 - n) FROM generate_series(1, 99999) n";
    query(&server, &source, fails_late).assert(1, "division by zero");
    database.sql("ALTER TABLE users ENABLE ROW LEVEL SECURITY");
    query(&server, &source, "SELECT id FROM users").assert(77, "row-level security");
    assert_guard(&mut server.client(), "blocked", [60_000]);
}
