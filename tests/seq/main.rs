//! The SEQ commands, against a real server.

mod arguments;
mod crowd;
mod eviction;
mod numbers;
mod periods;
mod rate;
mod storage;

/// Creates the sequence `serial` afresh.
#[track_caller]
fn create(client: &mut testkit::Client, options: &str) {
    client.ok("DEL serial");
    assert_eq!(client.int(format!("SEQ.CREATE serial {options}")), 1);
}
