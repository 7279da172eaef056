//! A cache that is full, as most are: what outlives eviction, and what that may cost.

mod guards;
mod pinned;
mod probes;
mod survivors;
mod windows;

use testkit::{Client, Server, cmd};

const VALUE: [u8; 2_000] = [b'x'; 2_000];
/// About as many as fit.
const VALUES: i64 = 15_000;

/// A server with 32 MB, all in use.
fn full_cache(policy: &str) -> (Server, Client) {
    let server = Server::with(&format!("--maxmemory 32mb --maxmemory-policy {policy}"));
    let mut client = server.client();
    cache_values(&mut client, 0..VALUES + 2_000);
    assert!(client.info("stats").int("evicted_keys") > 0);
    (server, client)
}

fn cache_values(client: &mut Client, keys: std::ops::Range<i64>) {
    for batch in keys.collect::<Vec<_>>().chunks(50) {
        client.pipeline(
            batch
                .iter()
                .map(|n| cmd!["CACHE.SET", format!("value:{n}"), VALUE, "EX", 3_600]),
        );
    }
}
