//! `BOUND`: a lock that ends with its connection.

use testkit::{Client, Reply, Server, eventually, frozen};

use crate::support::{LONG, await_nothing_tracked, crowd, door, hang_up, line_up, release, take};

fn holding(server: &Server, owner: &str, options: &str) -> Client {
    let mut client = server.client();
    take(&mut client, owner, options).int();
    client
}

/// Closes `client`, and returns once any release that this causes has happened.
fn close(server: &Server, mut client: Client) {
    let mut observer = server.client();
    client.int(format!("LOCK.ACQUIRE witness someone {LONG} BOUND"));
    hang_up(client, &mut observer);
    eventually("its locks are released", || {
        observer.int("EXISTS witness") == 0
    });
}

#[test]
fn closing_releases_only_what_is_bound() {
    let server = Server::start();
    let mut client = server.client();
    close(&server, holding(&server, "loose", "SHARED"));
    close(&server, holding(&server, "bound", "SHARED BOUND"));
    assert_eq!(client.int("LOCK.RENEW door bound 1000"), 0);
    release(&mut client, "loose");
    assert_eq!(client.int("DBSIZE"), 0);
    await_nothing_tracked(&mut client);
}

#[test]
fn each_disconnect_serves_the_next_waiter() {
    let server = Server::start();
    let mut holder = holding(&server, "ann", "BOUND");
    let waiters = ["bob", "cy", "dee"].map(|owner| line_up(&server, owner, "BOUND"));
    for mut waiter in waiters {
        drop(holder);
        assert_eq!(waiter.receive(), door(&mut server.client(), "token"));
        holder = waiter;
    }
}

#[test]
fn waiters_that_die_in_the_moment_of_their_grant_hold_nobody_up() {
    let server = Server::start();
    let mut holder = holding(&server, "ann", "");
    let doomed = ["bob", "cy", "dee"].map(|owner| line_up(&server, owner, "BOUND"));
    let mut survivor = line_up(&server, "eve", "");
    // The server meets the release and the closed connections in one turn of its loop.
    server.pause();
    holder.send("LOCK.RELEASE door ann");
    drop(doomed);
    server.resume();
    assert_eq!(survivor.receive(), door(&mut server.client(), "token"));
}

#[test]
fn a_bound_lock_still_expires_and_the_old_connection_then_has_no_say() {
    let (clock, server) = frozen();
    let mut client = server.client();
    let holder = holding(&server, "ann", "BOUND");
    clock.step(LONG);
    let token = take(&mut client, "ann", "");
    close(&server, holder);
    assert_eq!(door(&mut client, "token"), token);
}

#[test]
fn a_connection_has_no_say_over_a_lock_it_no_longer_holds() {
    let server = Server::start();
    let mut client = server.client();
    for ending in ["LOCK.RELEASE door ann", "DEL door", "FLUSHALL"] {
        let holder = holding(&server, "ann", "BOUND");
        client.ok(ending);
        let token = take(&mut client, "ann", "");
        close(&server, holder);
        assert_eq!(door(&mut client, "token"), token, "{ending}");
        release(&mut client, "ann");
    }
}

#[test]
fn a_retry_takes_over_the_binding() {
    let server = Server::start();
    let mut client = server.client();
    for calls in [["BOUND", "BOUND"], ["BOUND", ""], ["", "BOUND"]] {
        let [first, retry] = calls.map(|options| holding(&server, "ann", options));
        close(&server, first);
        assert_eq!(take(&mut client, "bob", ""), Reply::Nil, "{calls:?}");
        close(&server, retry);
        assert_eq!(client.int("EXISTS door"), 0, "{calls:?}");
    }
}

#[test]
fn a_renewal_from_another_connection_leaves_the_binding_alone() {
    let server = Server::start();
    let holder = holding(&server, "ann", "BOUND");
    let mut watchdog = server.client();
    assert_eq!(watchdog.int(format!("LOCK.RENEW door ann {LONG}")), 1);
    close(&server, watchdog);
    assert_eq!(crowd(&mut server.client()), (1, 0));
    close(&server, holder);
    assert_eq!(server.client().int("EXISTS door"), 0);
}

#[test]
fn bindings_hold_across_databases_and_transactions() {
    let server = Server::start();
    let mut holder = holding(&server, "ann", "BOUND");
    let acquire = format!("LOCK.ACQUIRE door ann {LONG} BOUND");
    let replies = holder.pipeline(["MULTI", "SELECT 5", &acquire, "SELECT 0", "EXEC"]);
    replies[4].array()[1].int();
    close(&server, holder);
    assert!(server.client().info("keyspace").0.is_empty());
}

#[test]
fn a_script_has_no_connection_to_bind_to() {
    let server = Server::start();
    let mut client = server.client();
    for call in ["'LOCK.ACQUIRE'", "'LOCK.MACQUIRE', 1"] {
        let script = format!("return redis.call({call}, KEYS[1], 'ann', 600000, 'BOUND')");
        let error = client.error(["EVAL", &script, "1", "door"]);
        assert!(error.contains("BOUND"), "{error}");
    }
    assert_eq!(client.int("DBSIZE"), 0);
}

#[test]
fn a_binding_follows_the_lock_through_a_reload() {
    let server = Server::start();
    let holder = holding(&server, "ann", "BOUND");
    server.client().ok("DEBUG RELOAD");
    assert_eq!(crowd(&mut server.client()), (1, 0));
    close(&server, holder);
    assert_eq!(server.client().int("EXISTS door"), 0);
}

#[test]
fn a_disconnect_while_writes_are_paused_releases_afterwards() {
    let server = Server::start();
    let replica = server.start_replica();
    let mut client = server.client();
    let holder = holding(&server, "ann", "BOUND");
    client.ok(format!("CLIENT PAUSE {LONG} WRITE"));
    hang_up(holder, &mut client);
    assert_eq!(client.int("EXISTS door"), 1);
    client.ok("CLIENT UNPAUSE");
    eventually("it is released", || client.int("EXISTS door") == 0);
    replica.await_sync(&server);
    assert_eq!(replica.client().int("DBSIZE"), 0);
}

#[test]
fn a_long_lived_connection_keeps_no_record_of_past_locks() {
    let server = Server::start();
    let mut client = server.client();
    let each = |n| {
        [
            format!("LOCK.ACQUIRE released:{n} ann {LONG} BOUND"),
            format!("LOCK.RELEASE released:{n} ann"),
            format!("LOCK.ACQUIRE deleted:{n} ann {LONG} BOUND"),
            format!("DEL deleted:{n}"),
            format!("LOCK.ACQUIRE expired:{n} ann 1 BOUND"),
        ]
    };
    let replies = client.pipeline((0..1000).flat_map(each));
    assert!(replies.iter().all(|reply| reply.int() > 0));
    await_nothing_tracked(&mut client);
}
