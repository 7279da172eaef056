//! The safe action for tables whose changed rows aren't known.

use std::collections::HashMap;

use cacheguard_client::redis::{Value, cmd, from_redis_value_ref};
use cacheguard_client::{Connection, Error, Node, Request, slot};
use regex::bytes::Regex;

use super::cache::{Cache, REQUESTS_A_PIPELINE};
use super::schema::Guard;
use super::template::Pattern;

const KEYS_A_SCAN: usize = 2000;
const ENTRY_TYPE: &str = "cg-cached";

/// Disarms what these primaries hold of a guard.
pub async fn disarm(connection: &Connection, guard: &Guard, nodes: &[Node]) -> Result<(), Error> {
    let mut filters: Vec<Vec<u8>> = match &guard.shards {
        Some((shards, _)) => (0..slot::COUNT).map(|slot| shards.in_slot(slot)).collect(),
        None => vec![guard.filter.clone().into()],
    };
    let addresses: Vec<_> = nodes.iter().map(Node::to_string).collect();
    let address_of = |key: &[u8]| connection.primary_of(slot::of(key)).to_string();
    filters.retain(|filter| addresses.contains(&address_of(filter)));
    for filters in filters.chunks(REQUESTS_A_PIPELINE) {
        let to_each = |name| {
            filters
                .iter()
                .map(|f| Request::keyed(name, f))
                .collect::<Vec<_>>()
        };
        let infos = connection.pipeline(&to_each("GUARD.INFO")).await;
        for (filter, info) in filters.iter().zip(infos) {
            void_rebuild(connection, filter, &info?).await?;
        }
        for outcome in connection.pipeline(&to_each("GUARD.DISARM")).await {
            outcome?;
        }
    }
    Ok(())
}

/// A load that is under way may have scanned too early, and would arm the guard again.
async fn void_rebuild(connection: &Connection, filter: &[u8], info: &Value) -> Result<(), Error> {
    let info: Option<HashMap<String, Value>> = from_redis_value_ref(info)?;
    if info.is_some_and(|info| info.get("rebuilding") == Some(&Value::Int(1))) {
        let token: i64 = connection
            .query(&Request::keyed("GUARD.REBUILD", filter))
            .await?;
        let cancel = Request::keyed("GUARD.CANCEL", filter).arg(token);
        connection.query::<Value>(&cancel).await?;
    }
    Ok(())
}

/// Invalidates every key on these primaries that fits one of the patterns, and counts them.
pub async fn invalidate(
    cache: &mut Cache,
    keys: &[&Pattern],
    nodes: &[Node],
) -> anyhow::Result<u64> {
    let Some(glob) = glob(keys) else { return Ok(0) };
    let sieve = Sieve {
        surely: regex(keys, "(?-u:[^:])*")?,
        possibly: regex(keys, "(?s-u:.)*")?,
    };
    let mut count = 0;
    for node in nodes {
        let mut cursor = 0;
        loop {
            let mut scan = cmd("SCAN");
            scan.arg(cursor)
                .arg("MATCH")
                .arg(&glob)
                .arg("COUNT")
                .arg(KEYS_A_SCAN);
            let (next, found): (u64, Vec<Vec<u8>>) = node.query(&scan).await?;
            count += sieve.invalidate(cache, found).await?;
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
    }
    Ok(count)
}

/// `user:{name}` could stand for `user:7:session`, and invalidating a plain string deletes it.
/// So a key that fits only with a colon in a column must also be an entry of the module's.
struct Sieve {
    surely: Regex,
    possibly: Regex,
}

impl Sieve {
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
                .or_else(|error| cache.excuse(error, key))?;
        }
        Ok(count)
    }
}

fn regex(keys: &[&Pattern], free_text: &str) -> Result<Regex, regex::Error> {
    let each: Vec<_> = keys.iter().map(|key| key.regex(free_text)).collect();
    Regex::new(&format!("^({})$", each.join("|")))
}

/// For the text that all the keys start with.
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
