//! Builds a guard from its tables, or from its own query, with the parts of `cacheguard load`.
//!
//! The query gives columns, not items. They go through the same templates as the log's rows, so
//! the two can't spell an item differently.

use std::time::Duration;

use anyhow::{Context, anyhow};
use cacheguard_client::slot;
use tokio::sync::mpsc::{self, Receiver};

use crate::follow::config::{self, Config};
use crate::follow::schema::{Entry, Guard, Schema};
use crate::follow::session::Shared;
use crate::follow::template::{ShownRow, Unreadable};
use crate::follow::value::unhex;
use crate::load::{Chunk, GuardOptions, QUEUED_CHUNKS, Query, Rebuild, SHARD_BUFFER_BYTES};

const LONGEST_WAIT_FOR_TRANSACTIONS: Duration = Duration::from_secs(300);

/// A query for some of a guard's rows.
struct Scan<'a> {
    guard: &'a Guard,
    sql: String,
    /// Whether a row is the guard's fields in hex, with commas between. If not, it is one value.
    is_encoded: bool,
}

/// Has the database check each query that a build would run.
pub async fn check_queries(config: &Config, schema: &Schema) -> anyhow::Result<()> {
    for wanted in config.guards().filter(|guard| guard.query.is_some()) {
        for scan in Scan::all(wanted, schema) {
            let prepared = scan.prepare(config).await.map(drop);
            prepared.with_context(|| format!("the query of the guard {}", wanted.filter))?;
        }
    }
    Ok(())
}

/// Returns the number of rows.
pub async fn run(shared: &Shared<'_>, wanted: &config::Guard, is_due: bool) -> anyhow::Result<u64> {
    let options =
        GuardOptions::for_follower(&shared.config.name, wanted.shard_by.is_some(), wanted.error);
    let connection = shared.cache.connection.clone();
    let mut rebuild = Rebuild::plan(connection, &wanted.filter, &options).await?;
    let filled = fill(shared, wanted, &mut rebuild, is_due).await;
    match filled {
        Ok(_) => rebuild.arm().await?,
        Err(_) => rebuild.cancel().await,
    }
    filled
}

async fn fill(
    shared: &Shared<'_>,
    wanted: &config::Guard,
    rebuild: &mut Rebuild<'_>,
    is_due: bool,
) -> anyhow::Result<u64> {
    let schema = shared.schema();
    let scans = Scan::all(wanted, &schema);
    let mut expected = (is_due || rebuild.needs_count()).then_some(0);
    for scan in &scans {
        if let Some(expected) = &mut expected {
            // With room to grow by half, a growing table is scanned ever less often.
            *expected += scan.prepare(shared.config).await?.count().await? * 3 / 2;
        }
    }
    rebuild.begin(expected).await?;
    // The schema may have changed before there was a rebuild for the sweep to cancel.
    anyhow::ensure!(
        schema.rules() == shared.schema().rules(),
        "its table has changed"
    );
    shared.next_ids.add_again(shared, &wanted.filter).await?;
    let mut rows = 0;
    for scan in &scans {
        let query = scan.prepare(shared.config).await?;
        let (chunks, queue) = mpsc::channel(QUEUED_CHUNKS);
        let first = Chunk::first(rebuild.capacity(expected));
        let read = async move { query.read(first, &chunks).await };
        rows += tokio::try_join!(read, scan.load(queue, rebuild))?.1;
    }
    Ok(rows)
}

impl<'a> Scan<'a> {
    fn all(wanted: &config::Guard, schema: &'a Schema) -> Vec<Self> {
        let parts = (schema.guards()).filter(|(_, guard)| guard.filter == wanted.filter);
        let scans = parts.map(|(table, guard)| {
            let fields: Vec<_> = guard.fields().map(|field| field.hex_sql.as_str()).collect();
            let present: Vec<_> = guard.fields().map(|field| field.quoted.as_str()).collect();
            let of_table = format!(
                "SELECT concat({}, ',') AS fields FROM {} WHERE {} IS NOT NULL",
                fields.join(", ',', "),
                table.quoted,
                present.join(" IS NOT NULL AND ")
            );
            Self {
                guard,
                sql: wanted.query.clone().unwrap_or(of_table),
                is_encoded: wanted.query.is_none(),
            }
        });
        let count = wanted.query.as_ref().map_or(usize::MAX, |_| 1);
        scans.take(count).collect()
    }

    async fn prepare(&self, config: &Config) -> anyhow::Result<Query> {
        Query::prepare(&config.url, &self.sql, LONGEST_WAIT_FOR_TRANSACTIONS, true).await
    }

    /// Sends the items of the rows in `queue`, and counts them.
    async fn load(&self, mut queue: Receiver<Chunk>, rebuild: &Rebuild<'_>) -> anyhow::Result<u64> {
        let mut shards: Vec<_> = (0..rebuild.shard_count())
            .map(|_| Chunk::default())
            .collect();
        let mut count = 0;
        while let Some(rows) = queue.recv().await {
            for row in rows.ids() {
                let entry = self.entry(row).ok().flatten();
                let [filter, item] = entry.ok_or_else(|| anyhow!("a row is unreadable"))?;
                let shard = self.guard.shards.as_ref().map_or(0, |_| slot::of(&filter));
                shards[usize::from(shard)].push(&item);
            }
            count += rows.count;
            rebuild.load_shards(&mut shards, SHARD_BUFFER_BYTES).await?;
        }
        rebuild.load_shards(&mut shards, 1).await?;
        Ok(count)
    }

    fn entry(&self, row: &[u8]) -> Result<Option<Entry>, Unreadable> {
        let names = self.guard.fields().map(|field| field.name.as_str());
        if !self.is_encoded {
            return self
                .guard
                .entry(&ShownRow(names.map(|name| (name, Some(row))).collect()));
        }
        let values = row
            .split(|&byte| byte == b',')
            .map(|hex| unhex(hex).collect());
        let values: Vec<Vec<u8>> = values.collect();
        let values = values.iter().map(|value| Some(value.as_slice()));
        self.guard.entry(&ShownRow(names.zip(values).collect()))
    }
}
