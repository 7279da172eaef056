//! `QUARANTINE`: no grants from a node that only just became a primary.

use std::time::{Duration, Instant};

use testkit::{Client, Reply, Server, eventually, frozen};

use crate::support::{LONG, release, take};

const SHORT: Duration = Duration::from_millis(500);

/// Returns when a grant under the short quarantine came.
fn outlast_quarantine(client: &mut Client) -> Instant {
    let option = format!("QUARANTINE {}", SHORT.as_millis());
    eventually("the quarantine ends", || {
        !take(client, "ann", &option).is_nil()
    });
    let granted = Instant::now();
    release(client, "ann");
    granted
}

#[test]
fn a_young_primary_answers_nil_at_once_and_stores_nothing() {
    let server = Server::start();
    let mut client = server.client();
    for options in ["", "SHARED", "WAIT 600000"] {
        let reply = take(&mut client, "ann", &format!("QUARANTINE {LONG} {options}"));
        assert_eq!(reply, Reply::Nil);
    }
    assert_eq!(client.int("DBSIZE"), 0);
    take(&mut client, "ann", "QUARANTINE 0").int();
}

#[test]
fn it_runs_by_the_monotonic_clock() {
    let before_start = Instant::now();
    let (clock, server) = frozen();
    let mut client = server.client();
    clock.step(2 * LONG);
    let reply = take(&mut client, "ann", &format!("QUARANTINE {LONG}"));
    assert_eq!(reply, Reply::Nil);
    clock.step(-4 * LONG);
    assert!(outlast_quarantine(&mut client) >= before_start + SHORT);
}

#[test]
fn it_starts_again_at_a_restart() {
    let mut server = Server::start();
    outlast_quarantine(&mut server.client());
    let before_restart = Instant::now();
    server.restart();
    assert!(outlast_quarantine(&mut server.client()) >= before_restart + SHORT);
}

#[test]
fn it_starts_again_at_a_promotion() {
    let (primary, node) = (Server::start(), Server::start());
    let mut client = node.client();
    outlast_quarantine(&mut client);
    node.replica_of(&primary);
    let before_promotion = Instant::now();
    client.ok("REPLICAOF NO ONE");
    assert!(outlast_quarantine(&mut client) >= before_promotion + SHORT);
}
