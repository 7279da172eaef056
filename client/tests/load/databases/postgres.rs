//! PostgreSQL, directly and through PgBouncer.

use std::io::{PipeWriter, Write};
use std::process::Command;

use testkit::{Pgbouncer, Postgres, Process, Server, eventually};

use super::{IDS, assert_needs_a_spelling, assert_waits_and_loads, query};
use crate::assert_guard;

/// A session that has run `sql` and is idle in its transaction.
fn open_transaction(database: &Postgres, sql: &str) -> (PipeWriter, Process) {
    let idle = "SELECT count(*) FROM pg_stat_activity \
        WHERE state = 'idle in transaction' AND query LIKE '%users%'";
    let before = database.sql(idle);
    let (stdin, mut session) = std::io::pipe().unwrap();
    let mut psql = Command::new("psql");
    psql.args(["--no-psqlrc", "--quiet", &database.url()]);
    let psql = Process::spawn_as_is(psql.stdin(stdin));
    writeln!(session, "BEGIN; {sql};").unwrap();
    eventually("the statement has run", || database.sql(idle) != before);
    (session, psql)
}

#[test]
fn the_scan_waits_for_the_transactions_that_have_written() {
    let server = Server::start();
    let database = Postgres::with(&["max_prepared_transactions=1", "log_statement=all"]);
    database.sql(
        r"CREATE TABLE users (id text);
        INSERT INTO users SELECT generate_series(1, 50000);
        INSERT INTO users VALUES (NULL), (''), (E'two\nlines'), (E' zo\u00eb\r');
        CREATE USER app; GRANT ALL ON users TO app",
    );
    let report = open_transaction(&database, "DO 'BEGIN PERFORM FROM users; END'");
    let (mut writer, _psql) = open_transaction(&database, "INSERT INTO users VALUES ('late')");
    let source = database.url().replace("postgres@", "app@");
    let polls = || database.log().matches("FROM pg_locks").count();
    let await_polls = || {
        let goal = polls() + 2;
        eventually("the load polls", || polls() >= goal);
    };
    let steps = ["PREPARE TRANSACTION 'x'", "COMMIT PREPARED 'x'"];
    let run = |sql: &str| writeln!(writer, "{sql};").unwrap();
    assert_waits_and_loads(&server, &source, steps, run, await_polls);

    drop(report);
    let fails_late = "SELECT n + 1 / (90000 - n) FROM generate_series(1, 99999) n";
    query(&server, &source, fails_late, &[]).assert(1, "division by zero");
    database.sql("CREATE SEQUENCE s; GRANT ALL ON s TO app");
    query(&server, &source, "SELECT nextval('s')", &[]).assert(1, "read-only");
    database.sql("ALTER TABLE users ENABLE ROW LEVEL SECURITY");
    query(&server, &source, IDS, &[]).assert(77, "row-level security");
    assert_guard(&mut server.client(), "blocked", [60_000]);

    database.sql(
        "CREATE EXTENSION citext; CREATE DOMAIN login AS citext;
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE names (a login, b text COLLATE loose);
        INSERT INTO names VALUES ('Bob', 'Bob'), ('ΟΔΟΣ', 'ΟΔΟΣ')",
    );
    assert_needs_a_spelling(&database.url(), "SELECT a FROM names");
    assert_needs_a_spelling(&database.url(), "SELECT b FROM names");

    database.sql("CREATE SUBSCRIPTION s CONNECTION '' PUBLICATION p WITH (connect = false)");
    query(&server, &source, "SELECT 1", &[]).assert(2, "is a replica");
}

#[test]
fn nothing_is_left_on_a_pooled_session() {
    let (server, database) = (Server::start(), Postgres::start());
    database.sql(
        "CREATE TYPE size AS ENUM ('s', 'm'); CREATE TABLE users (id size);
        INSERT INTO users VALUES ('s')",
    );
    let pooler = Pgbouncer::start(&database);
    let application = |sql: &str| {
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--command", sql, &pooler.url()]);
        let output = psql.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let session = "SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements), \
        array(SELECT name || setting FROM pg_settings ORDER BY name)";
    let before = application(session);
    query(&server, &pooler.url(), IDS, &[]).assert(0, "with 1 ids");
    query(&server, &pooler.url(), "SELECT now()", &[]).assert(2, "different ways");
    application("INSERT INTO users VALUES ('m')");
    assert!(application(session) == before, "the session has changed");
    query(&server, &pooler.url(), IDS, &[]).assert(0, "with 2 ids");
    assert_guard(&mut server.client(), "pass", ["s", "m"]);
}
