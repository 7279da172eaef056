//! A guard finds out for itself that it lacks a row.

use testkit::{Client, Clock, Server, Trio, cmd, eventually, frozen};

const READ: &str = "CACHE.LOCKGET user:7 GUARD users 7";

fn guarded(server: &Server) -> Client {
    let mut client = server.client();
    client.run_recipe("GUARD.CREATE users ERROR 1e-9; GUARD.ADD users 1; GUARD.ARM users");
    client
}

/// Reads until one is let through, and returns its lease.
fn probe(client: &mut Client, read: &str) -> i64 {
    let mut reads = (0..200).map(|_| match client.ok(read) {
        batch if read.contains("MLOCKGET") => batch.array()[0].read(),
        single => single.read(),
    });
    assert!(reads.by_ref().take(50).all(|read| read.status == "blocked"));
    reads
        .find(|read| read.status != "blocked")
        .expect("a probe")
        .token()
}

#[test]
fn a_row_that_nobody_added_disarms_its_guard_everywhere() {
    for read in [READ, "CACHE.MLOCKGET 1 user:7 GUARD users 7"] {
        let trio = Trio::start();
        let mut client = guarded(&trio.primary);
        let token = probe(&mut client, read);
        assert_eq!(client.int(cmd!["CACHE.FILL", "user:7", token, "Ada"]), 1);
        let info = client.map("GUARD.INFO users");
        assert_eq!(
            (info["reason"].text().as_str(), info["rebuild-due"].int()),
            ("a row was missing", 1)
        );
        assert!(
            trio.primary
                .log()
                .contains("guard 'users' is disarmed, as it lacks the item '7'")
        );
        assert_eq!(
            client.read("CACHE.LOCKGET user:8 GUARD users 8").status,
            "load"
        );
        assert_eq!(client.stat("disarms"), 1);
        trio.assert_same_digest();
    }
}

#[test]
fn a_guard_that_is_right_stays_armed() {
    for report in [
        "CACHE.ABSENT user:7 $token",
        "CACHE.ABORT user:7 $token",
        "GUARD.ADD users 7; CACHE.FILL user:7 $token Ada",
        "CACHE.INVALIDATE user:7; CACHE.FILL user:7 $token deleted-meanwhile",
    ] {
        let server = Server::start();
        let mut client = guarded(&server);
        let token = probe(&mut client, READ);
        client.run_recipe(&report.replace("$token", &token.to_string()));
        assert_eq!(client.ok("GUARD.CHECK users ghost"), "blocked", "{report}");
    }
}

fn loads_in_a_flood(client: &mut Client, clock: &Clock, read: &str) -> usize {
    let flood = |tenth| {
        clock.step(100);
        let replies = client.pipeline((0..500).map(|n| read.replace('#', &format!("{tenth}-{n}"))));
        replies
            .iter()
            .filter(|reply| reply.read().status != "blocked")
            .count()
    };
    (0..20).map(flood).sum()
}

#[test]
fn a_flood_gets_a_few_probes_a_second_and_none_where_they_are_off() {
    let (clock, server) = frozen();
    let mut client = guarded(&server);
    let loads = loads_in_a_flood(&mut client, &clock, "CACHE.LOCKGET # GUARD users #");
    assert!((4..=6).contains(&loads), "{loads} in two seconds");
    assert_eq!(client.stat("guard_probes"), loads as i64);
    assert_eq!(
        loads_in_a_flood(&mut client, &clock, "GUARD.GET users a# #"),
        0
    );
    client.ok("CONFIG SET cacheguard.guard-probes-per-second 0");
    assert_eq!(
        loads_in_a_flood(&mut client, &clock, "CACHE.LOCKGET b# GUARD users #"),
        0
    );
}

#[test]
fn a_follower_gets_time_to_add_a_row_that_a_probe_has_found() {
    let server = Server::with("--cacheguard.guard-probes-per-second 1000");
    let mut client = server.client();
    let beat = "CACHEGUARD.HEARTBEAT shop 0";
    for guard in ["late", "never"] {
        client.run_recipe(&format!(
            "GUARD.ADD {guard} 1; GUARD.ARM {guard}; GUARD.ARM {guard} FOLLOWER shop; DEBUG SLEEP 0.002; {beat}"
        ));
        let token = probe(
            &mut client,
            &format!("CACHE.LOCKGET {guard}:7 GUARD {guard} 7"),
        );
        client.ok(format!("CACHE.FILL {guard}:7 {token} Ada"));
        if guard == "late" {
            client.ok("GUARD.ADD late 7");
        }
    }
    eventually("the guard that still lacks it is disarmed", || {
        client.ok(beat);
        client.map("GUARD.INFO never")["reason"] == "a row was missing"
    });
    assert_eq!(client.stat("disarms"), 1);
}
