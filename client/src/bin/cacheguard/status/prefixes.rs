//! The counters of `CACHE.STATS`, by key prefix.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use cacheguard_client::redis::{Value, cmd};
use cacheguard_client::{Error, Node};

use super::text::printable;
use crate::guard_info::take;

// No real prefix has a colon.
const NO_PREFIX: &str = ":none";
const OTHER_PREFIXES: &str = ":other";

#[derive(Default, serde::Serialize)]
pub struct Prefix {
    /// Escaped, and never empty.
    pub prefix: String,
    pub hits: u64,
    pub loads: u64,
    /// Of all its loads together.
    pub load_ms: u64,
    pub blocked: u64,
    pub refused_fills: u64,
    pub silent_changes: u64,
}

impl Prefix {
    pub fn reads(&self) -> u64 {
        self.hits + self.loads + self.blocked + self.refused_fills
    }

    pub fn mean_load_ms(&self) -> Option<f64> {
        (self.loads > 0).then(|| self.load_ms as f64 / self.loads as f64)
    }

    fn parse(mut fields: HashMap<String, Value>) -> anyhow::Result<Self> {
        let prefix = match take::<Option<Vec<u8>>>(&mut fields, "prefix")?.as_deref() {
            None => OTHER_PREFIXES.into(),
            Some([]) => NO_PREFIX.into(),
            // In a table, a space would look like padding.
            Some(bytes) => printable(bytes).replace(' ', r"\x20"),
        };
        Ok(Self {
            prefix,
            hits: take(&mut fields, "hits")?,
            loads: take(&mut fields, "loads")?,
            load_ms: take(&mut fields, "load-ms")?,
            blocked: take(&mut fields, "blocked")?,
            refused_fills: take(&mut fields, "refused-fills")?,
            silent_changes: take(&mut fields, "silent-changes")?,
        })
    }
}

pub async fn read(node: &Node) -> anyhow::Result<Vec<Prefix>> {
    let rows: Vec<_> = match node.query(&cmd("CACHE.STATS")).await {
        // A health check must go on working with a module or an ACL from before the command.
        Err(Error::NoModule { .. }) => Vec::new(),
        Err(error) if error.code() == Some("NOPERM") => Vec::new(),
        rows => rows?,
    };
    rows.into_iter().map(Prefix::parse).collect()
}

/// One row for each prefix, the busiest first.
pub fn sum<'a>(rows: impl Iterator<Item = &'a Prefix>) -> Vec<Prefix> {
    let mut sums = BTreeMap::<_, Prefix>::new();
    for row in rows {
        let sum = sums.entry(&row.prefix).or_default();
        sum.prefix.clone_from(&row.prefix);
        sum.hits += row.hits;
        sum.loads += row.loads;
        sum.load_ms += row.load_ms;
        sum.blocked += row.blocked;
        sum.refused_fills += row.refused_fills;
        sum.silent_changes += row.silent_changes;
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|sum| Reverse(sum.reads()));
    sums
}
