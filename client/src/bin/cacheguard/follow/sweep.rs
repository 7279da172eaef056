//! Resyncs a table whose changed rows are unknown: invalidates all its keys, and disarms its
//! guards.

use cacheguard_client::redis::{Value, from_redis_value_ref};
use cacheguard_client::{Connection, Error, Node, Request, slot};
use regex::bytes::Regex;

use super::cache::Cache;
use super::schema::Guard;
use super::template::Pattern;
use crate::guard_info::GuardInfo;
use crate::pipeline;
use crate::scan::Scan;

const KEYS_PER_SCAN: usize = 2000;
const ENTRY_TYPE: &str = "cg-cached";

/// Disarms the guard's filters that live on these primaries.
pub async fn disarm(connection: &Connection, guard: &Guard, nodes: &[Node]) -> anyhow::Result<()> {
    let mut filters: Vec<Vec<u8>> = match &guard.shards {
        Some((shards, _)) => (0..slot::COUNT).map(|slot| shards.in_slot(slot)).collect(),
        None => vec![guard.filter.clone().into()],
    };
    let addresses: Vec<_> = nodes.iter().map(Node::to_string).collect();
    let address_of = |key: &[u8]| connection.primary_of(slot::of(key)).to_string();
    filters.retain(|filter| addresses.contains(&address_of(filter)));
    for (filter, info) in filters
        .iter()
        .zip(GuardInfo::fetch(connection, &filters).await?)
    {
        if info.is_some_and(|info| info.rebuilding) {
            cancel_rebuild(connection, filter).await?;
        }
    }
    let disarm = |filter| Request::keyed("GUARD.DISARM", filter);
    let requests: Vec<_> = filters.iter().map(disarm).collect();
    Ok(pipeline::run(connection, &requests).await?)
}

/// A load that is under way may have scanned too early, and would arm the guard again.
/// Cancelling takes a token, which starting another rebuild provides.
async fn cancel_rebuild(connection: &Connection, filter: &[u8]) -> Result<(), Error> {
    let token: i64 = connection
        .query(&Request::keyed("GUARD.REBUILD", filter))
        .await?;
    let cancel = Request::keyed("GUARD.CANCEL", filter).arg(token);
    connection.query::<Value>(&cancel).await.map(drop)
}

/// Invalidates every key on these primaries that fits one of the patterns, and counts them.
pub async fn invalidate(
    cache: &mut Cache,
    keys: &[&Pattern],
    nodes: &[Node],
) -> anyhow::Result<u64> {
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
    async fn invalidate(&self, cache: &mut Cache, mut keys: Vec<Vec<u8>>) -> Result<u64, Error> {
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
