//! Keeps the guards of the configuration armed, and tied to this follower.

mod build;
mod next_ids;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Context;
use cacheguard_client::Request;
use cacheguard_client::slot::{self, Shards};
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::session::Shared;
use super::{QuietLog, config};
use crate::followers::LAG_LIMIT;
use crate::guard_info::GuardInfo;
use crate::pipeline;
pub use build::check_queries;
pub use next_ids::NextIds;

const INSPECT_EVERY: Duration = Duration::from_secs(1);
const CATCH_UP_POLL: Duration = Duration::from_millis(50);
/// So all of a sharded guard is seen in about a minute.
const SHARDS_PER_INSPECTION: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Another's rebuild that stands still for this long is taken for abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(3);

/// Values of `reason` in `GUARD.INFO`.
const SWITCHED_OFF: &str = "disarmed by GUARD.DISARM";
const RECOVERY: &str = "recovery";
const FOLLOWER_BEHIND: &str = "its follower is down or behind";

/// Looks after one guard for one session.
struct Keeper<'a> {
    shared: &'a Shared<'a>,
    guard: &'a config::Guard,
    filters: Vec<Vec<u8>>,
    log: QuietLog,
    /// A recovery that shows only after the first inspection has not been replayed.
    has_inspected: bool,
    last_build: Option<Instant>,
    pause: Duration,
    /// The items in another's rebuild, and since when there have been that many.
    other_rebuild: Option<(u64, Instant)>,
}

/// What some of a guard's filters need.
#[derive(Default)]
struct Needs {
    /// Those that are whole, but untied or disarmed by a recovery.
    arm: Vec<Vec<u8>>,
    /// Why it must be built.
    build: Option<String>,
    is_due: bool,
    is_switched_off: bool,
    rebuild_items: Option<u64>,
}

/// The guard's key, or its shards in order of slot.
pub fn filters(filter: &str, is_sharded: bool) -> anyhow::Result<Vec<Vec<u8>>> {
    if !is_sharded {
        return Ok(vec![filter.into()]);
    }
    let shards = Shards::new(filter)?;
    Ok((0..slot::COUNT).map(|slot| shards.in_slot(slot)).collect())
}

/// Disarms a filter that may lack rows. Unlike a person's `GUARD.DISARM`, a build undoes this.
pub fn disarm_request(filter: &[u8]) -> Request {
    Request::keyed("GUARD.DISARM", filter).arg("REBUILD")
}

pub async fn keep(shared: &Shared<'_>) -> Infallible {
    // One scan at a time is enough load for the database.
    let scanning = Mutex::new(());
    join_all(
        shared
            .config
            .guards()
            .map(|guard| Keeper::new(shared, guard).run(&scanning)),
    )
    .await;
    std::future::pending().await
}

impl<'a> Keeper<'a> {
    fn new(shared: &'a Shared<'a>, guard: &'a config::Guard) -> Self {
        let filters = filters(&guard.filter, guard.shard_by.is_some());
        Self {
            shared,
            guard,
            filters: filters.expect("the configuration was checked"),
            log: shared.log.without_repeats(),
            has_inspected: false,
            last_build: None,
            pause: FIRST_PAUSE,
            other_rebuild: None,
        }
    }

    async fn run(mut self, scanning: &Mutex<()>) {
        let starts = (0..self.filters.len()).step_by(SHARDS_PER_INSPECTION);
        for start in starts.cycle() {
            while !self.shared.is_heard.get() || self.shared.lag.borrow().get() >= LAG_LIMIT {
                sleep(CATCH_UP_POLL).await;
            }
            if let Err(error) = self.tend(start, scanning).await {
                let filter = &self.guard.filter;
                self.log
                    .write(format!("the guard {filter}: {error:#}; trying again"));
            }
            sleep(INSPECT_EVERY).await;
        }
    }

    /// Looks at the shards from `start`, and at all of them only if those need something.
    async fn tend(&mut self, start: usize, scanning: &Mutex<()>) -> anyhow::Result<()> {
        if self.has_inspected && self.filters.len() > 1 {
            let sample = self.inspect(start..start + SHARDS_PER_INSPECTION).await?;
            if sample.arm.is_empty() && self.reason_to_build(&sample).is_none() {
                return Ok(());
            }
        }
        let needs = self.inspect(0..self.filters.len()).await?;
        self.arm(&needs.arm).await?;
        self.has_inspected = true;
        if self.reason_to_build(&needs).is_none() || self.yields_to_other_rebuild(&needs) {
            return Ok(());
        }
        // Rather than wait for a turn, look again later: a person may disarm it meanwhile.
        let Ok(_turn) = scanning.try_lock() else {
            return Ok(());
        };
        self.build(&needs).await.context("cannot build it")
    }

    async fn inspect(&mut self, range: std::ops::Range<usize>) -> anyhow::Result<Needs> {
        let (filters, name) = (&self.filters[range], &self.shared.config.name);
        let infos = GuardInfo::fetch(&self.shared.cache.connection, filters).await?;
        // The log has no adds that the application made for other tables.
        let is_all_in_log = self.guard.build && self.guard.query.is_none();
        let is_replayed = is_all_in_log && self.shared.is_resumed && !self.has_inspected;
        let (mut needs, mut due) = (Needs::default(), 0);
        for (filter, info) in filters.iter().zip(infos) {
            let Some(info) = info else {
                needs.build = Some("missing".into());
                continue;
            };
            if info.rebuilding {
                *needs.rebuild_items.get_or_insert(0) += info.rebuild_items;
            }
            match (info.reason.as_deref(), &info.follower) {
                (Some(SWITCHED_OFF), _) => needs.is_switched_off = true,
                (None | Some(FOLLOWER_BEHIND), Some(other)) if other != name => {
                    self.log.write(format!(
                        "the guard {} is tied to the follower {other}; only one may keep it",
                        self.guard.filter
                    ));
                }
                (None | Some(FOLLOWER_BEHIND), Some(_)) => due += usize::from(info.rebuild_due),
                (None, None) => needs.arm.push(filter.clone()),
                (Some(RECOVERY), Some(tied)) if tied == name && is_replayed => {
                    needs.arm.push(filter.clone());
                }
                (Some(reason), _) => needs.build = Some(reason.into()),
            }
        }
        // Shards are small, so a few outgrow their room long before the guard does.
        needs.is_due = due * 4 >= filters.len();
        Ok(needs)
    }

    async fn arm(&mut self, filters: &[Vec<u8>]) -> anyhow::Result<()> {
        if filters.is_empty() {
            return Ok(());
        }
        let Shared {
            config,
            cache,
            primaries,
            log,
            ..
        } = self.shared;
        primaries.unchanged().await?;
        let options = ("FOLLOWER", &config.name, "MINITEMS", 0);
        let arm = |filter| Request::keyed("GUARD.ARM", filter).arg(options);
        let requests: Vec<_> = filters.iter().map(arm).collect();
        pipeline::run(&cache.connection, &requests).await?;
        log.write(format!(
            "the guard {} is armed, with no scan",
            self.guard.filter
        ));
        Ok(())
    }

    /// `None` as well while it may not be built.
    fn reason_to_build<'n>(&self, needs: &'n Needs) -> Option<&'n str> {
        let has_paused = self.last_build.is_none_or(|at| at.elapsed() >= self.pause);
        let reason = needs.build.as_deref().or(needs.is_due.then_some("due"));
        reason.filter(|_| self.guard.build && has_paused && !needs.is_switched_off)
    }

    /// A `GUARD.REBUILD` would void the one that `cacheguard load` or a twin has under way.
    fn yields_to_other_rebuild(&mut self, needs: &Needs) -> bool {
        let unchanged = self
            .other_rebuild
            .filter(|seen| Some(seen.0) == needs.rebuild_items);
        self.other_rebuild = unchanged.or(needs.rebuild_items.map(|n| (n, Instant::now())));
        let patience = ABANDONED_AFTER.max(self.pause);
        self.other_rebuild
            .is_some_and(|(_, since)| since.elapsed() < patience)
    }

    /// The pause doubles while builds follow each other closely, whether they fail or not.
    async fn build(&mut self, needs: &Needs) -> anyhow::Result<()> {
        let (filter, log, started) = (&self.guard.filter, self.shared.log, Instant::now());
        let reason = needs.build.as_deref().unwrap_or("due");
        log.write(format!("building the guard {filter}: {reason}"));
        let is_soon = (self.last_build).is_some_and(|at| at.elapsed() < self.pause * 4);
        let built = build::run(self.shared, self.guard, needs.is_due).await;
        self.pause = match is_soon {
            true => LONGEST_PAUSE.min(started.elapsed().max(self.pause * 2)),
            false => FIRST_PAUSE,
        };
        (self.last_build, self.other_rebuild) = (Some(Instant::now()), None);
        log.write(format!("the guard {filter} is armed with {} rows", built?));
        Ok(())
    }
}
