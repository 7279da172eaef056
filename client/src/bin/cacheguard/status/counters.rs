//! The module's `INFO` counters, summed over the primaries.

use std::collections::BTreeMap;

use cacheguard_client::{Error, Node, Result, redis::cmd};

/// The fields of `INFO cacheguard`, less their prefix.
pub type Info = BTreeMap<String, u64>;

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
    /// Reloads that found another value, though nothing had invalidated the key.
    pub silent_changes: u64,
    pub info: Info,
}

impl Counters {
    pub fn sum<'a>(of_each: impl Iterator<Item = &'a Info>) -> Self {
        let mut info = Info::new();
        for (name, count) in of_each.flatten() {
            *info.entry(name.clone()).or_default() += count;
        }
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
            silent_changes: count("silent_changes"),
            info,
        }
    }
}

pub async fn read(node: &Node) -> Result<Info> {
    let section: String = node.query(cmd("INFO").arg("cacheguard")).await?;
    let counter = |line: &str| {
        let (name, count) = line.strip_prefix("cacheguard_")?.split_once(':')?;
        Some((name.to_owned(), count.parse().ok()?))
    };
    let counters: Info = section.lines().filter_map(counter).collect();
    if counters.is_empty() {
        let address = node.to_string();
        return Err(Error::NoModule { address });
    }
    Ok(counters)
}
