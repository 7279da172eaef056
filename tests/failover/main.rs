//! What a recovery heals by itself, and which failovers need none.

mod dumps;
mod healing;
mod planned;
mod quarantine;
mod sentinel;

use testkit::{Client, Clock, Server};

const MARGIN_MS: i64 = 60_000;

/// A primary and its replica, on a clock that only the test moves.
fn pair() -> (Clock, Server, Server) {
    let clock = Clock::stopped_at("2040-01-02T12:00:00Z");
    let [primary, replica] = [(); 2].map(|()| Server::builder().clock(&clock).start());
    replica.replica_of(&primary);
    (clock, primary, replica)
}

/// Promotes the replica, and leaves the primary running.
fn promote(replica: &Server, primary: &Server) -> Client {
    replica.await_sync(primary);
    let mut client = replica.client();
    client.ok("REPLICAOF NO ONE");
    client
}
