//! A session runs from the stored checkpoint until Redis or the database fails. Beside its main
//! loop run the `monitor`, the `heartbeat` and the care of the `guards`, all on one thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cacheguard_client::{Connection, Node};
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::{sleep, timeout};

use super::cache::Cache;
use super::changes::{ResyncScope, Resyncs};
use super::checkpoint::{Checkpoint, Checkpoints};
use super::config::Config;
use super::guards::{self, NextIds};
use super::lag::Lag;
use super::position::{Gap, Position};
use super::primaries::Primaries;
use super::schema::{Rules, Schema};
use super::source::{Database, Reader, with_timeout};
use super::visibility::{Batch, Invisible, Snapshot};
use super::{Log, heartbeat, monitor, sweep};
use crate::exit::Exit;

const ROWS_PER_BATCH: u64 = 2048;
const EVENTS_PER_BATCH: usize = 16_384;
const CHECKPOINT_EVERY: Duration = Duration::from_millis(200);
/// How often to ask whether a transaction has become visible.
const VISIBILITY_POLL: Duration = Duration::from_millis(10);

/// The state that is kept from one session to the next.
pub struct Follower<'a> {
    config: &'a Config,
    redis: cacheguard_client::Config,
    /// Knows a cluster's other nodes, should the one in the URL die.
    connection: Option<Connection>,
    log: Log,
    from_now: bool,
    schema: Option<Rc<Schema>>,
    /// Set when the log can't be read from the stored checkpoint, with the reason.
    gap: Option<String>,
    /// How many sessions have written a checkpoint.
    pub sessions_begun: u64,
}

/// What the parts of a session have in common.
pub struct Shared<'a> {
    pub config: &'a Config,
    pub log: Log,
    pub cache: Cache,
    pub primaries: Primaries,
    pub lag: RefCell<Lag>,
    pub next_ids: NextIds,
    /// Whether it began at a checkpoint, and so replays whatever a recovery has lost.
    pub is_resumed: bool,
    /// Whether every primary took the last heartbeat.
    pub is_heard: Cell<bool>,
    /// Asks the main loop to read the schema again.
    pub schema_changed: Cell<bool>,
    schema: RefCell<Rc<Schema>>,
}

struct Session<'a, 'b, D: Database> {
    follower: &'a mut Follower<'b>,
    shared: &'a Shared<'b>,
    database: D,
    reader: D::Reader,
    checkpoints: Checkpoints,
    /// The latest that was asked for. In a backlog, one shows many batches.
    snapshot: Snapshot,
    invisible: Invisible,
    /// The log's end when each table was last swept. Earlier events need no further sweep.
    swept_to: HashMap<(usize, ResyncScope), Position>,
    last_checkpoint: Option<Instant>,
}

impl Shared<'_> {
    pub fn schema(&self) -> Rc<Schema> {
        self.schema.borrow().clone()
    }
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

    /// Validates the configuration and the privileges, and changes nothing.
    pub async fn check<D: Database>(&mut self) -> anyhow::Result<()> {
        let mut database = with_timeout(D::connect(self.config)).await?;
        let schema = self.read_schema(&mut database).await?;
        with_timeout(database.check(self.config)).await?;
        with_timeout(guards::check_queries(self.config, &schema)).await
    }

    async fn read_schema(&mut self, database: &mut impl Database) -> anyhow::Result<Rc<Schema>> {
        let before = self.schema.as_deref();
        let schema = with_timeout(database.read_schema(self.config, before)).await?;
        if before.is_none() {
            with_timeout(database.advise(&schema, self.log)).await?;
        }
        Ok(self.schema.insert(schema.into()).clone())
    }

    /// Runs one session, until it fails.
    pub async fn follow<D: Database>(&mut self) -> anyhow::Result<Infallible> {
        let Err(error) = self.run_session::<D>().await;
        if let Some(gap) = error.downcast_ref::<Gap>() {
            self.gap = Some(gap.to_string());
            return Err(Exit::Unavailable.because(gap));
        }
        Err(error)
    }

    async fn run_session<D: Database>(&mut self) -> anyhow::Result<Infallible> {
        let (config, log) = (self.config, self.log);
        let connection = match &self.connection {
            Some(connection) => connection.clone(),
            None => Connection::with_config(&self.redis).await?,
        };
        self.connection = Some(connection.clone());
        let primaries = Primaries::new(&connection).await?;
        let nodes = primaries.unchanged().await?;
        let (checkpoints, found) = Checkpoints::open(&connection, &config.name, nodes).await?;
        let mut database = with_timeout(D::connect(config)).await?;
        let schema = self.read_schema(&mut database).await?;
        let server = with_timeout(database.identify()).await?;
        let checkpoint = found.checkpoint.filter(|_| self.gap.is_none());
        let (from, rules) = checkpoint.map(|at| (at.resume_point, at.rules)).unzip();
        let reader = database.open_log(config, from, log).await?;
        let shared = Shared {
            config,
            log,
            cache: Cache::new(connection, config.settle, log),
            primaries,
            lag: Lag::new().into(),
            next_ids: NextIds::default(),
            is_resumed: rules.is_some(),
            is_heard: false.into(),
            schema_changed: false.into(),
            schema: schema.into(),
        };
        let session = Session {
            follower: self,
            shared: &shared,
            snapshot: with_timeout(database.snapshot()).await?,
            database,
            reader,
            checkpoints,
            invisible: Invisible::default(),
            swept_to: HashMap::new(),
            last_checkpoint: None,
        };
        // The next session finds out whether such a fault will last.
        let retry = |error| Exit::Unavailable.because(format!("{error:#}"));
        tokio::select! {
            ended = session.run(rules, &found.nodes_without) => ended,
            ended = monitor::watch::<D>(&shared, &server).map_err(retry) => ended,
            ended = heartbeat::send(&shared).map_err(retry) => ended,
            never = guards::keep(&shared) => match never {},
        }
    }
}

impl<D: Database> Session<'_, '_, D> {
    async fn run(mut self, rules: Option<Rules>, bare: &[Node]) -> anyhow::Result<Infallible> {
        self.sweep_what_no_checkpoint_covers(rules, bare).await?;
        loop {
            let batch = self.read_batch().await?;
            self.apply(batch).await?;
            let end = self.reader.end().clone();
            self.shared.lag.borrow_mut().note_applied(end);
            if (self.last_checkpoint).is_none_or(|at| at.elapsed() >= CHECKPOINT_EVERY) {
                self.checkpoint().await?;
            }
        }
    }

    /// `rules` are the checkpoint's, if there is one. The `bare` nodes lack it.
    async fn sweep_what_no_checkpoint_covers(
        &mut self,
        rules: Option<Rules>,
        bare: &[Node],
    ) -> anyhow::Result<()> {
        let schema = self.shared.schema();
        let everything = |reason: &str| schema.resyncs_since(&Rules::new(), reason);
        let resyncs = match (rules, &self.follower.gap) {
            (Some(rules), _) => {
                if let Some(node) = bare.first() {
                    let resyncs = everything(&format!("{node} has no checkpoint"));
                    sweep::run(self.shared, &resyncs, bare).await?;
                }
                let reason = "its definition or its configuration changed after the checkpoint";
                schema.resyncs_since(&rules, reason)
            }
            (None, Some(gap)) => everything(gap),
            (None, None) if self.follower.from_now => return Ok(()),
            (None, None) => everything("Redis has no checkpoint"),
        };
        self.sweep(&resyncs).await
    }

    /// Waits a little for one event, then takes those already received. Stops early when a resync
    /// is needed.
    async fn read_batch(&mut self) -> anyhow::Result<Batch> {
        let (schema, reader) = (self.shared.schema(), &mut self.reader);
        let mut batch = Batch {
            start: reader.resume_point(),
            ..Batch::default()
        };
        let patience = (self.invisible.oldest()).map_or(CHECKPOINT_EVERY, |_| VISIBILITY_POLL);
        for count in 0..EVENTS_PER_BATCH {
            let changes = &mut batch.changes;
            let rows_before = changes.rows;
            let read = reader.read(&schema, changes);
            let outcome = match count {
                0 => timeout(patience, read).await.ok(),
                _ => read.now_or_never(),
            };
            let Some(outcome) = outcome else { break };
            outcome?;
            let end = reader.end();
            changes.schema_changed &= *end > schema.read_at;
            changes.resyncs.retain(|&table, (scope, _)| {
                (self.swept_to.get(&(table, *scope))).is_none_or(|to| end > to)
            });
            if changes.rows > rows_before || !changes.resyncs.is_empty() {
                batch.end.clone_from(end);
                let last = batch.transactions.last().copied();
                (batch.transactions).extend(reader.transaction().filter(|id| Some(*id) != last));
            }
            if changes.rows >= ROWS_PER_BATCH || changes.needs_schema() {
                break;
            }
        }
        Ok(batch)
    }

    async fn apply(&mut self, mut batch: Batch) -> anyhow::Result<()> {
        if self.invisible.oldest().is_some() || !self.snapshot.shows(&batch) {
            self.apply_what_is_visible_now().await?;
        }
        self.shared.cache.apply(&batch.changes).await?;
        // A sweep is too slow to run twice, so it waits.
        while self.invisible.is_full()
            || !batch.changes.resyncs.is_empty() && !self.snapshot.shows(&batch)
        {
            sleep(VISIBILITY_POLL).await;
            self.apply_what_is_visible_now().await?;
            if self.snapshot.shows(&batch) {
                self.shared.cache.apply(&batch.changes).await?;
                break;
            }
        }
        if self.shared.schema_changed.take() || batch.changes.needs_schema() {
            self.resync(std::mem::take(&mut batch.changes.resyncs))
                .await?;
        }
        if !self.snapshot.shows(&batch) {
            self.invisible.push(batch);
        }
        Ok(())
    }

    async fn apply_what_is_visible_now(&mut self) -> anyhow::Result<()> {
        self.snapshot = with_timeout(self.database.snapshot()).await?;
        let visible = self.invisible.take_visible(&self.snapshot);
        Ok(self.shared.cache.apply(&visible).await?)
    }

    /// Reads the schema again, then sweeps these tables and any whose rules have changed.
    async fn resync(&mut self, mut resyncs: Resyncs) -> anyhow::Result<()> {
        let before = self.shared.schema();
        let schema = self.follower.read_schema(&mut self.database).await;
        if (schema.as_ref()).is_err_and(|error| Exit::for_error(error) == Exit::Usage) {
            // The follower is about to stop, but the old keys can still be found.
            let reason = "the configuration no longer fits the database";
            self.sweep(&before.resyncs_since(&Rules::new(), reason))
                .await?;
        }
        let schema = schema?;
        for (table, resync) in schema.resyncs_since(&before.rules(), "its definition changed") {
            if resyncs.get(&table).is_none_or(|known| known.0 < resync.0) {
                resyncs.insert(table, resync);
            }
        }
        self.shared.schema.replace(schema);
        self.sweep(&resyncs).await
    }

    async fn sweep(&mut self, resyncs: &Resyncs) -> anyhow::Result<()> {
        let nodes = self.shared.primaries.unchanged().await?;
        sweep::run(self.shared, resyncs, &nodes).await?;
        let read_at = &self.shared.schema().read_at;
        for (&table, &(scope, _)) in resyncs {
            for answered in [ResyncScope::Keys, scope] {
                self.swept_to.insert((table, answered), read_at.clone());
            }
        }
        Ok(())
    }

    async fn checkpoint(&mut self) -> anyhow::Result<()> {
        let resume_point = match self.invisible.oldest() {
            Some(batch) => batch.start.clone(),
            None => self.reader.resume_point(),
        };
        let Some(resume_point) = resume_point else {
            return Ok(());
        };
        let checkpoint = Checkpoint {
            resume_point,
            rules: self.shared.schema().rules(),
        };
        self.checkpoints.store(&checkpoint, self.shared).await?;
        let position = &checkpoint.resume_point.position;
        self.reader.checkpointed(position);
        if self.last_checkpoint.replace(Instant::now()).is_none() {
            let follower = &mut self.follower;
            follower.log.write(format!("following from {position}"));
            (follower.from_now, follower.gap) = (false, None);
            follower.sessions_begun += 1;
        }
        Ok(())
    }
}
