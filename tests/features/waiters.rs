//! Waits that end in two ways at once, or that the server would not have let through.

use testkit::{Client, Cluster, Server, cmd, eventually};

fn release_and_unblock_together(server: &Server) {
    let mut admin = server.client();
    for how in ["TIMEOUT", "ERROR"] {
        let mut waiter = server.client();
        let id = waiter.int("CLIENT ID");
        admin.int("LOCK.ACQUIRE {t}job first 600000");
        waiter.send("LOCK.ACQUIRE {t}job second 600000 WAIT 600000");
        admin.await_blocked(1);
        admin.pipeline([
            "LOCK.RELEASE {t}job first".into(),
            format!("CLIENT UNBLOCK {id} {how}"),
        ]);

        waiter.send("PING");
        let reply = waiter.receive();
        assert_ne!(reply, "PONG", "{how}: no reply");
        assert_eq!(waiter.receive(), "PONG", "{how}: two replies");
        if reply.is_error() || reply.is_nil() {
            eventually("the grant is taken back", || {
                admin.int("EXISTS {t}job") == 0
            });
        } else {
            assert_eq!(admin.int("LOCK.RELEASE {t}job second"), 1, "{how}");
        }
    }
}

#[test]
fn a_waiter_that_is_served_and_unblocked_gets_one_true_reply() {
    release_and_unblock_together(&Server::start());
}

#[test]
fn a_waiter_that_is_served_and_unblocked_gets_one_true_reply_in_a_cluster() {
    release_and_unblock_together(Cluster::start().server_of("t"));
}

fn wait_for(server: &Server, command: &str) -> Client {
    let mut waiter = server.client();
    waiter.send(format!("{command} WAIT 600000"));
    server.client().await_blocked(1);
    waiter
}

#[test]
fn a_release_ends_that_owners_wait() {
    let server = Server::start();
    let mut client = server.client();
    client.int("LOCK.ACQUIRE job first 600000");
    let mut waiter = wait_for(&server, "LOCK.ACQUIRE job second 600000");
    assert_eq!(client.int("LOCK.RELEASE job second"), 0);
    assert_eq!(client.int("LOCK.RELEASE job first"), 1);
    assert!(waiter.receive().is_nil());
    assert_eq!(client.int("EXISTS job"), 0);
}

#[test]
fn a_token_on_the_wrong_key_keeps_its_share_of_the_budget() {
    let server = Server::start();
    let mut client = server.client();
    let token = client
        .read("CACHE.LOCKGET a LEASE 600000 BUDGET db 1")
        .token();
    for report in [
        cmd!["CACHE.FILL", "b", token, "v"],
        cmd!["CACHE.ABSENT", "b", token],
        cmd!["CACHE.ABORT", "b", token],
    ] {
        assert_eq!(client.int(report), 0);
        assert_eq!(client.read("CACHE.LOCKGET c BUDGET db 1").status, "busy");
    }
    assert_eq!(client.int(cmd!["CACHE.ABORT", "a", token]), 1);
    client.read("CACHE.LOCKGET c BUDGET db 1").token();
}

#[test]
fn a_primary_without_its_replicas_grants_nothing_to_waiters() {
    for (first, second) in [
        ("LOCK.ACQUIRE k first 1000", "LOCK.ACQUIRE k second 600000"),
        ("CACHE.LOCKGET k LEASE 1000", "CACHE.LOCKGET k"),
    ] {
        let (clock, server) = testkit::frozen();
        let mut client = server.client();
        client.ok(first);
        let mut waiter = wait_for(&server, second);
        // This one's wait runs out after the other is due, which shows that the timer has run.
        let mut witness = server.client();
        witness.send(second.replace("second", "third") + " WAIT 1500");
        client.await_blocked(2);
        client.ok("CONFIG SET min-replicas-to-write 1");
        clock.step(2_000);
        witness.receive();
        assert_eq!(client.stat("waiters"), 1, "{second}");

        client.ok("CONFIG SET min-replicas-to-write 0");
        clock.step(100);
        let reply = waiter.receive();
        assert!(
            if first.starts_with("LOCK") {
                reply.int()
            } else {
                reply.read().token()
            } > 0
        );
    }
}
