//! The order in which waiters are served.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use testkit::{Client, Reply, Server};

use crate::support::{LONG, await_nothing_tracked, crowd, door, hang_up, line_up, release, take};

fn line_up_many(server: &Server, count: usize, options: &str) -> Vec<Client> {
    let one = |n| line_up(server, &format!("waiter-{n}"), options);
    (0..count).map(one).collect()
}

#[test]
fn grants_follow_arrival_order_one_at_a_time() {
    const WAITERS: usize = 200;
    let server = Server::start();
    let mut client = server.client();
    let mut last = take(&mut client, "ann", "").int();
    let waiters = line_up_many(&server, WAITERS, "");
    release(&mut client, "ann");
    for (n, mut waiter) in waiters.into_iter().enumerate() {
        let token = waiter.receive().int();
        assert!(token > last);
        last = token;
        assert_eq!(crowd(&mut client), (1, (WAITERS - n - 1) as i64));
        release(&mut waiter, &format!("waiter-{n}"));
    }
    assert_eq!(client.int("DBSIZE"), 0);
    await_nothing_tracked(&mut client);
}

#[test]
fn a_release_and_a_new_request_in_one_transaction_do_not_jump_the_queue() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let mut waiter = line_up(&server, "bob", "");
    let jump = "LOCK.ACQUIRE door ann 1000";
    let replies = client.pipeline(["MULTI", "LOCK.RELEASE door ann", jump, "EXEC"]);
    assert_eq!(replies[3].array(), [Reply::Int(1), Reply::Nil]);
    assert_eq!(waiter.receive(), door(&mut client, "token"));
}

#[test]
fn shared_holders_do_not_starve_a_writer() {
    let server = Server::start();
    let mut client = server.client();
    let reading = take(&mut client, "reader", "SHARED");
    let mut writer = line_up(&server, "writer", "");
    assert_eq!(take(&mut client, "latecomer", "SHARED"), Reply::Nil);
    assert_eq!(take(&mut client, "reader", "SHARED"), reading, "a retry");
    let readers = line_up_many(&server, 3, "SHARED");
    let mut second_writer = line_up(&server, "second-writer", "");
    let _last_reader = line_up(&server, "last-reader", "SHARED");

    release(&mut client, "reader");
    writer.receive().int();
    assert_eq!(crowd(&mut client), (1, 5));
    release(&mut client, "writer");
    assert_eq!(crowd(&mut client), (3, 2));
    for (n, mut reader) in readers.into_iter().enumerate() {
        reader.receive().int();
        release(&mut reader, &format!("waiter-{n}"));
    }
    second_writer.receive().int();
    assert_eq!(crowd(&mut client), (1, 1));
}

#[test]
fn readers_behind_a_writer_that_leaves_join_the_holders() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "SHARED").int();
    let writer = line_up(&server, "writer", "");
    let mut reader = line_up(&server, "bob", "SHARED");
    hang_up(writer, &mut client);
    reader.receive().int();

    let impatient = format!("LOCK.ACQUIRE door writer {LONG} WAIT 200");
    let mut writer = server.client();
    writer.send(impatient);
    take(&mut client, "cy", &format!("SHARED WAIT {LONG}")).int();
    assert_eq!(writer.receive(), Reply::Nil);
    assert_eq!(crowd(&mut client), (3, 0));
}

#[test]
fn each_freed_permit_goes_to_the_next_waiter() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "PERMITS 2").int();
    take(&mut client, "bob", "PERMITS 2").int();
    let mut waiters = line_up_many(&server, 3, "PERMITS 2");
    for (n, leaving) in ["bob", "waiter-0", "ann"].into_iter().enumerate() {
        release(&mut client, leaving);
        waiters[n].receive().int();
        assert_eq!(crowd(&mut client), (2, 2 - n as i64));
    }
}

#[test]
fn the_sixth_waiter_is_served_at_once_when_five_have_died() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let doomed = line_up_many(&server, 5, "");
    let mut sixth = line_up(&server, "sixth", "");
    for waiter in doomed {
        hang_up(waiter, &mut client);
    }
    release(&mut client, "ann");
    assert_eq!(crowd(&mut client), (1, 0));
    assert_eq!(sixth.receive(), door(&mut client, "token"));
}

#[test]
fn a_grant_to_a_client_that_vanishes_before_the_reply_is_handed_on() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    // Redis 7.0 and Valkey queue the reply during the release, so there it takes BOUND.
    let replies_at_once = server.is_valkey() || server.version() < (8, 0);
    let options = if replies_at_once { "BOUND" } else { "" };
    let doomed = line_up(&server, "doomed", options);
    let mut next = line_up(&server, "next", "");
    let address = doomed.stream().local_addr().expect("an open socket");
    let kill = format!("CLIENT KILL ADDR {address}");
    client.pipeline(["MULTI", "LOCK.RELEASE door ann", &kill, "EXEC"]);
    assert_eq!(next.receive(), door(&mut client, "token"));
}

#[test]
fn a_retry_takes_over_its_first_calls_place() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let mut first_call = line_up(&server, "bob", "");
    let mut behind = line_up(&server, "cy", "");
    let mut retry = server.client();
    retry.send(format!("LOCK.ACQUIRE door bob {LONG} WAIT {LONG}"));
    assert_eq!(first_call.receive(), Reply::Nil);
    hang_up(first_call, &mut client);
    assert_eq!(crowd(&mut client), (1, 2));

    release(&mut client, "ann");
    assert_eq!(retry.receive(), door(&mut client, "token"));
    release(&mut client, "bob");
    assert_eq!(behind.receive(), door(&mut client, "token"));
}

#[test]
fn a_waiting_owner_cannot_change_its_mode() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let mut waiter = line_up(&server, "bob", "SHARED");
    let reply = take(&mut client, "bob", "WAIT 50");
    assert!(reply.error().starts_with("ERR "));
    release(&mut client, "ann");
    waiter.receive().int();
    assert_eq!(door(&mut client, "mode"), "shared");
}

#[test]
fn contending_clients_never_overlap_and_see_rising_tokens() {
    let server = Server::start();
    let (inside, tokens) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let contend = |worker: usize| {
        let mut client = server.client();
        for round in 0..100 {
            let owner = format!("{worker}-{round}");
            let token = take(&mut client, &owner, &format!("WAIT {LONG}")).int();
            assert_eq!(inside.fetch_add(1, SeqCst), 0);
            tokens.lock().expect("no holder panics").push(token);
            client.ok("PING");
            inside.fetch_sub(1, SeqCst);
            release(&mut client, &owner);
        }
    };
    thread::scope(|scope| {
        for worker in 0..20 {
            scope.spawn(move || contend(worker));
        }
    });
    let tokens = tokens.into_inner().expect("no holder panics");
    assert_eq!(tokens.len(), 2000);
    assert!(tokens.is_sorted_by(|a, b| a < b));
}
