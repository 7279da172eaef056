//! What holds for every command and every stored type. The tables are `testkit::Call` and
//! `objects`.

mod arguments;
mod declarations;
mod effects;
mod keyspace;
mod loading;
mod numbers;
mod objects;
mod persistence;

use testkit::{Clock, Server, ServerBuilder};

/// Stops the servers' clock, so that nothing expires and deadlines compare equal.
fn frozen<T>(start: impl FnOnce(ServerBuilder) -> T) -> (T, Clock) {
    let clock = Clock::stopped_at("2040-01-01T00:00:00Z");
    let servers = start(Server::builder().clock(&clock).args("--hz 100"));
    (servers, clock)
}
