//! The server's own features, each of which has a way to break a module.

mod bursts;
mod clock;
mod large_values;
mod replication;
mod saves;
mod slots;
mod threads;
mod waiters;

use testkit::Client;

fn replicated_bytes(client: &mut Client) -> i64 {
    client.info("replication").int("master_repl_offset")
}
