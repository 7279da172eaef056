//! The follower's main loop. A session runs from the stored checkpoint until Redis or the database
//! fails.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use cacheguard_client::{Connection, Node};
use futures_util::FutureExt;
use tokio::time::timeout;

use super::binlog::{Binlog, FileIdentity, Gap, Position};
use super::cache::Cache;
use super::changes::{ResyncScope, Resyncs};
use super::checkpoint::{Checkpoint, Checkpoints, StoredCheckpoints};
use super::config::Config;
use super::schema::{Rules, Schema};
use super::translate::Translator;
use super::{Log, sweep};
use crate::exit::Exit;

const ROWS_PER_BATCH: u64 = 2048;
const EVENTS_PER_BATCH: usize = 16_384;
const CHECKPOINT_EVERY: Duration = Duration::from_millis(200);
/// An idle database sends heartbeats, so this much silence is a dead connection.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(30);

/// The state that is kept from one session to the next.
pub struct Follower<'a> {
    config: &'a Config,
    redis: cacheguard_client::Config,
    /// Knows a cluster's other nodes, should the one in the URL die.
    connection: Option<Connection>,
    log: Log,
    from_now: bool,
    schema: Option<Schema>,
    /// Set when the binlog can't be read from the stored checkpoint, with the reason.
    gap: Option<String>,
    /// How many sessions have written a checkpoint.
    pub sessions_begun: u64,
}

struct Session<'a, 'b> {
    follower: &'a mut Follower<'b>,
    schema: Schema,
    cache: Cache,
    checkpoints: Checkpoints,
    translator: Translator,
    /// The binlog's end when each table was last swept. Earlier events need no further sweep.
    swept_to: HashMap<(usize, ResyncScope), Position>,
    last_checkpoint: Option<Instant>,
}

impl<'a> Follower<'a> {
    pub fn new(
        config: &'a Config,
        redis: cacheguard_client::Config,
        from_now: bool,
        log: Log,
    ) -> Self {
        Self {
            config,
            redis,
            connection: None,
            log,
            from_now,
            schema: None,
            gap: None,
            sessions_begun: 0,
        }
    }

    /// Validates the configuration and the binlog privileges, and changes nothing.
    pub async fn check(&mut self) -> anyhow::Result<()> {
        let schema = self.read_schema().await?;
        self.open(&schema.read_at, None).await.map(drop)
    }

    async fn open(&self, at: &Position, identity: Option<FileIdentity>) -> anyhow::Result<Binlog> {
        with_timeout(Binlog::open(&self.config.source, at.clone(), identity)).await
    }

    async fn read_schema(&mut self) -> anyhow::Result<Schema> {
        let schema = with_timeout(Schema::read(self.config, self.schema.as_ref())).await?;
        for table in schema.tables.iter().filter(|_| self.schema.is_none()) {
            for cascade in &table.cascades {
                self.log.write(format!(
                    "changes cascade from {} to {}, unlogged: each will invalidate all its keys",
                    cascade.parent, table.name
                ));
            }
        }
        Ok(self.schema.insert(schema).clone())
    }

    /// Runs one session, until it fails.
    pub async fn follow(&mut self) -> anyhow::Result<Infallible> {
        let connection = match &self.connection {
            Some(connection) => connection.clone(),
            None => Connection::with_config(&self.redis).await?,
        };
        self.connection = Some(connection.clone());
        let (checkpoints, found) = Checkpoints::open(&connection, &self.config.name).await?;
        let session = Session {
            schema: self.read_schema().await?,
            cache: Cache::new(connection, self.config.settle, self.log),
            checkpoints,
            translator: Translator::default(),
            swept_to: HashMap::new(),
            last_checkpoint: None,
            follower: self,
        };
        let Err(error) = session.run(found).await;
        if let Some(gap) = error.downcast_ref::<Gap>() {
            self.gap = Some(gap.to_string());
            return Err(Exit::Unavailable.because(gap));
        }
        Err(error)
    }

    /// Call before exiting: with no follower to add new rows, armed guards would block them.
    pub async fn disarm_guards(&self) {
        let Some(connection) = &self.connection else {
            return;
        };
        let disarm = async {
            let nodes = connection.primaries().await?;
            let tables = self.schema.iter().flat_map(|schema| &schema.tables);
            for guard in tables.flat_map(|table| &table.guards) {
                sweep::disarm(connection, guard, &nodes).await?;
                self.log.write(format!(
                    "disarmed the guard {} before stopping",
                    guard.filter
                ));
            }
            anyhow::Ok(())
        };
        if let Err(error) = disarm.await {
            self.log
                .write(format!("guards may block new rows from now on: {error}"));
        }
    }
}

async fn with_timeout<T>(answer: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let answer = timeout(DATABASE_TIMEOUT, answer).await;
    answer.unwrap_or_else(|_| Err(Exit::Unavailable.because("the database has fallen silent")))
}

impl Session<'_, '_> {
    async fn run(mut self, found: StoredCheckpoints) -> anyhow::Result<Infallible> {
        let mut binlog = self.begin(found).await?;
        loop {
            self.read_batch(&mut binlog).await?;
            let changes = std::mem::take(&mut self.translator.changes);
            self.cache.apply(&changes).await?;
            if std::mem::take(&mut self.translator.saw_ddl) || !changes.resyncs.is_empty() {
                self.resync(changes.resyncs).await?;
            }
            if self
                .last_checkpoint
                .is_none_or(|at| at.elapsed() >= CHECKPOINT_EVERY)
            {
                self.checkpoint(&binlog).await?;
            }
        }
    }

    /// Opens the binlog, and sweeps the tables and nodes that no checkpoint covers.
    async fn begin(&mut self, found: StoredCheckpoints) -> anyhow::Result<Binlog> {
        let gap = self.follower.gap.clone();
        let Some(Checkpoint {
            resume_point,
            rules,
        }) = found.checkpoint.filter(|_| gap.is_none())
        else {
            let binlog = self.follower.open(&self.schema.read_at, None).await?;
            if gap.is_some() || !self.follower.from_now {
                let reason = gap.as_deref().unwrap_or("Redis has no checkpoint");
                self.sweep_everywhere(&self.resyncs_for_new_rules(&Rules::new(), reason))
                    .await?;
            }
            return Ok(binlog);
        };
        let binlog = self
            .follower
            .open(&resume_point.position, Some(resume_point.identity))
            .await?;
        if let Some(node) = found.nodes_without.first() {
            let resyncs =
                self.resyncs_for_new_rules(&Rules::new(), &format!("{node} has no checkpoint"));
            self.sweep(&resyncs, &found.nodes_without).await?;
        }
        let reason = "its columns or its configuration changed after the checkpoint";
        self.sweep_everywhere(&self.resyncs_for_new_rules(&rules, reason))
            .await?;
        Ok(binlog)
    }

    /// Waits for one event, then takes those already received. Stops early when a resync is needed.
    async fn read_batch(&mut self, binlog: &mut Binlog) -> anyhow::Result<()> {
        let mut event = with_timeout(binlog.next()).await?;
        for count in 1.. {
            let translator = &mut self.translator;
            translator.read(&event, &binlog.resume_point, &self.schema);
            translator.saw_ddl = translator.saw_ddl && binlog.end > self.schema.read_at;
            translator.changes.resyncs.retain(|&table, (scope, _)| {
                self.swept_to
                    .get(&(table, *scope))
                    .is_none_or(|to| binlog.end > *to)
            });
            let is_full = translator.changes.rows >= ROWS_PER_BATCH || count == EVENTS_PER_BATCH;
            if is_full || translator.saw_ddl || !translator.changes.resyncs.is_empty() {
                break;
            }
            match binlog.next().now_or_never() {
                Some(next) => event = next?,
                None => break,
            }
        }
        Ok(())
    }

    /// Reads the schema again, then sweeps these tables and any whose rules have changed.
    async fn resync(&mut self, mut resyncs: Resyncs) -> anyhow::Result<()> {
        let rules = self.schema.rules();
        let schema = self.follower.read_schema().await;
        if schema
            .as_ref()
            .is_err_and(|error| Exit::for_error(error) == Exit::Usage)
        {
            // The follower is about to stop, but the old keys can still be found.
            self.sweep_everywhere(&resyncs).await?;
        }
        self.schema = schema?;
        for (table, resync) in self.resyncs_for_new_rules(&rules, "the columns of its keys changed")
        {
            if resyncs.get(&table).is_none_or(|known| known.0 < resync.0) {
                resyncs.insert(table, resync);
            }
        }
        self.sweep_everywhere(&resyncs).await
    }

    fn resyncs_for_new_rules(&self, known: &Rules, reason: &str) -> Resyncs {
        let tables = self.schema.tables.iter().enumerate();
        tables
            .filter_map(|(at, table)| Some((at, (table.scope_of_new_rules(known)?, reason.into()))))
            .collect()
    }

    async fn sweep_everywhere(&mut self, resyncs: &Resyncs) -> anyhow::Result<()> {
        let nodes = self.cache.connection.primaries().await?;
        self.sweep(resyncs, &nodes).await?;
        for (&table, &(scope, _)) in resyncs {
            for answered in [ResyncScope::Keys, scope] {
                self.swept_to
                    .insert((table, answered), self.schema.read_at.clone());
            }
        }
        Ok(())
    }

    async fn sweep(&mut self, resyncs: &Resyncs, nodes: &[Node]) -> anyhow::Result<()> {
        let log = self.follower.log;
        let mut keys = Vec::new();
        for (&at, (scope, reason)) in resyncs {
            let table = &self.schema.tables[at];
            log.write(format!("sweeping {}: {reason}", table.name));
            keys.extend(&table.keys);
            for guard in table
                .guards
                .iter()
                .filter(|_| *scope == ResyncScope::KeysAndGuards)
            {
                sweep::disarm(&self.cache.connection, guard, nodes).await?;
                let filter = &guard.filter;
                log.write(format!(
                    "the guard {filter} is disarmed until `cacheguard load` is run"
                ));
            }
        }
        if !keys.is_empty() {
            // Wait out the settle window first: a key that the scan misses because it doesn't exist
            // yet could still be filled with an old row.
            tokio::time::sleep(self.cache.settle).await;
            let count = sweep::invalidate(&mut self.cache, &keys, nodes).await?;
            log.write(format!("swept {count} keys"));
        }
        Ok(())
    }

    async fn checkpoint(&mut self, binlog: &Binlog) -> anyhow::Result<()> {
        let Some(resume_point) = self
            .translator
            .oldest_prepared_xa()
            .or(binlog.resume_point.as_ref())
        else {
            return Ok(());
        };
        let checkpoint = Checkpoint {
            resume_point: resume_point.clone(),
            rules: self.schema.rules(),
        };
        self.checkpoints.store(&checkpoint, &mut self.cache).await?;
        if self.last_checkpoint.replace(Instant::now()).is_none() {
            let follower = &mut self.follower;
            follower
                .log
                .write(format!("following from {}", resume_point.position));
            (follower.from_now, follower.gap) = (false, None);
            follower.sessions_begun += 1;
        }
        Ok(())
    }
}
