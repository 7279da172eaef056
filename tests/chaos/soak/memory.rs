//! Keeps a server at its `maxmemory`.

use testkit::{Client, Cluster, Reply, Server, cmd, slot_of};

/// The backlog counts towards the limit as it fills, and some servers' default is 10 MB.
pub const SMALL_BACKLOG: &str = "--repl-backlog-size 256kb";
const ROOM_BYTES: usize = 4 << 20;
const FILLER_BYTES: usize = 4000;
const FILLERS_PER_BATCH: usize = 50;

pub fn limit(server: &Server) {
    let mut client = server.client();
    let used = client.info("memory").int("used_memory") as usize;
    client.ok(format!("CONFIG SET maxmemory {}", used + ROOM_BYTES));
}

/// Short commands that take much memory, so that the server reads many of them at once.
fn fillers(tag: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).flat_map(move |_| {
        let key = format!("{{{tag}}}{}", fastrand::u64(..));
        let write = format!("SETRANGE {key} {FILLER_BYTES} x");
        [write, format!("EXPIRE {key} 3600")]
    })
}

/// Writes until the server evicts or refuses.
fn overfill(client: &mut Client, tag: &str) {
    let evicted = |client: &mut Client| client.info("stats").int("evicted_keys");
    let before = evicted(client);
    let is_refusal = |reply: &Reply| reply.is_error() && reply.error().starts_with("OOM");
    let mut batches = 0..4 * ROOM_BYTES / FILLER_BYTES / FILLERS_PER_BATCH;
    let full = batches.any(|_| {
        let replies = client.pipeline(fillers(tag, FILLERS_PER_BATCH));
        replies.iter().any(is_refusal) || evicted(client) > before
    });
    assert!(full, "the server doesn't fill up");
}

pub fn fill(client: &mut Client) {
    overfill(client, "filler");
}

pub fn remove_fillers(client: &mut Client) {
    let keys = client.ok("KEYS {filler}*");
    client.pipeline(keys.array().iter().map(|key| cmd!["DEL", key.bytes()]));
}

pub fn fill_cluster(cluster: &Cluster) {
    for node in cluster.primaries() {
        let mut tags = (0..1000).map(|number| format!("filler{number}"));
        let tag = tags.find(|tag| cluster.owner(slot_of(tag)) == node);
        overfill(&mut cluster.nodes[node].client(), &tag.unwrap());
    }
}

/// Runs `commands` in `db`, in the same turn of a full server's event loop as ten writes.
pub fn behind_evicting_writes(
    client: &mut Client,
    db: u8,
    commands: impl IntoIterator<Item = String>,
) -> Vec<Reply> {
    let mut pipeline = vec!["SELECT 0".into()];
    pipeline.extend(fillers("filler", 10));
    pipeline.push(format!("SELECT {db}"));
    let preamble = pipeline.len();
    pipeline.extend(commands);
    client.pipeline(pipeline).split_off(preamble)
}
