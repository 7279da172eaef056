//! Resyncs a table whose changed rows are unknown: invalidates all its keys, disarms its guards and,
//! if it has tags, purges every tag: nothing says which are its own.

use cacheguard_client::redis::from_redis_value_ref;
use cacheguard_client::{Connection, Error, Node, Request, slot};
use regex::bytes::Regex;

use super::cache::Cache;
use super::changes::{ResyncScope, Resyncs};
use super::guards;
use super::schema::Guard;
use super::session::Shared;
use super::template::Pattern;
use crate::pipeline;
use crate::scan::Scan;

const KEYS_PER_SCAN: usize = 2000;
const ENTRY_TYPE: &str = "cg-cached";

/// Sweeps these tables on these primaries.
pub async fn run(shared: &Shared<'_>, resyncs: &Resyncs, nodes: &[Node]) -> anyhow::Result<()> {
    let (Shared { cache, log, .. }, schema) = (shared, shared.schema());
    let (mut keys, mut has_tags) = (Vec::new(), false);
    for (&at, (scope, reason)) in resyncs {
        let table = &schema.tables[at];
        log.write(format!("sweeping {}: {reason}", table.name));
        keys.extend(&table.keys);
        has_tags |= !table.tags.is_empty();
        for guard in (table.guards.iter()).filter(|_| *scope == ResyncScope::KeysAndGuards) {
            disarm(&cache.connection, guard, nodes).await?;
            log.write(format!(
                "the guard {} is disarmed until it is rebuilt",
                guard.filter
            ));
        }
    }
    if !keys.is_empty() {
        // Wait out the settle window first: a key that the scan misses because it doesn't exist
        // yet could still be filled with an old row.
        tokio::time::sleep(cache.settle).await;
        let count = invalidate(cache, &keys, nodes).await?;
        log.write(format!("swept {count} keys"));
    }
    if has_tags {
        cache.purge_all().await?;
    }
    Ok(())
}

/// Disarms the guard's filters that live on these primaries, and voids rebuilds that are under way.
async fn disarm(connection: &Connection, guard: &Guard, nodes: &[Node]) -> anyhow::Result<()> {
    let mut filters = guards::filters(&guard.filter, guard.shards.is_some())?;
    let addresses: Vec<_> = nodes.iter().map(Node::to_string).collect();
    let address_of = |key: &[u8]| connection.primary_of(slot::of(key)).to_string();
    filters.retain(|filter| addresses.contains(&address_of(filter)));
    let disarms: Vec<_> = filters.iter().map(|f| guards::disarm_request(f)).collect();
    Ok(pipeline::run(connection, &disarms).await?)
}

/// Invalidates every key on these primaries that fits one of the patterns, and counts them.
async fn invalidate(cache: &Cache, keys: &[&Pattern], nodes: &[Node]) -> anyhow::Result<u64> {
    let Some(glob) = glob(keys) else { return Ok(0) };
    let matcher = KeyMatcher {
        surely: regex(keys, "(?-u:[^:])*")?,
        possibly: regex(keys, "(?s-u:.)*")?,
    };
    let mut count = 0;
    for node in nodes {
        let mut scan = Scan::new(node, ("MATCH", &glob), KEYS_PER_SCAN);
        while let Some(found) = scan.next_page().await? {
            count += matcher.invalidate(cache, found).await?;
        }
    }
    Ok(count)
}

/// Decides which scanned keys belong to a table.
///
/// `user:{name}` could match an unrelated `user:7:session`, and invalidating a plain string deletes
/// it. So a key that matches only with a colon inside a column must also have the module's type.
struct KeyMatcher {
    surely: Regex,
    possibly: Regex,
}

impl KeyMatcher {
    async fn invalidate(&self, cache: &Cache, mut keys: Vec<Vec<u8>>) -> Result<u64, Error> {
        keys.retain(|key| self.possibly.is_match(key));
        let (mut keys, unsure): (Vec<_>, Vec<_>) =
            keys.into_iter().partition(|key| self.surely.is_match(key));
        let asks: Vec<_> = unsure
            .iter()
            .map(|key| Request::keyed("TYPE", key))
            .collect();
        for (key, kind) in unsure
            .into_iter()
            .zip(cache.connection.pipeline(&asks).await)
        {
            if from_redis_value_ref::<String>(&kind?)? == ENTRY_TYPE {
                keys.push(key);
            }
        }
        let requests: Vec<_> = keys.iter().map(|key| cache.invalidation(key)).collect();
        let mut count = 0;
        for (key, outcome) in keys.iter().zip(cache.connection.pipeline(&requests).await) {
            count += u64::from(outcome.is_ok());
            outcome
                .map(drop)
                .or_else(|error| cache.ignore_if_harmless(error, key))?;
        }
        Ok(count)
    }
}

fn regex(keys: &[&Pattern], free_text: &str) -> Result<Regex, regex::Error> {
    let each: Vec<_> = keys.iter().map(|key| key.regex(free_text)).collect();
    Regex::new(&format!("^({})$", each.join("|")))
}

/// A `SCAN MATCH` pattern for the prefix that all the keys share.
fn glob(keys: &[&Pattern]) -> Option<String> {
    let shared = keys.iter().map(|key| key.prefix()).reduce(|one, other| {
        let pairs = one.chars().zip(other.chars());
        pairs.map_while(|(a, b)| (a == b).then_some(a)).collect()
    })?;
    Some(
        shared
            .chars()
            .flat_map(|c| ['\\', c])
            .chain(['*'])
            .collect(),
    )
}
