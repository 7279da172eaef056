//! A guard with a shard in every slot, for keys that are spread over all of them.

use std::collections::BTreeMap;
use std::ops::Range;

use testkit::{Cluster, Migration, Reply, SLOTS, slot_of};

const ROWS: Range<u32> = 0..20_000;
const GHOSTS: Range<u32> = 20_000..40_000;

/// For each slot, `users{n}` with the smallest n that hashes to it.
fn shard_names() -> BTreeMap<u16, String> {
    let shard = |n: u32| (slot_of(n.to_string()), format!("users{{{n}}}"));
    (0..110_000).rev().map(shard).collect()
}

/// Sends every line to every primary, and keeps the replies that are no redirection.
fn run(cluster: &Cluster, lines: &[String]) -> Vec<Reply> {
    let replies = cluster
        .nodes
        .iter()
        .flat_map(|node| node.client().pipeline(lines));
    let is_moved = |reply: &Reply| reply.is_error() && reply.error().starts_with("MOVED");
    let served: Vec<_> = replies.filter(|reply| !is_moved(reply)).collect();
    assert_eq!(served.len(), lines.len());
    assert_eq!(served.iter().find(|reply| reply.is_error()), None);
    served
}

#[test]
fn a_sharded_guard_answers_in_one_trip_through_resharding() {
    let cluster = Cluster::start();
    let shards = shard_names();
    assert_eq!(shards.len(), usize::from(SLOTS));
    let for_shards = |line: &str| {
        shards
            .values()
            .map(|shard| line.replace('@', shard))
            .collect::<Vec<_>>()
    };
    let for_rows = |rows: Range<u32>, line: &str| {
        let fill_in = |id: u32| {
            let shard = &shards[&slot_of(format!("user:{id}"))];
            line.replace('@', shard).replace('#', &id.to_string())
        };
        rows.map(fill_in).collect::<Vec<_>>()
    };
    let blocked = |rows| {
        let reads = run(&cluster, &for_rows(rows, "GUARD.GET @ user:# #"));
        reads
            .iter()
            .filter(|read| read.read().status == "blocked")
            .count()
    };
    run(&cluster, &for_shards("GUARD.CREATE @ CAPACITY 10"));
    run(&cluster, &for_rows(ROWS, "GUARD.ADD @ #"));
    run(&cluster, &for_shards("GUARD.ARM @ MINITEMS 0"));
    let ghosts_blocked = blocked(GHOSTS);
    assert!(ghosts_blocked * 100 >= GHOSTS.len() * 99);

    for how in cluster.migrations() {
        let slots = match how {
            Migration::Classic => 0..=99,
            Migration::Atomic => 6000..=9000,
        };
        cluster.migrate(slots, 2, how);
        assert_eq!((blocked(ROWS), blocked(GHOSTS)), (0, ghosts_blocked));
    }
    let leases = run(&cluster, &for_rows(ROWS, "CACHE.LOCKGET user:# GUARD @ #"));
    assert!(leases.iter().all(|read| read.read().status == "load"));
}

#[test]
fn a_half_moved_shard_asks_to_try_again_and_blocks_no_row() {
    let cluster = Cluster::start();
    let slot = slot_of("t");
    let to = cluster.other_primary(slot);
    let (mut source, mut target) = (cluster.server_of("t").client(), cluster.nodes[to].client());
    source.pipeline(["GUARD.ADD users{t} 1", "GUARD.ARM users{t}"]);
    let read = "CACHE.LOCKGET {t}2 GUARD users{t} 2";

    let mut half_done = cluster.begin_migration(slot, to);
    half_done.move_keys(&["users{t}"]);
    cluster.client().ok("GUARD.ADD users{t} 2");
    assert!(source.error(read).starts_with("ASK"));
    assert!(
        target.pipeline(["ASKING", read])[1]
            .error()
            .starts_with("TRYAGAIN")
    );
    half_done.finish();
    assert_eq!(target.read(read).status, "load");
    assert_eq!(
        target.read("CACHE.LOCKGET {t}3 GUARD users{t} 3").status,
        "blocked"
    );
}
