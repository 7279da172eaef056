//! Hundreds of readers miss one key.

use testkit::{Client, Read, Server, eventually_some};

const WAITERS: usize = 500;
const WAIT: &str = "CACHE.LOCKGET k WAIT 600000 LEASE 600000";

/// Returns the lease and the readers that are parked behind it.
fn stampede(server: &Server) -> (i64, Vec<Client>) {
    let mut readers = server.clients(WAITERS + 1);
    readers.iter_mut().for_each(|reader| reader.send(WAIT));
    let token = first_reply(&mut readers).token();
    server.client().await_blocked(WAITERS);
    (token, readers)
}

/// Takes the reader that gets it out of the crowd.
fn first_reply(readers: &mut Vec<Client>) -> Read {
    let served = || readers.iter_mut().position(Client::has_reply);
    let index = eventually_some("a reader is served", served);
    readers.remove(index).receive().read()
}

fn fill_serves_all(server: &Server, token: i64, readers: &mut [Client]) {
    let mut loader = server.client();
    loader.await_blocked(readers.len());
    assert_eq!(loader.int(format!("CACHE.FILL k {token} row")), 1);
    for reader in readers {
        assert_eq!(reader.receive().read().pair(), ("hit", Some("row")));
    }
}

fn loads(server: &Server) -> i64 {
    let info = server.client().info("cacheguard");
    info.int("cacheguard_reads_load")
}

#[test]
fn one_loads_and_the_others_send_one_command_each() {
    let server = Server::start();
    let (token, mut readers) = stampede(&server);
    fill_serves_all(&server, token, &mut readers);
    assert_eq!(loads(&server), 1);
    let stats = server.client().info("commandstats");
    let calls = stats.text("cmdstat_cache.lockget").split(',').next();
    assert_eq!(calls, Some(&*format!("calls={}", WAITERS + 1)));
}

#[test]
fn one_waiter_takes_over_when_a_dead_loaders_lease_ends() {
    let server = Server::start();
    let mut client = server.client();
    let (token, mut readers) = stampede(&server);
    let lease_end = client.now_ms() + 200;
    assert_eq!(client.int(format!("CACHE.RENEW k {token} 200")), 1);
    let heir = first_reply(&mut readers).token();
    assert!(heir / 1000 >= lease_end, "a token tells when it was issued");
    fill_serves_all(&server, heir, &mut readers);
    assert_eq!(loads(&server), 2);
}

#[test]
fn an_abort_makes_exactly_one_new_lease() {
    let server = Server::start();
    let (mut token, mut readers) = stampede(&server);
    for _ in 0..3 {
        assert_eq!(server.client().int(format!("CACHE.ABORT k {token}")), 1);
        token = first_reply(&mut readers).token();
    }
    fill_serves_all(&server, token, &mut readers);
    assert_eq!(loads(&server), 4);
}

#[test]
fn a_backoff_sends_all_away_for_differing_times() {
    let server = Server::start();
    let (token, mut readers) = stampede(&server);
    (server.client()).ok(format!("CACHE.ABORT k {token} BACKOFF 100000"));
    let reads = Vec::from_iter(readers.iter_mut().map(|reader| reader.receive().read()));
    assert!(reads.iter().all(|read| read.pair() == ("busy", None)));
    let mut waits = Vec::from_iter(reads.iter().map(|read| read.number));
    waits.sort();
    waits.dedup();
    assert!(waits.len() > WAITERS / 2, "{waits:?}");
}

#[test]
fn the_lease_skips_waiters_that_have_gone() {
    let server = Server::start();
    let (token, mut readers) = stampede(&server);
    readers.drain(..WAITERS - 2);
    server.client().await_blocked(2);
    server.client().ok(format!("CACHE.ABORT k {token}"));
    let heir = first_reply(&mut readers).token();
    fill_serves_all(&server, heir, &mut readers);
}

#[test]
fn the_lease_skips_a_waiter_killed_in_the_same_instant() {
    let server = Server::start();
    let [mut loader, mut doomed, mut heir] = [(); 3].map(|()| server.client());
    let token = loader.read(WAIT).token();
    let id = doomed.int("CLIENT ID");
    for (waiter, parked) in [(&mut doomed, 1), (&mut heir, 2)] {
        waiter.send(WAIT);
        loader.await_blocked(parked);
    }
    let (abort, kill) = (
        format!("CACHE.ABORT k {token}"),
        format!("CLIENT KILL ID {id}"),
    );
    loader.pipeline(["MULTI", &kill, &abort, "EXEC"]);
    assert_eq!(heir.receive().read().pair(), ("load", None));
}

#[test]
fn an_operator_can_unblock_a_waiter() {
    let server = Server::start();
    let (mut loader, mut waiter) = (server.client(), server.client());
    loader.ok(WAIT);
    let id = waiter.int("CLIENT ID");
    waiter.send(WAIT);
    loader.await_blocked(1);
    assert_eq!(loader.int(format!("CLIENT UNBLOCK {id}")), 1);
    assert_eq!(waiter.receive().read().pair(), ("busy", None));
    assert_eq!(loader.map("CACHE.INFO k")["waiters"], 0);
}
