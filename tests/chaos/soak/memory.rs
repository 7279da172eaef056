//! Keeps a server at its `maxmemory`.

use testkit::{Client, Cluster, Reply, Server, slot_of};

/// The backlog counts towards the limit as it fills, and some servers' default is 10 MB.
pub const SMALL_BACKLOG: &str = "--repl-backlog-size 256kb";
/// The database of the keys that are there only to take memory.
pub const FILLER_DB: u8 = 9;
const ROOM_BYTES: usize = 4 << 20;
const FILLER_BYTES: usize = 4000;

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

/// Writes all that would fit in an empty server, and checks that this one felt it.
fn overfill(client: &mut Client, tag: &str) {
    let evicted = |client: &mut Client| client.info("stats").int("evicted_keys");
    let before = evicted(client);
    let replies = client.pipeline(fillers(tag, ROOM_BYTES / FILLER_BYTES * 5 / 4));
    let mut errors = replies.iter().filter(|reply| reply.is_error());
    let refused = errors.any(|reply| reply.error().starts_with("OOM"));
    assert!(refused || evicted(client) > before, "the server isn't full");
}

pub fn fill(client: &mut Client) {
    client.ok(format!("SELECT {FILLER_DB}"));
    overfill(client, "filler");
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
    let mut pipeline = vec![format!("SELECT {FILLER_DB}")];
    pipeline.extend(fillers("filler", 10));
    pipeline.push(format!("SELECT {db}"));
    let preamble = pipeline.len();
    pipeline.extend(commands);
    client.pipeline(pipeline).split_off(preamble)
}
