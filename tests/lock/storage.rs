//! Replicas, the AOF and the RDB hold what the primary holds.

use testkit::{Reply, Server, Trio, cmd, eventually, frozen};

use crate::support::{LONG, door, hang_up, line_up, release, take};

/// Every kind of write, refusals and failures among them.
const WRITES: &str = "\
    LOCK.ACQUIRE one ann 600000
    LOCK.ACQUIRE one ann 700000
    LOCK.ACQUIRE one bob 600000
    LOCK.ACQUIRE one ann 600000 SHARED
    LOCK.RENEW one ann 800000
    LOCK.ACQUIRE readers ann 600000 SHARED
    LOCK.ACQUIRE readers bob 500000 SHARED BOUND
    LOCK.ACQUIRE readers cy 700000 SHARED
    LOCK.RENEW readers bob 900000
    LOCK.RELEASE readers ann
    LOCK.ACQUIRE pool ann 600000 PERMITS 2
    LOCK.ACQUIRE pool bob 600000 PERMITS 2
    LOCK.ACQUIRE pool cy 600000 PERMITS 2
    LOCK.MACQUIRE 3 a b c ann 600000
    LOCK.MACQUIRE 3 a b c ann 700000
    LOCK.MACQUIRE 2 d one bob 600000
    LOCK.MACQUIRE 2 d a ann 600000
    LOCK.RELEASE b ann
    COPY readers copy
    RENAME pool renamed
    LOCK.RELEASE renamed bob
    SELECT 2
    LOCK.ACQUIRE one bob 600000";

#[test]
fn all_copies_agree_after_every_command() {
    let trio = Trio::start();
    let mut client = trio.client();
    for command in WRITES.lines() {
        client.call(command);
        trio.assert_same_digest();
    }
    assert_eq!(trio.replica.client().int("DBSIZE"), 6);
    trio.assert_rewrites_agree();
}

#[test]
fn all_copies_agree_after_writes_that_no_command_made() {
    let trio = Trio::start();
    let (mut client, mut holder) = (trio.client(), trio.client());
    take(&mut holder, "ann", "").int();
    let [mut bob, mut cy, mut dee] = [("bob", "BOUND"), ("cy", ""), ("dee", "SHARED")]
        .map(|(owner, options)| line_up(&trio.primary, owner, options));
    let assert_copies_show = |token: Reply| {
        trio.assert_same_digest();
        assert_eq!(door(&mut trio.replica.client(), "token"), token);
    };

    release(&mut holder, "ann");
    assert_copies_show(bob.receive());
    hang_up(bob, &mut client);
    assert_copies_show(cy.receive());
    client.int("LOCK.RENEW door cy 1");
    assert_copies_show(dee.receive());
    client.int("LOCK.RENEW door dee 1");
    eventually("it is swept", || client.int("DBSIZE") == 0);
    trio.assert_same_digest();
}

#[test]
fn a_replica_copies_outcomes_whatever_its_own_clock_says() {
    let (clock, primary) = frozen();
    clock.set("2001-01-01T00:00:00Z");
    clock.run();
    let replica = primary.start_replica();
    let mut client = primary.client();
    for command in WRITES.lines() {
        client.call(command);
        replica.await_sync(&primary);
        assert_eq!(replica.digest(), primary.digest(), "{command}");
    }
}

#[test]
fn the_digest_sees_every_part_of_a_lock() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    let mut digests = vec![server.digest()];
    for command in [
        "LOCK.ACQUIRE door ann 1000 SHARED",
        "LOCK.RENEW door ann 2000",
        "LOCK.ACQUIRE door bob 1000 SHARED",
        "LOCK.RELEASE door ann",
    ] {
        client.int(command);
        assert!(!digests.contains(&server.digest()), "{command}");
        digests.push(server.digest());
    }
}

#[test]
fn replies_that_change_nothing_write_nothing() {
    let trio = Trio::start();
    let mut client = trio.client();
    take(&mut client, "ann", "").int();
    let before = trio.changes_replicated();
    client.ok("WATCH door missing");
    for command in [
        "LOCK.ACQUIRE door bob 1000",
        "LOCK.ACQUIRE door bob 1000 WAIT 10",
        "LOCK.MACQUIRE 2 missing door bob 1000",
        "LOCK.RENEW door bob 1000",
        "LOCK.RELEASE door bob",
        "LOCK.RELEASE missing bob",
        "LOCK.INFO door",
    ] {
        trio.client().ok(command);
    }
    assert_eq!(trio.changes_replicated(), before);
    assert!(!client.pipeline(["MULTI", "PING", "EXEC"])[2].is_nil());
}

#[test]
fn a_restored_lock_is_still_held_and_later_tokens_are_higher() {
    let (clock, source) = frozen();
    let now = source.client().now_ms();
    let target = Server::start();
    let mut client = target.client();
    clock.step(client.now_ms() + LONG - now);
    let token = take(&mut source.client(), "ann", "").int();

    client.ok(cmd![
        "RESTORE",
        "door",
        0,
        source.client().bytes("DUMP door")
    ]);
    assert_eq!(take(&mut client, "bob", ""), Reply::Nil);
    release(&mut client, "ann");
    assert!(take(&mut client, "bob", "").int() > token);
}

#[test]
fn a_restore_with_a_token_from_the_far_future_is_refused() {
    let (clock, source) = frozen();
    clock.set("2200-01-01T00:00:00Z");
    let far = take(&mut source.client(), "ann", "").int();
    let target = Server::start();
    let mut client = target.client();
    client.error(cmd![
        "RESTORE",
        "door",
        0,
        source.client().bytes("DUMP door")
    ]);
    assert!(take(&mut client, "bob", "").int() < far);
}

#[test]
fn changes_are_announced_as_keyspace_events() {
    let server = Server::with("--notify-keyspace-events Kd");
    let (mut client, mut listener) = (server.client(), server.client());
    listener.ok("SUBSCRIBE __keyspace@0__:door");
    client.pipeline([
        "LOCK.ACQUIRE door ann 600000",
        "LOCK.ACQUIRE door bob 600000",
        "LOCK.RENEW door ann 600000",
        "LOCK.RELEASE door ann",
        "LOCK.ACQUIRE door bob 1",
    ]);
    for event in ["acquire", "renew", "release", "acquire", "expire"] {
        assert_eq!(
            listener.receive().array()[2].text(),
            format!("lock.{event}")
        );
    }
}
