//! The `GUARD` commands on a real server. The filter is always `f`.

mod arming;
mod cuckoo;
mod followers;
mod histories;
mod large;
mod limits;
mod load;
mod membership;
mod memory;
mod rebuild;
mod replication;
mod storage;

use std::fmt::Display;
use std::ops::Range;

use testkit::{Client, Reply, Server};

/// The options that select each layout.
const LAYOUTS: [&str; 3] = ["BLOOM", "COMPACT", "CUCKOO"];

fn start() -> (Server, Client) {
    start_with("")
}

fn start_with(args: &str) -> (Server, Client) {
    let server = Server::with(args);
    let client = server.client();
    (server, client)
}

fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// The replies to `command` for all items, a thousand at a time.
fn in_batches(
    client: &mut Client,
    command: &str,
    items: impl IntoIterator<Item = u64>,
) -> Vec<Reply> {
    let items: Vec<_> = items.into_iter().collect();
    let batches = items.chunks(1000);
    batches
        .map(|batch| client.ok(format!("{command} f {}", joined(batch, " "))))
        .collect()
}

/// How many looked new.
fn add(client: &mut Client, items: impl IntoIterator<Item = u64>) -> i64 {
    in_batches(client, "GUARD.ADD", items)
        .iter()
        .map(Reply::int)
        .sum()
}

/// How many were removed.
fn delete(client: &mut Client, items: impl IntoIterator<Item = u64>) -> i64 {
    in_batches(client, "GUARD.DEL", items)
        .iter()
        .map(Reply::int)
        .sum()
}

fn count_present(client: &mut Client, items: impl IntoIterator<Item = u64>) -> i64 {
    in_batches(client, "GUARD.MEXISTS", items)
        .iter()
        .flat_map(Reply::ints)
        .sum()
}

#[track_caller]
fn assert_holds(client: &mut Client, items: impl IntoIterator<Item = u64> + Clone) {
    let count = items.clone().into_iter().count();
    assert_eq!(count_present(client, items), count as i64);
}

fn load_command(token: i64, items: impl IntoIterator<Item = u64>) -> Vec<Vec<u8>> {
    testkit::cmd!["GUARD.LOAD", "f", token, joined(items, "\n")]
}

fn load(client: &mut Client, token: i64, items: Range<u64>) {
    for start in items.clone().step_by(10_000) {
        let batch = start..items.end.min(start + 10_000);
        assert_eq!(
            client.int(load_command(token, batch.clone())),
            batch.count() as i64
        );
    }
}

/// Makes `f` anew and arms it. It is so strict that no stranger passes by chance.
fn armed(client: &mut Client, options: &str, items: Range<u64>) {
    client.ok("DEL f");
    client.ok(format!("GUARD.CREATE f ERROR 1e-9 {options}"));
    add(client, items);
    client.ok("GUARD.ARM f");
}

#[track_caller]
fn info(client: &mut Client, field: &str) -> Reply {
    client.map("GUARD.INFO f").remove(field).expect(field)
}

fn verdict_on_stranger(client: &mut Client) -> String {
    client.text("GUARD.CHECK f stranger")
}

/// The error must start with `code` and mention `topic`, and the data must be as it was.
#[track_caller]
fn assert_refused(client: &mut Client, command: impl testkit::Command, code: &str, topic: &str) {
    let before = client.text("DEBUG DIGEST");
    let message = client.error(&command);
    let report = format!("{}: {message}", command.describe());
    assert_eq!(message.split(' ').next(), Some(code), "{report}");
    assert!(
        message.to_lowercase().contains(&topic.to_lowercase()),
        "{report}"
    );
    assert_eq!(client.text("DEBUG DIGEST"), before, "{report}");
}
