//! Sends a load to Redis: `GUARD.REBUILD`, `GUARD.LOAD` and `GUARD.ARM`, for one filter or for one
//! per slot.

use anyhow::Context;
use cacheguard_client::redis::from_redis_value_ref;
use cacheguard_client::slot::{self, Shards};
use cacheguard_client::{Connection, Request};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use tokio::sync::mpsc::Receiver;

use super::chunk::Chunk;
use crate::guard_info::GuardInfo;
use crate::pipeline::{self, REQUESTS_PER_PIPELINE};

/// The server works on one chunk while the next is on its way.
const CHUNKS_IN_FLIGHT: usize = 3;
/// A shard's ids are gathered up to this size, so all shards together take about 32 MiB.
pub const SHARD_BUFFER_BYTES: usize = 1024;
const SMALLEST_SHARD: u64 = 64;
const DEFAULT_CAPACITY: u64 = 10_000;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Guard")]
pub struct GuardOptions {
    /// Shard the guard by slot, for cache keys that are this text and then the id
    #[arg(long, value_name = "TEXT")]
    key_prefix: Option<String>,
    /// What follows the id in those keys
    #[arg(long, value_name = "TEXT", requires = "key_prefix")]
    key_suffix: Option<String>,
    /// [default: as it is, or bloom]
    #[arg(long, value_parser = ["bloom", "cuckoo"], ignore_case = true)]
    kind: Option<String>,
    /// Room for this many ids before it grows [default: enough for the ids]
    #[arg(long, value_name = "N")]
    capacity: Option<u64>,
    /// The share of unknown ids that may pass, such as 0.001 [default: as it is]
    #[arg(long, value_name = "RATE")]
    error: Option<f64>,
    /// The classic Bloom layout, smallest at low error rates
    #[arg(long)]
    compact: bool,
    /// The set never changes: block on replicas and after recoveries too
    #[arg(long)]
    keep: bool,
    /// The follower to tie the guard to.
    #[arg(skip)]
    follower: Option<String>,
}

/// A new generation of a guard. Call `plan`, `begin` and `load`, then `arm` or `cancel`.
pub struct Rebuild<'a> {
    connection: Connection,
    guard_options: &'a GuardOptions,
    /// One filter, or one for each slot, in order.
    shards: Vec<Shard>,
}

struct Shard {
    key: Vec<u8>,
    old_items: u64,
    old_capacity: u64,
    was_armed: bool,
    token: Option<i64>,
}

impl<'a> Rebuild<'a> {
    /// Reads the current size of each shard. Changes nothing.
    pub async fn plan(
        connection: Connection,
        filter: &str,
        guard_options: &'a GuardOptions,
    ) -> anyhow::Result<Self> {
        let keys: Vec<Vec<u8>> = if guard_options.key_prefix.is_some() {
            let shards = Shards::new(filter)?;
            (0..slot::COUNT).map(|slot| shards.in_slot(slot)).collect()
        } else {
            vec![filter.into()]
        };
        let infos = GuardInfo::fetch(&connection, &keys).await?;
        let shards = keys.into_iter().zip(infos);
        let shards = shards.map(|(key, info)| Shard::new(key, info)).collect();
        Ok(Self {
            connection,
            guard_options,
            shards,
        })
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn old_items(&self) -> u64 {
        self.shards.iter().map(|shard| shard.old_items).sum()
    }

    /// Whether only a count of the ids can size the guard: no earlier load or option does.
    pub fn needs_count(&self) -> bool {
        self.guard_options.capacity.is_none() && !self.shards.iter().all(|shard| shard.was_armed)
    }

    /// About what the new generation will have room for.
    pub fn capacity(&self, expected: Option<u64>) -> u64 {
        let old = self
            .shards
            .iter()
            .map(|shard| shard.old_capacity)
            .sum::<u64>();
        self.guard_options
            .capacity
            .unwrap_or(old.max(expected.unwrap_or(0)))
    }

    /// Starts a rebuild of every shard, sized for about `expected` ids.
    pub async fn begin(&mut self, expected: Option<u64>) -> anyhow::Result<()> {
        let count = self.shards.len() as u64;
        let request = |shard| self.guard_options.request(shard, count, expected);
        let requests: Vec<_> = self.shards.iter().map(request).collect();
        let mut batches = pipeline::batches(&self.connection, &requests, REQUESTS_PER_PIPELINE);
        let mut shards = self.shards.iter_mut();
        while let Some(outcomes) = batches.next().await {
            // Keep every token of the batch before failing, so that `cancel` can use them.
            for (outcome, shard) in outcomes.iter().zip(&mut shards) {
                shard.token = outcome.iter().find_map(|t| from_redis_value_ref(t).ok());
            }
            outcomes
                .into_iter()
                .try_for_each(|outcome| outcome.map(drop))?;
        }
        Ok(())
    }

    /// Sends chunks until the channel closes.
    pub async fn load(
        &self,
        mut queue: Receiver<Chunk>,
        progress: &ProgressBar,
    ) -> anyhow::Result<()> {
        let mut buffers = vec![Vec::new(); self.shards.len()];
        let chunks = stream::poll_fn(|context| queue.poll_recv(context));
        let sends = chunks.map(|chunk| {
            progress.inc(chunk.count);
            self.send(self.distribute(chunk, &mut buffers))
        });
        let sent = sends.buffer_unordered(CHUNKS_IN_FLIGHT);
        sent.try_collect::<()>().await?;
        let rest = self.shards.iter().zip(&buffers);
        let rest = rest.filter(|(_, lines)| !lines.is_empty());
        self.send(rest.map(|(s, lines)| s.load(lines)).collect())
            .await
    }

    /// For a caller that picks each id's shard itself. Sends the chunks that have `least_bytes`,
    /// and leaves empty ones in their place.
    pub async fn load_shards(
        &self,
        chunks: &mut [Chunk],
        least_bytes: usize,
    ) -> anyhow::Result<()> {
        let full = (self.shards.iter().zip(chunks)).filter(|(_, chunk)| chunk.bytes >= least_bytes);
        let requests = full.flat_map(|(shard, chunk)| shard.load_chunk(&std::mem::take(chunk)));
        self.send(requests.collect()).await
    }

    async fn send(&self, requests: Vec<Request>) -> anyhow::Result<()> {
        Ok(pipeline::run(&self.connection, &requests).await?)
    }

    /// The requests for a chunk. When sharded, ids wait in their slot's buffer until it is full.
    fn distribute(&self, chunk: Chunk, buffers: &mut [Vec<u8>]) -> Vec<Request> {
        let Some(prefix) = &self.guard_options.key_prefix else {
            return self.shards[0].load_chunk(&chunk);
        };
        let suffix = self.guard_options.key_suffix.as_deref().unwrap_or_default();
        let mut key = prefix.clone().into_bytes();
        let mut slot_of = |id: &[u8]| {
            key.truncate(prefix.len());
            key.extend_from_slice(id);
            key.extend_from_slice(suffix.as_bytes());
            usize::from(slot::of(&key))
        };
        let adds = chunk.not_line_safe.iter();
        let mut requests: Vec<_> = adds.map(|id| self.shards[slot_of(id)].add(id)).collect();
        for line in chunk.lines.split_inclusive(|&byte| byte == b'\n') {
            let slot = slot_of(&line[..line.len() - 1]);
            buffers[slot].extend_from_slice(line);
            if buffers[slot].len() >= SHARD_BUFFER_BYTES {
                requests.push(self.shards[slot].load(&std::mem::take(&mut buffers[slot])));
            }
        }
        requests
    }

    /// Swaps the new generation in. `MINITEMS 0`, since the total is checked and a shard may be
    /// empty.
    pub async fn arm(&self) -> anyhow::Result<()> {
        let arm = |shard: &Shard| {
            let request = Request::keyed("GUARD.ARM", &shard.key).arg("TOKEN");
            let request = request.arg(shard.token).arg("MINITEMS").arg(0);
            let request = request.option("FOLLOWER", self.guard_options.follower.as_ref());
            request.arg(self.guard_options.keep.then_some("KEEP"))
        };
        let armed = self.send(self.shards.iter().map(arm).collect()).await;
        if armed.is_err() {
            self.cancel().await;
        }
        armed.context("the guard may still be the old one")
    }

    /// Frees the unfinished generations. If that fails, the next load frees them.
    pub async fn cancel(&self) {
        let cancel = |s: &Shard| Some(Request::keyed("GUARD.CANCEL", &s.key).arg(s.token?));
        let _ = self
            .send(self.shards.iter().filter_map(cancel).collect())
            .await;
    }
}

impl GuardOptions {
    /// Keeps the guard's kind. Its ids must go through `Rebuild::load_shards`.
    pub fn for_follower(name: &str, is_sharded: bool, error: Option<f64>) -> Self {
        Self {
            key_prefix: is_sharded.then(String::new),
            follower: Some(name.into()),
            error,
            ..Self::default()
        }
    }

    fn request(&self, shard: &Shard, shards: u64, expected: Option<u64>) -> Request {
        let capacity = self.capacity.map(|total| total.div_ceil(shards));
        let capacity = capacity.or_else(|| shard.capacity_for(expected, shards));
        Request::keyed("GUARD.REBUILD", &shard.key)
            .arg(&self.kind)
            .option("CAPACITY", capacity)
            .option("ERROR", self.error)
            .option("FOLLOWER", self.follower.as_ref())
            .arg(self.compact.then_some("COMPACT"))
            .arg(self.keep.then_some("KEEP"))
            .repeatable()
    }
}

impl Shard {
    fn new(key: Vec<u8>, info: Option<GuardInfo>) -> Self {
        Self {
            key,
            old_items: info.as_ref().map_or(0, |info| info.items),
            was_armed: (info.as_ref())
                .is_some_and(|info| info.reason.as_deref() != Some("never armed")),
            old_capacity: info
                .and_then(|info| info.capacity)
                .unwrap_or(DEFAULT_CAPACITY),
            token: None,
        }
    }

    /// The capacity to ask for, with headroom. `None` keeps the server's default, which would be
    /// too large for a shard.
    fn capacity_for(&self, expected: Option<u64>, shards: u64) -> Option<u64> {
        if shards == 1 {
            let wanted = expected.map(|ids| ids + ids / 10);
            return wanted.filter(|&wanted| wanted > self.old_capacity);
        }
        let share = expected.map_or(self.old_items, |ids| ids / shards);
        // Three standard deviations, since slots fill unevenly.
        Some((share + share / 10 + 3 * share.isqrt()).max(SMALLEST_SHARD))
    }

    fn load_chunk(&self, chunk: &Chunk) -> Vec<Request> {
        let adds = chunk.not_line_safe.iter().map(|id| self.add(id));
        adds.chain([self.load(&chunk.lines)]).collect()
    }

    fn load(&self, lines: &[u8]) -> Request {
        let request = Request::keyed("GUARD.LOAD", &self.key);
        request.arg(self.token).arg(lines).repeatable()
    }

    /// `GUARD.ADD` writes to the new generation as well as the old.
    fn add(&self, id: &[u8]) -> Request {
        Request::keyed("GUARD.ADD", &self.key).arg(id).repeatable()
    }
}
