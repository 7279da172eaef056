//! The module's `INFO` counters, summed over the primaries.

use std::collections::BTreeMap;

use cacheguard_client::{Error, Node, Result, redis::cmd};
use futures_util::future::try_join_all;

#[derive(serde::Serialize)]
pub struct Counters {
    /// Reads that got an answer or a lease. One that got `busy` is counted when it asks again.
    pub reads: u64,
    /// The share of them that the cache answered. `None` before the first.
    pub hit_rate: Option<f64>,
    /// Reads that neither took a lease nor sent their caller to the database.
    pub loads_saved: u64,
    pub blocked: u64,
    pub loads: u64,
    pub waiters: u64,
    pub leases: u64,
    pub locks: u64,
    /// Every counter, by its name in `INFO` less the prefix.
    pub info: BTreeMap<String, u64>,
}

impl Counters {
    pub async fn gather(primaries: &[Node]) -> Result<Self> {
        let mut info = BTreeMap::new();
        let of_each = try_join_all(primaries.iter().map(read)).await?;
        for (name, count) in of_each.into_iter().flatten() {
            *info.entry(name).or_default() += count;
        }
        Ok(Self::from_info(info))
    }

    fn from_info(info: BTreeMap<String, u64>) -> Self {
        let count = |name: &str| info.get(name).copied().unwrap_or(0);
        let reads = |statuses: &[&str]| {
            statuses
                .iter()
                .map(|s| count(&format!("reads_{s}")))
                .sum::<u64>()
        };
        let loads_saved = reads(&["hit", "absent", "stale", "blocked"]);
        let loads = reads(&["load", "refresh"]);
        let answered = loads_saved + loads + reads(&["miss", "unguarded"]);
        let hits = reads(&["hit", "absent", "stale", "refresh"]);
        Self {
            reads: answered,
            hit_rate: (answered > 0).then(|| hits as f64 / answered as f64),
            loads_saved,
            blocked: reads(&["blocked"]),
            loads,
            waiters: count("waiters"),
            leases: count("leases"),
            locks: count("locks"),
            info,
        }
    }
}

async fn read(node: &Node) -> Result<Vec<(String, u64)>> {
    let section: String = node.query(cmd("INFO").arg("cacheguard")).await?;
    let counter = |line: &str| {
        let (name, count) = line.strip_prefix("cacheguard_")?.split_once(':')?;
        Some((name.to_owned(), count.parse().ok()?))
    };
    let counters: Vec<_> = section.lines().filter_map(counter).collect();
    if counters.is_empty() {
        let address = node.to_string();
        return Err(Error::NoModule { address });
    }
    Ok(counters)
}
