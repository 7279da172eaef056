//! The Rust client, beside the calls that one would write with the redis crate alone.

use std::collections::HashMap;
use std::time::Instant;

use cacheguard_client::redis::aio::MultiplexedConnection;
use cacheguard_client::redis::{self, cmd};
use cacheguard_client::{Cache, CacheOptions, Connection, Key, LocalOptions, LockOptions};
use futures_util::future::join_all;
use testkit::Server;

use super::Section;
use crate::bench::Bench;
use crate::row::{Row, Target, Unit};

pub const SECTION: Section = Section {
    name: "library",
    title: "The Rust client",
    method: "Wall time a call, on one thread and one connection over loopback, with 1,000 keys and \
        100-byte values. The peer is the redis crate's multiplexed connection. The client sends \
        the reads of concurrent callers as one command.",
    in_quick_run: false,
    run,
};

const KEYS: usize = 1000;
const BATCH: usize = 50;
const CALLS_PER_ROUND: usize = 6400;
const VALUE: [u8; 100] = [b'x'; 100];
const UNLOCK: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then \
    return redis.call('DEL', KEYS[1]) end return 0";

fn run(bench: &mut Bench) {
    let server = Server::start();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().expect("a runtime");
    let clients = runtime.block_on(Clients::new(&server));
    let (hit, tagged) = ([Call::Hit, Call::Get], [Call::TaggedHit, Call::Get]);
    let (local, batch) = ([Call::LocalHit, Call::Get], [Call::Batch, Call::Mget]);
    let lock = [Call::Lock, Call::SetNx];
    let rows = [
        ("hit", "`get_or_load`, a hit", hit, 1, Some(1.15)),
        ("hit.64", "the same, 64 callers", hit, 64, Some(1.3)),
        (
            "tagged.64",
            "the same, with three tags",
            tagged,
            64,
            Some(1.3),
        ),
        ("batch", "`get_or_load_many`, 50 hits", batch, 1, None),
        ("local", "a first-level hit", local, 1, None),
        ("lock", "lock and release", lock, 1, None),
        ("lock.64", "the same, 64 callers", lock, 64, None),
    ];
    for (name, work, calls, callers, target) in rows {
        let time = |side: usize| [runtime.block_on(clients.nanos(calls[side], callers))];
        let [[ours], [theirs]] = bench.medians(time);
        let peer = match calls[1] {
            Call::Get => "`GET`",
            Call::Mget => "`MGET`",
            _ => "`SET NX PX`, Lua release",
        };
        let row = Row::new(name, work, Unit::Nanos, ours).beside(peer, theirs);
        bench.record(row.target(target.map(Target::Within)));
    }
}

#[derive(Clone, Copy)]
enum Call {
    Hit,
    TaggedHit,
    LocalHit,
    Get,
    Batch,
    Mget,
    Lock,
    SetNx,
}

struct Clients {
    connection: Connection,
    cache: Cache,
    two_levels: Cache,
    plain: MultiplexedConnection,
    unlock_sha: String,
    /// An entry's, a tagged entry's, a string's and a lock's.
    keys: Vec<[String; 4]>,
}

impl Clients {
    async fn new(server: &Server) -> Self {
        let keys = |n| ["entry", "tagged", "plain", "lock"].map(|kind| format!("{kind}:{n}"));
        let keys: Vec<_> = (0..KEYS).map(keys).collect();
        let mut client = server.client();
        for [entry, tagged, plain, _] in &keys {
            let value = &VALUE[..];
            client.ok(testkit::cmd![
                "CACHE.SET",
                tagged,
                value,
                "TAGS",
                3,
                "a",
                "b",
                tagged
            ]);
            client.ok(testkit::cmd!["CACHE.SET", entry, value]);
            client.ok(testkit::cmd!["SET", plain, value]);
        }
        let connection = Connection::open(&server.url()).await.expect("it connects");
        let plain = redis::Client::open(server.url()).expect("a URL");
        let with_first_level = CacheOptions {
            local: Some(LocalOptions::default()),
            ..CacheOptions::default()
        };
        Self {
            cache: Cache::new(&connection, CacheOptions::default()),
            two_levels: Cache::new(&connection, with_first_level),
            plain: plain
                .get_multiplexed_async_connection()
                .await
                .expect("it connects"),
            unlock_sha: client.text(["SCRIPT", "LOAD", UNLOCK]),
            connection,
            keys,
        }
    }

    /// No two callers share a key, so none is answered by another's request.
    async fn nanos(&self, call: Call, callers: usize) -> f64 {
        let caller = async |caller: usize| {
            let mut plain = self.plain.clone();
            let own_keys = (caller..KEYS).step_by(callers).cycle();
            for at in own_keys.take(CALLS_PER_ROUND / callers) {
                assert!(self.succeeds(call, at, &mut plain).await, "a call failed");
            }
        };
        let start = Instant::now();
        join_all((0..callers).map(caller)).await;
        start.elapsed().as_nanos() as f64 / CALLS_PER_ROUND as f64
    }

    async fn succeeds(&self, call: Call, at: usize, plain: &mut MultiplexedConnection) -> bool {
        let [entry, tagged, string, lock] = &self.keys[at];
        let batch = || (at..at + BATCH).map(|at| at % KEYS);
        match call {
            Call::TaggedHit => {
                let key = Key::new(tagged).tag("a").tag("b").tag(tagged);
                hits(&self.cache, key).await
            }
            Call::Batch => {
                let (ids, key_of) = (Vec::from_iter(batch()), |at: &usize| &self.keys[*at][0]);
                let loader = |_| async { Err::<HashMap<_, Vec<u8>>, _>("a miss") };
                let values = self.cache.get_or_load_many(&ids, key_of, loader).await;
                values.is_ok_and(|values| values.iter().all(|v| v.as_deref() == Some(&VALUE)))
            }
            Call::Mget => {
                let keys = Vec::from_iter(batch().map(|at| &self.keys[at][2]));
                let mut mget = cmd("MGET");
                let values = mget.arg(keys).query_async::<Vec<Vec<u8>>>(plain).await;
                values.is_ok_and(|values| values.iter().all(|value| *value == VALUE))
            }
            Call::Hit => hits(&self.cache, entry).await,
            Call::LocalHit => hits(&self.two_levels, entry).await,
            Call::Get => {
                let value = cmd("GET").arg(string).query_async::<Vec<u8>>(plain).await;
                value.is_ok_and(|value| value == VALUE)
            }
            Call::Lock => match self.connection.lock(lock, &LockOptions::default()).await {
                Ok(Some(guard)) => guard.release().await.is_ok_and(|was_held| was_held),
                _ => false,
            },
            Call::SetNx => {
                let owner = "0123456789abcdef0123456789abcdef";
                let set = cmd("SET")
                    .arg((lock, owner, "NX", "PX", 30_000))
                    .exec_async(plain)
                    .await;
                let mut unlock = cmd("EVALSHA");
                let unlock = unlock.arg((&self.unlock_sha, 1, lock, owner));
                set.is_ok()
                    && unlock
                        .query_async(plain)
                        .await
                        .is_ok_and(|was_held| was_held)
            }
        }
    }
}

async fn hits(cache: &Cache, key: impl Into<Key>) -> bool {
    let read = cache.get_or_load(key, || async { Err::<Option<Vec<u8>>, _>("a miss") });
    read.await
        .is_ok_and(|value| value.is_some_and(|value| value == VALUE[..]))
}
