//! MariaDB and MySQL.

use std::process::Command;

use testkit::{Mariadb, Server, eventually, tempdir};

use super::{STORED, assert_needs_a_spelling, assert_waits_and_loads, query};
use crate::assert_guard;

#[test]
fn the_scan_waits_for_the_transactions_that_have_written() {
    let (server, database) = (Server::start(), Mariadb::start());
    let url = database.url();
    let numbers: Vec<_> = (1..=50_000).map(|id| format!("({id})")).collect();
    database.sql(&format!(
        r"CREATE TABLE users (id varchar(20)) CHARACTER SET latin1;
        INSERT INTO users VALUES {}, (NULL), (''), ('two\nlines'), (' zoë\r');
        SET GLOBAL sql_select_limit = 10",
        numbers.join(",")
    ));
    let mut report = database.session();
    report.run("BEGIN; SELECT count(*) FROM users");
    let mut writer = database.session();
    writer.run("XA START 'x'; INSERT INTO users VALUES ('late')");
    let mut writer = Some(writer);
    let run = |sql: &str| match writer.take() {
        // A prepared transaction leaves its session when that ends.
        Some(mut writer) => drop(writer.run(sql)),
        None => drop(database.sql(sql)),
    };
    // Each poll is a transaction.
    let polls = || database.sql("SHOW GLOBAL STATUS LIKE 'Com_commit'")[0][1].parse::<u32>();
    let await_polls = || {
        let goal = polls().unwrap() + 2;
        eventually("the load polls", || polls().unwrap() >= goal);
    };
    let steps = ["XA END 'x'; XA PREPARE 'x'", "XA COMMIT 'x'"];
    assert_waits_and_loads(&server, &url, steps, run, await_polls);

    let fails_late = "SELECT if(id <> '40000', id, (SELECT id UNION SELECT '0')) FROM users";
    query(&server, &url, fails_late, &[STORED]).assert(1, "more than 1 row");
    query(&server, &url, "SELECT unhex('ab')", &[]).assert(2, "binary");
    database.sql("CREATE USER f; GRANT SELECT ON shop.* TO f");
    query(&server, &url.replace("root", "f"), "SELECT 1", &[]).assert(77, "PROCESS");
    assert_guard(&mut server.client(), "blocked", [60_000]);

    database.sql("CREATE TABLE names (id varchar(9)); INSERT INTO names VALUES ('Bob'), ('ΟΔΟΣ')");
    assert_needs_a_spelling(&url, "SELECT id FROM names");
    let padded = "SELECT id COLLATE utf8mb4_bin FROM names";
    query(&server, &url, padded, &[]).assert(2, "ignores trailing spaces");
}

#[test]
fn a_replica_is_refused_even_if_it_is_writable() {
    let (server, primary) = (Server::start(), Mariadb::start());
    let replica = Mariadb::with("--server-id=2");
    replica.sql("CREATE USER app; GRANT PROCESS, SELECT ON *.* TO app");
    let load = |user, options| {
        let url = replica.url().replace("root", user);
        query(&server, &url, "SELECT 1", options)
    };
    load("app", &[]).assert(0, "armed");
    replica.point_at(&primary);
    load("root", &[]).assert(2, "is a replica");
    replica.sql("START REPLICA");
    load("app", &[]).assert(2, "is a replica");
    load("app", &["--is-primary"]).assert(0, "armed");
    replica.sql("SET GLOBAL read_only = ON");
    load("app", &["--is-primary"]).assert(2, "read-only replica");
}

#[test]
fn a_private_authority_is_trusted_through_ssl_cert_file() {
    let dir = tempdir().unwrap();
    let file = |name| dir.path().join(name).display().to_string();
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for words in [
        "-subj /CN=ca -keyout ca.key -out ca.crt",
        "-subj /CN=db -keyout db.key -out db.crt -CA ca.crt -CAkey ca.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ] {
        let mut openssl = Command::new("openssl");
        openssl.args(new.split(' ')).args(words.split(' '));
        let output = openssl.current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let tls = format!("--ssl-cert={} --ssl-key={}", file("db.crt"), file("db.key"));
    let (server, database) = (Server::start(), Mariadb::with(&tls));
    let url = database.url() + "?require_ssl=true";
    query(&server, &url, "SELECT 1", &[]).assert(69, "UnknownIssuer");
    let output = Command::new(env!("CARGO_BIN_EXE_cacheguard"))
        .args(["load", "users", "--url", &server.url(), "--from", &url])
        .args(["--query", "SELECT 1"])
        .env("SSL_CERT_FILE", file("ca.crt"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}
