//! What holds for every command and every stored type. The tables are `commands` and `objects`.

mod arguments;
mod commands;
mod declarations;
mod effects;
mod keyspace;
mod loading;
mod numbers;
mod objects;
mod persistence;

use testkit::{Client, Clock, Reply, Server, ServerBuilder};

/// Stops the servers' clock, so that nothing expires and deadlines compare equal.
fn frozen<T>(start: impl FnOnce(ServerBuilder) -> T) -> (T, Clock) {
    let clock = Clock::running();
    let servers = start(Server::builder().clock(&clock).args("--hz 100"));
    clock.stop();
    (servers, clock)
}

/// Runs commands that are separated by `;`, with `$` standing for the latest token received.
/// Returns `then`, with that token put in.
fn prepare(client: &mut Client, script: &str, then: &str) -> String {
    const LEAST_TOKEN: i64 = 1 << 50;
    let mut token = String::from("1");
    for command in script.split_terminator(';') {
        let reply = client.ok(command.replace('$', &token));
        let last = match &reply {
            Reply::Array(items) => items.last(),
            single => Some(single),
        };
        if let Some(Reply::Int(number @ LEAST_TOKEN..)) = last {
            token = number.to_string();
        }
    }
    then.replace('$', &token)
}
