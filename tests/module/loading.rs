//! Loading the module, its settings, and what it survives.

use std::process::Command;

use testkit::{Server, cmd, module_path, tempdir, workspace_root};

/// Each with its default, and a value just out of range.
const SETTINGS: [(&str, &str, &str); 10] = [
    ("cacheguard.lease-ms", "3000", "0"),
    ("cacheguard.lifetime-ms", "300000", "0"),
    ("cacheguard.absent-ms", "60000", "315360000001"),
    ("cacheguard.jitter-percent", "10", "101"),
    ("cacheguard.max-waiters", "20000", "-1"),
    ("cacheguard.max-filter-bytes", "8589934592", "0"),
    ("cacheguard.recovery-margin-ms", "60000", "-1"),
    ("cacheguard.recovery-loads", "16", "0"),
    ("cacheguard.max-pinned-percent", "25", "76"),
    ("cacheguard.guard-probes-per-second", "3", "1001"),
];

fn module() -> &'static str {
    module_path().to_str().unwrap()
}

#[test]
fn settings_have_defaults_and_refuse_bad_values() {
    let server = Server::start();
    let mut client = server.client();
    assert_eq!(client.map("CONFIG GET cacheguard.*").len(), SETTINGS.len());
    for (name, default, out_of_range) in SETTINGS {
        for bad in [out_of_range, "NaN", "1.5", "99999999999999999999"] {
            assert!(client.error(["CONFIG", "SET", name, bad]).contains(name));
        }
        assert_eq!(client.map(["CONFIG", "GET", name])[name], default);
        client.ok(["CONFIG", "SET", name, "7"]);
        assert_eq!(client.map(["CONFIG", "GET", name])[name], "7");
    }
}

#[test]
fn settings_can_be_given_at_the_start() {
    let server = Server::with("--cacheguard.lease-ms 50000 --cacheguard.max-filter-bytes 1mb");
    let mut client = server.client();
    client.ok("CACHE.LOCKGET k");
    assert!(client.map("CACHE.INFO k")["lease-ms"].int() > 3000);
    let refusal = client.error("GUARD.CREATE big CAPACITY 10000000");
    assert!(refusal.contains("max-filter-bytes 1048576"), "{refusal}");
}

#[test]
fn a_bad_or_misspelt_setting_stops_the_start() {
    let start = |option| Server::builder().args(option).try_start();
    let log = start("--cacheguard.jitter-percent 101").unwrap_err();
    assert!(log.contains("jitter-percent"), "{log}");
    // The server finds this one itself, and Redis 7.0 doesn't name it.
    start("--cacheguard.jitter 10").unwrap_err();
}

#[test]
fn it_loads_into_a_running_server_but_only_once_and_stays() {
    let server = Server::builder().without_module().start();
    let mut client = server.client();
    client.ok("SET warm v");
    let setting = ["CONFIG", "cacheguard.lease-ms", "77"];
    client.ok([&["MODULE", "LOADEX", module()], &setting[..]].concat());
    assert_eq!(client.map(["CONFIG", "GET", setting[1]])[setting[1]], "77");
    client.error(["MODULE", "LOAD", module()]);
    client.error("MODULE UNLOAD cacheguard");
    assert_eq!(client.read("CACHE.LOCKGET warm").pair(), ("hit", Some("v")));
    let token = client.read("CACHE.LOCKGET cold").token();
    assert_eq!(client.int(cmd!["CACHE.FILL", "cold", token, "v"]), 1);
}

#[test]
fn a_load_that_is_refused_says_why_and_can_be_repeated() {
    let server = Server::builder().without_module().start();
    let mut client = server.client();
    client.error(["MODULE", "LOAD", module(), "lease-ms", "5"]);
    assert!(server.log().contains("cacheguard takes no arguments"));
    client.error(cmd![
        "MODULE",
        "LOADEX",
        module(),
        "CONFIG",
        "cacheguard.lease-ms",
        0
    ]);
    client.ok(["MODULE", "LOAD", module()]);
    assert_eq!(client.int("CACHE.SET k v"), 1);
}

#[test]
fn a_server_that_is_too_old_is_told_so_and_survives() {
    let dir = tempdir().unwrap();
    let program = dir.path().join("old_server");
    let source = workspace_root().join("tests/module/old_server.c");
    let mut compile = Command::new("cc");
    compile.arg(source).args(["-Wall", "-Werror", "-ldl", "-o"]);
    assert!(compile.arg(&program).status().unwrap().success());

    let output = Command::new(program).arg(module()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let log = String::from_utf8_lossy(&output.stdout);
    assert_eq!(log, "cacheguard needs Redis 7.0 or later, or Valkey");
}

#[test]
#[cfg_attr(
    not(debug_assertions),
    ignore = "only a debug build can be made to panic"
)]
fn a_panic_is_an_error_and_a_log_line_and_the_module_goes_on() {
    let mut server = Server::start();
    server.expect_panics();
    let (mut client, mut waiter) = (server.client(), server.client());
    let token = client.read("CACHE.LOCKGET k LEASE 600000").token();
    waiter.send("CACHE.LOCKGET k WAIT 600000");
    client.await_blocked(1);

    assert!(client.error("CACHEGUARD.PANIC").starts_with("ERR internal"));
    client.error("EVAL 'return redis.call(\"CACHEGUARD.PANIC\")' 0");
    let fill = format!("CACHE.FILL k {token} v");
    let replies = client.pipeline(["MULTI", "CACHEGUARD.PANIC", &fill, "EXEC"]);
    assert_eq!(replies[3].array()[1], 1);
    assert_eq!(waiter.receive().read().pair(), ("hit", Some("v")));
    assert_eq!(client.stat("panics"), 3);
    assert_eq!(server.log().matches("panicked").count(), 3);
}
