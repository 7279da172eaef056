//! Finds guards, and sums up the health of each one's shards.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use cacheguard_client::slot::{self, Shards};
use cacheguard_client::{Connection, Node};

use crate::guard_info::GuardInfo;
use crate::scan::Scan;

/// `users{7}` may be an ordinary filter. Only this many such names count as a sharded guard.
const FEWEST_SHARDS: usize = slot::COUNT as usize / 4;
const KEYS_PER_SCAN: usize = 1000;

type Key = Vec<u8>;

/// A guard to inspect.
#[derive(Clone)]
pub struct Guard {
    pub key: Key,
    layout: Layout,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Single,
    Sharded,
    /// It is tried as a single filter, then as a sharded guard.
    Unknown,
}

/// One guard's row of the report.
#[derive(Clone, Default, serde::Serialize)]
pub struct Health {
    pub name: String,
    /// Whether every one of its filters blocks.
    pub blocking: bool,
    /// One, or a shard for each slot.
    pub filters: usize,
    /// How many of its filters don't block, by reason.
    pub faults: BTreeMap<String, usize>,
    pub items: u64,
    pub bytes: u64,
    /// The worst among its filters.
    pub estimated_error: f64,
    pub rebuild_due: bool,
    pub rebuilding: bool,
}

const MISSING: &str = "missing";

impl Health {
    async fn of(connection: &Connection, name: &[u8], filters: &[Key]) -> anyhow::Result<Self> {
        let mut health = Self {
            name: String::from_utf8_lossy(name).into(),
            filters: filters.len(),
            ..Self::default()
        };
        let infos = GuardInfo::fetch(connection, filters).await;
        for info in infos.with_context(|| format!("cannot inspect {:?}", health.name))? {
            health.add(info);
        }
        health.blocking = health.faults.is_empty();
        Ok(health)
    }

    async fn of_shards(
        connection: &Connection,
        name: &[u8],
        shards: &Shards,
    ) -> anyhow::Result<Self> {
        let filters: Vec<_> = (0..slot::COUNT).map(|slot| shards.in_slot(slot)).collect();
        Self::of(connection, name, &filters).await
    }

    fn add(&mut self, info: Option<GuardInfo>) {
        let Some(info) = info else {
            return self.note_fault(MISSING.into());
        };
        if !info.blocking {
            self.note_fault(info.reason.unwrap_or("unknown".into()));
        }
        self.items += info.items;
        self.bytes += info.bytes;
        self.estimated_error = self.estimated_error.max(info.estimated_error);
        self.rebuild_due |= info.rebuild_due;
        self.rebuilding |= info.rebuilding;
    }

    fn note_fault(&mut self, reason: String) {
        *self.faults.entry(reason).or_default() += 1;
    }

    fn is_missing(&self) -> bool {
        self.faults.get(MISSING) == Some(&self.filters)
    }
}

impl Guard {
    pub fn named(name: &str) -> Self {
        Self {
            key: name.into(),
            layout: Layout::Unknown,
        }
    }

    pub async fn inspect(&self, connection: &Connection) -> anyhow::Result<Health> {
        let name = &self.key;
        if self.layout == Layout::Sharded {
            return Health::of_shards(connection, name, &Shards::new(name)?).await;
        }
        let single = Health::of(connection, name, std::slice::from_ref(name)).await?;
        if self.layout == Layout::Unknown
            && single.is_missing()
            && let Ok(shards) = Shards::new(name)
        {
            let sharded = Health::of_shards(connection, name, &shards).await?;
            if !sharded.is_missing() {
                return Ok(sharded);
            }
        }
        Ok(single)
    }
}

/// Scans the primaries for filters. In order of name.
pub async fn discover(primaries: &[Node]) -> anyhow::Result<Vec<Guard>> {
    let mut families = BTreeMap::<Option<Key>, BTreeSet<Key>>::new();
    for node in primaries {
        let mut scan = Scan::new(node, ("TYPE", "cg-filter"), KEYS_PER_SCAN);
        while let Some(filters) = scan.next_page().await? {
            for filter in filters {
                let family = Shards::filter_of(&filter).map(Key::from);
                families.entry(family).or_default().insert(filter);
            }
        }
    }
    let mut guards = Vec::new();
    for (family, filters) in families {
        let (keys, layout) = match family.filter(|_| filters.len() >= FEWEST_SHARDS) {
            Some(name) => ([name].into(), Layout::Sharded),
            None => (filters, Layout::Single),
        };
        guards.extend(keys.into_iter().map(|key| Guard { key, layout }));
    }
    guards.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(guards)
}
