//! Finding guards, and summing up the shards of each.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Context;
use cacheguard_client::redis::{FromRedisValue, Value, cmd, from_redis_value};
use cacheguard_client::slot::{self, Shards};
use cacheguard_client::{Connection, Node, Request};

/// `users{7}` may be a filter in its own right. This many such names are the shards of one.
const FEWEST_SHARDS: usize = slot::COUNT as usize / 4;
const KEYS_A_SCAN: u32 = 1000;
const FILTERS_A_PIPELINE: usize = 1024;

type Key = Vec<u8>;

#[derive(Default, serde::Serialize)]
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
        let ask = |filter| Request::keyed("GUARD.INFO", filter).repeatable();
        for batch in filters.chunks(FILTERS_A_PIPELINE) {
            let requests: Vec<_> = batch.iter().map(ask).collect();
            for reply in connection.pipeline(&requests).await {
                let reply = reply.with_context(|| format!("cannot inspect {:?}", health.name))?;
                health.add(from_redis_value::<Option<_>>(reply)?.map(Info))?;
            }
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

    fn add(&mut self, info: Option<Info>) -> anyhow::Result<()> {
        let Some(mut info) = info else {
            self.note_fault(MISSING.into());
            return Ok(());
        };
        if !info.take::<bool>("blocking")? {
            let reason = info.take::<Option<String>>("reason")?;
            self.note_fault(reason.unwrap_or("unknown".into()));
        }
        self.items += info.take::<u64>("items")?;
        self.bytes += info.take::<u64>("bytes")?;
        self.estimated_error = self.estimated_error.max(info.take("estimated-error")?);
        self.rebuild_due |= info.take::<bool>("rebuild-due")?;
        self.rebuilding |= info.take::<bool>("rebuilding")?;
        Ok(())
    }

    fn note_fault(&mut self, reason: String) {
        *self.faults.entry(reason).or_default() += 1;
    }

    fn is_missing(&self) -> bool {
        self.faults.get(MISSING) == Some(&self.filters)
    }
}

struct Info(HashMap<String, Value>);

impl Info {
    fn take<T: FromRedisValue>(&mut self, field: &str) -> anyhow::Result<T> {
        let value = self.0.remove(field).unwrap_or(Value::Nil);
        from_redis_value(value).with_context(|| format!("unexpected {field} in GUARD.INFO"))
    }
}

/// A name stands for the filter of that name, or else for its shards.
pub async fn named(connection: &Connection, names: &[String]) -> anyhow::Result<Vec<Health>> {
    let mut guards = Vec::new();
    for name in names.iter().map(String::as_bytes) {
        let mut health = Health::of(connection, name, &[name.into()]).await?;
        if health.is_missing()
            && let Ok(shards) = Shards::new(name)
        {
            let sharded = Health::of_shards(connection, name, &shards).await?;
            health = if sharded.is_missing() {
                health
            } else {
                sharded
            };
        }
        guards.push(health);
    }
    Ok(guards)
}

pub async fn discover(connection: &Connection, primaries: &[Node]) -> anyhow::Result<Vec<Health>> {
    let mut families = BTreeMap::<Option<Key>, BTreeSet<Key>>::new();
    for node in primaries {
        for filter in scan(node).await? {
            let family = Shards::filter_of(&filter).map(Key::from);
            families.entry(family).or_default().insert(filter);
        }
    }
    let mut guards = Vec::new();
    for (family, filters) in families {
        if let Some(name) = family.filter(|_| filters.len() >= FEWEST_SHARDS) {
            guards.push(Health::of_shards(connection, &name, &Shards::new(&name)?).await?);
            continue;
        }
        for filter in filters {
            guards.push(Health::of(connection, &filter, std::slice::from_ref(&filter)).await?);
        }
    }
    guards.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(guards)
}

async fn scan(node: &Node) -> anyhow::Result<Vec<Key>> {
    let (mut cursor, mut filters) = (0, Vec::new());
    loop {
        let mut scan = cmd("SCAN");
        scan.arg(cursor)
            .arg(("TYPE", "cg-filter"))
            .arg(("COUNT", KEYS_A_SCAN));
        let (next, found): (u64, Vec<Key>) = node.query(&scan).await?;
        filters.extend(found);
        if next == 0 {
            return Ok(filters);
        }
        cursor = next;
    }
}
