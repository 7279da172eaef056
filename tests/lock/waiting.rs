//! How a `WAIT` begins and ends.

use std::time::{Duration, Instant};

use testkit::{Clock, Reply, Server, frozen};

use crate::support::{LONG, await_nothing_tracked, crowd, door, line_up, park, release, take};

#[test]
fn a_wait_that_runs_out_gets_nil_and_leaves_the_queue() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let start = Instant::now();
    assert_eq!(take(&mut client, "bob", "WAIT 100"), Reply::Nil);
    assert!(start.elapsed() >= Duration::from_millis(99));
    assert_eq!(crowd(&mut client), (1, 0));
    release(&mut client, "ann");
    assert_eq!(client.int("DBSIZE"), 0);
    await_nothing_tracked(&mut client);
}

#[test]
fn nothing_parks_with_wait_0_or_in_a_transaction_or_a_script() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    assert_eq!(take(&mut client, "bob", "WAIT 0"), Reply::Nil);
    let wait = format!("LOCK.ACQUIRE door bob 1000 WAIT {LONG}");
    let replies = client.pipeline(["MULTI", &wait, "EXEC"]);
    assert_eq!(replies[2].array(), [Reply::Nil]);
    let script = "return redis.call('LOCK.ACQUIRE', KEYS[1], 'bob', 1000, 'WAIT', 600000)";
    assert_eq!(client.call(["EVAL", script, "1", "door"]), Reply::Nil);
    assert_eq!(crowd(&mut client), (1, 0));
    client.int(["EVAL", script, "1", "free"]);
}

#[test]
fn the_queue_moves_on_by_itself_as_holder_after_holder_expires() {
    let server = Server::start();
    let mut client = server.client();
    let mut last = take(&mut client, "ann", "").int();
    let wait = |n| park(&server, format!("LOCK.ACQUIRE door {n} 50 WAIT {LONG}"));
    let waiters: Vec<_> = (0..5).map(wait).collect();
    assert_eq!(client.int("LOCK.RENEW door ann 50"), 1);
    for mut waiter in waiters {
        let token = waiter.receive().int();
        assert!(token >= last + 49_000, "{token} came too soon after {last}");
        last = token;
    }
}

#[test]
fn a_renewal_keeps_waiters_out_and_their_ttl_starts_at_the_grant() {
    let (clock, server) = frozen();
    let mut client = server.client();
    client.int("LOCK.ACQUIRE door ann 100");
    let mut waiter = park(&server, format!("LOCK.ACQUIRE door bob 70 WAIT {LONG}"));
    for _ in 0..3 {
        clock.step(99);
        assert_eq!(client.int("LOCK.RENEW door ann 100"), 1);
    }
    clock.step(100);
    assert_eq!(take(&mut client, "latecomer", ""), Reply::Nil);
    assert_eq!(waiter.receive(), door(&mut client, "token"));
    assert_eq!(door(&mut client, "ttl-ms"), 70);
}

#[test]
fn a_waiter_is_served_when_the_clock_jumps_past_the_holders_ttl() {
    let clock = Clock::running();
    let server = Server::builder().clock(&clock).start();
    server.client().int("LOCK.ACQUIRE door ann 300000");
    let mut waiter = line_up(&server, "bob", "");
    clock.step(300_000);
    waiter.receive().int();
}

#[test]
fn waiters_are_told_to_ask_again_when_the_key_vanishes() {
    let server = Server::start();
    let mut client = server.client();
    for removal in [
        "DEL door",
        "UNLINK door",
        "FLUSHDB",
        "FLUSHALL ASYNC",
        "RENAME door gate",
        "MOVE door 1",
        "SWAPDB 0 2",
        "PEXPIRE door 1",
        "SET door text",
    ] {
        take(&mut client, "ann", "").int();
        let waiters = ["bob", "cy"].map(|owner| line_up(&server, owner, ""));
        client.ok(removal);
        for mut waiter in waiters {
            let reply = waiter.receive();
            assert!(reply.error().starts_with("TRYAGAIN "), "{removal}");
        }
        assert_ne!(client.text("TYPE door"), "cg-locked", "{removal}");
        client.ok("FLUSHALL");
    }
    await_nothing_tracked(&mut client);
}

#[test]
fn commands_behind_a_wait_run_after_the_grant() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let mut first = line_up(&server, "bob", "");
    first.send("LOCK.RELEASE door bob");
    let mut second = line_up(&server, "cy", "");
    release(&mut client, "ann");
    let token = first.receive().int();
    assert_eq!(first.receive(), 1);
    assert!(second.receive().int() > token);
}

#[test]
fn waiters_past_the_limit_are_refused() {
    let server = Server::with("--cacheguard.max-waiters 2");
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let _waiters = ["bob", "cy"].map(|owner| line_up(&server, owner, ""));
    let reply = take(&mut client, "dee", &format!("WAIT {LONG}"));
    assert!(reply.error().starts_with("TRYAGAIN "));
    release(&mut client, "ann");
    let _admitted = line_up(&server, "dee", "");
    assert_eq!(crowd(&mut client), (1, 2));
}
