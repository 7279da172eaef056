//! Loads straight from a query.

mod mysql;
mod postgres;

use testkit::{Server, eventually};

use crate::{EXACT, Load, Outcome, assert_guard, is_rebuilding};

const IDS: &str = "SELECT id FROM users";
const STORED: &str = "--spelling=stored";

fn start(server: &Server, source: &str, query: &str, options: &[&str]) -> Load {
    let arguments = [&[EXACT, "--from", source, "--query", query], options].concat();
    Load::start(&server.url(), &arguments, None)
}

fn query(server: &Server, source: &str, query: &str, options: &[&str]) -> Outcome {
    start(server, source, query, options).finish()
}

/// The table has 50,000 numbers, a NULL and three ids that are not line-safe. An open transaction
/// has inserted `late`. `run` runs the statements that prepare and commit it.
fn assert_waits_and_loads(
    server: &Server,
    source: &str,
    [prepare, commit]: [&str; 2],
    mut run: impl FnMut(&str),
    await_polls: impl Fn(),
) {
    let mut redis = server.client();
    let hasty = || query(server, source, IDS, &[STORED, "--wait=1ms"]);
    hasty().assert(1, "a transaction of database session");
    let running = start(server, source, "SELECT id FROM users -- all\n;", &[STORED]);
    eventually("the rebuild begins", || is_rebuilding(&mut redis));
    await_polls();
    run(prepare);
    await_polls();
    let other = Server::start();
    query(&other, source, IDS, &[STORED, "--wait=1ms"]).assert(1, "the prepared transaction");
    run(commit);
    running
        .finish()
        .assert(0, "with 50004 ids; rows without an id: 1");
    assert_guard(&mut redis, "pass", 1..=50_000);
    assert_guard(&mut redis, "pass", ["late", "", "two\nlines", " zoë\r"]);
    assert_guard(&mut redis, "blocked", ["0", "two", " zoë", "NULL"]);
    assert_eq!(redis.map("GUARD.INFO users")["rebuild-due"], 0);

    for (sql, status, text) in [
        ("SELECT id, id FROM users", 2, "one column, not 2"),
        ("SELECT now()", 2, "write in different ways"),
        ("SELECT id FROM users WHERE false", 65, "no ids"),
        ("SELECT id FROM users LIMIT 99", 65, "the guard holds 50004"),
        ("SELECT id FROM nowhere", 1, "nowhere"),
        ("DELETE FROM users RETURNING id", 1, "the database says"),
        ("SELECT 1; COMMIT; DROP TABLE users", 1, "the database says"),
    ] {
        query(server, source, sql, &[STORED]).assert(status, text);
    }
    query(server, source, IDS, &[STORED]).assert(0, "with 50004 ids");
}

/// The query gives `Bob` and `ΟΔΟΣ`, from a column that ignores case.
fn assert_needs_a_spelling(source: &str, sql: &str) {
    let server = Server::start();
    query(&server, source, sql, &[]).assert(2, "--spelling lower");
    query(&server, source, sql, &["--spelling=lower"]).assert(0, "2 ids");
    assert_guard(&mut server.client(), "pass", ["bob", "οδος"]);
    query(&server, source, sql, &[STORED]).assert(0, "2 ids");
    assert_guard(&mut server.client(), "pass", ["Bob", "ΟΔΟΣ"]);
}
