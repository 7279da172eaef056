//! Reads of many keys, and single reads that share a command.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cacheguard_client::{Bytes, Cache, Guard, Key, ReadError};
use futures_util::future::join_all;
use testkit::{Cluster, Server, eventually};

use crate::support::*;

/// Has a row for each even id, and records its queries.
#[derive(Clone, Default)]
struct Table(Arc<Mutex<Vec<Vec<u32>>>>);

impl Table {
    async fn read<K: Into<Key>>(self, cache: Cache, ids: Vec<u32>, key: fn(&u32) -> K) -> String {
        let loader = move |ids: Vec<u32>| async move {
            self.0.lock().unwrap().push(ids.clone());
            let rows = ids.into_iter().filter(|id| id % 2 == 0);
            Ok::<HashMap<_, _>, String>(rows.map(|id| (id, id.to_string())).collect())
        };
        let values = cache.get_or_load_many(&ids, key, loader).await.unwrap();
        let text = |value: Option<Bytes>| value.unwrap_or("-".into()).escape_ascii().to_string();
        Vec::from_iter(values.into_iter().map(text)).join(" ")
    }

    fn queries(&self) -> Vec<Vec<u32>> {
        self.0.lock().unwrap().clone()
    }
}

fn key(id: &u32) -> String {
    format!("row:{id}")
}

#[test]
fn the_misses_of_a_batch_cost_one_query_on_a_server_and_across_slots() {
    let (server, cluster) = (Server::start(), Cluster::start());
    for url in [server.url(), cluster.url()] {
        let table = Table::default();
        run(async {
            let cache = cache(&url, unhurried()).await;
            let read = |ids| table.clone().read(cache.clone(), ids, key);
            assert_eq!(read(vec![]).await, "");
            assert_eq!(read(vec![2, 1, 2, 0]).await, "2 - 2 0");
            assert!(read((0..1000).collect()).await.ends_with("- 998 -"));
        });
        assert_eq!(table.queries(), [vec![2, 1, 0], (3..1000).collect()]);
    }
}

#[test]
fn a_batch_fills_its_own_leases_before_it_waits_and_takes_over_a_failed_load() {
    let (server, table) = (Server::start(), Table::default());
    let mut other = server.client();
    let [two, four] = [2, 4].map(|id| other.read(format!("CACHE.LOCKGET row:{id} LEASE 600000")));
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let batch = tokio::spawn(table.clone().read(cache, vec![2, 4, 6], key));
        other.await_blocked(1);
        assert_eq!(other.read("CACHE.GET row:6").status, "hit");
        other.ok(format!("CACHE.FILL row:2 {} theirs", two.token()));
        other.ok(format!("CACHE.ABORT row:4 {}", four.token()));
        assert_eq!(batch.await.unwrap(), "theirs 4 6");
    });
    assert_eq!(table.queries(), [[6], [4]]);
}

#[test]
fn a_batch_obeys_its_guard_and_refreshes_in_the_background() {
    let (server, table) = (Server::start(), Table::default());
    let mut redis = server.client();
    redis.pipeline(["GUARD.ADD rows 2 4", "GUARD.ARM rows"]);
    redis.pipeline(["CACHE.SET row:4 old", "CACHE.INVALIDATE row:4 STALE 600000"]);
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let guarded = |id: &u32| Key::new(key(id)).guard(&Guard::new("rows"), id.to_string());
        let read = table.clone().read(cache, vec![2, 4, 6], guarded);
        assert_eq!(read.await, "2 old -");
        eventually("the row is refreshed", || {
            redis.read("CACHE.GET row:4").pair() == ("hit", Some("4"))
        });
    });
}

#[test]
fn concurrent_reads_share_a_command_but_not_an_error() {
    let (server, database) = (Server::start(), Database::with("row"));
    server.client().ok("RPUSH list item");
    let mut one_thread = tokio::runtime::Builder::new_current_thread();
    one_thread.enable_all().build().unwrap().block_on(async {
        let cache = cache(&server.url(), unhurried()).await;
        let read = |keys: [&str; 3]| join_all(keys.map(|key| database.read(&cache, key)));
        let is_row = |read: &Read| matches!(read, Ok(Some(value)) if value == "row");
        assert!(read(["a", "b", "c"]).await.iter().all(is_row));
        let commands = ["cache.mlockget", "cache.lockget"].map(|name| calls(&server, name));
        assert_eq!(commands, [1, 0]);

        // The server takes a key with this name for the option.
        assert!(read(["d", "GUARD", "e"]).await.iter().all(is_row));
        let reads = read(["f", "list", "a"]).await;
        assert!(is_row(&reads[0]) && is_row(&reads[2]));
        assert!(matches!(&reads[1], Err(ReadError::Server(e)) if e.code() == Some("WRONGTYPE")));
    });
}
