//! Large values, where a needless copy or a walk for each page would stall the server.

use std::fs;

use testkit::{Client, Server, cmd};

/// The most memory that the process has ever had resident.
fn peak_kb(server: &Server) -> i64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn changing_an_entrys_state_does_not_copy_its_value() {
    const BYTES: usize = 40 << 20;
    let server = Server::start();
    let mut client = server.client();
    client.ok(cmd!["CACHE.SET", "k", vec![b'x'; BYTES], "PERSIST"]);
    // Ballast, so that a copy can't fit under the peak that receiving the value has left.
    client.ok(cmd!["SETRANGE", "ballast", 3 * BYTES, "x"]);
    client.ok("BITOP NOT ballast ballast");
    client.ok("MEMORY PURGE");
    fs::write(format!("/proc/{}/clear_refs", server.pid()), "5").ok();
    client.ok("COPY ballast more");
    let before = peak_kb(&server);
    client.ok("CACHE.INVALIDATE k STALE 600000");
    client.ok("CACHE.INVALIDATE k STALE 500000 VERSION 1");
    assert!(peak_kb(&server) - before < (BYTES / 4 / 1024) as i64);
    assert_eq!(
        client.ok("CACHE.LOCKGET k").array()[1].bytes(),
        vec![b'x'; BYTES]
    );
}

/// In the server's own CPU time, which other processes don't add to.
fn cost_of_copy(client: &mut Client) -> f64 {
    let spent = |client: &mut Client| client.info("cpu").float("used_cpu_user_main_thread");
    let before = spent(client);
    assert_eq!(client.int("COPY f copy REPLACE"), 1);
    spent(client) - before
}

#[test]
fn copying_a_cuckoo_guard_does_not_walk_its_pages_for_each_page_of_repeats() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("GUARD.CREATE f CUCKOO CAPACITY 200000000 ERROR 0.1");
    let items: String = (0..30_000).map(|item| format!(" {item}")).collect();
    client.ok(format!("GUARD.ADD f{items}"));
    let without_repeats = cost_of_copy(&mut client);
    client.ok(format!("GUARD.ADD f{items}"));
    let with_repeats = cost_of_copy(&mut client);
    assert!(
        with_repeats < 3.0 * without_repeats + 0.1,
        "{with_repeats} s against {without_repeats} s"
    );
}
