//! Asks the server about keys, and turns its replies into values and leases.
//!
//! Lookups are queued, and one task sends all that came in the same turn of the scheduler, as one
//! `CACHE.MLOCKGET` where it can. They share the cost of a command, which is most of a hit's. And
//! since the task outlives a cancelled caller, a lease granted to that caller is still aborted.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use redis::{FromRedisValue, Value, cmd};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Duration, Instant, sleep_until};

use super::Cache;
use super::flight::{Answer, LogicalTime};
use super::key::ServerKey;
use super::lease::Lease;
use super::scope::{self, Mode};
use crate::task::detached;
use crate::time::{left_until, millis, unix_millis};
use crate::{Error, Request, Result, slot};

/// Waits are short, so that a cancelled caller or a dead server is soon noticed.
const LONGEST_BLOCK: Duration = Duration::from_secs(1);
/// But a reader that asks again goes to the back of its budget's queue.
const LONGEST_BLOCK_WITH_BUDGET: Duration = Duration::from_secs(10);
/// Bounds the time that one command keeps the server from others.
const KEYS_PER_COMMAND: usize = 256;

/// What a lookup tells the caller to do.
pub enum Found {
    Answer(Answer),
    Load(Lease),
    Refresh(Answer, Lease),
    Busy { retry_in: Duration },
}

type Lookup = (Arc<ServerKey>, oneshot::Sender<Found>);

/// The lookups that are not yet sent, and the task that will send them.
#[derive(Default)]
pub struct Queue {
    lookups: Vec<Lookup>,
    task: Option<JoinHandle<()>>,
}

impl Cache {
    /// Queues a lookup that doesn't wait for other loaders. It is sent even if never awaited.
    pub(super) fn look_up(&self, key: &Arc<ServerKey>) -> impl Future<Output = Found> + use<> {
        let (caller, found) = oneshot::channel();
        if scope::mode() == Mode::Transaction {
            let _ = caller.send(Found::Load(Lease::new(self, key, None)));
        } else {
            let mut queue = self.0.lookups.lock().unwrap();
            queue.lookups.push((key.clone(), caller));
            // A task can end early, with its runtime.
            if queue.task.as_ref().is_none_or(JoinHandle::is_finished) {
                queue.task = Some(tokio::spawn(self.clone().send_queue()));
            }
        }
        let stopped = |_| Answer::failed(Error::no_reply("the server", "the task has stopped"));
        async move { found.await.map_err(stopped).unwrap_or_else(Found::Answer) }
    }

    /// Waits in the server until the key is free, or for a while.
    pub(super) async fn wait_for(&self, key: &Arc<ServerKey>, deadline: Instant) -> Found {
        let wait = left_until(deadline).min(match self.options().budget {
            Some(_) => LONGEST_BLOCK_WITH_BUDGET,
            None => LONGEST_BLOCK,
        });
        let (cache, key, until) = (self.clone(), key.clone(), Instant::now() + wait);
        // Detached, so that a lease granted to a cancelled caller is still aborted.
        let found = detached(async move {
            let permit = cache.0.blocked_reads.try_acquire().ok();
            let wait = permit.as_ref().map(|_| wait.max(Duration::from_millis(1)));
            cache.ask_one(&key, wait).await
        });
        let found = found.await;
        // Turned away early: there was no connection to spare, or the key is in a back-off.
        if let Found::Busy { retry_in } = found {
            sleep_until(until.min(Instant::now() + retry_in)).await;
        }
        found
    }

    async fn send_queue(self) {
        // Let other callers join. That costs a system call, which a lone caller is spared.
        if self.0.flights.count() > 1 {
            tokio::task::yield_now().await;
        }
        let Queue { lookups, .. } = std::mem::take(&mut *self.0.lookups.lock().unwrap());
        // The keys of a command must share a slot, which few do in a cluster, and a filter.
        if lookups.len() == 1 || self.connection().is_cluster() {
            return self.send_each(lookups).await;
        }
        let (mut groups, mut full) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for lookup in lookups {
            let filter = lookup.0.guard.as_ref().map(|(filter, _)| filter.clone());
            let group = groups.entry(filter).or_default();
            if group.len() == KEYS_PER_COMMAND {
                full.push(std::mem::take(group));
            }
            group.push(lookup);
        }
        full.extend(groups.into_values());
        join_all(full.into_iter().map(|group| self.send_group(group))).await;
    }

    async fn send_group(&self, group: Vec<Lookup>) {
        let asked = LogicalTime::now();
        let Some(replies) = self.ask_many(&group).await else {
            return self.send_each(group).await;
        };
        for ((key, caller), reply) in group.into_iter().zip(replies) {
            let _ = caller.send(self.interpret(&key, reply, asked));
        }
    }

    async fn send_each(&self, lookups: Vec<Lookup>) {
        let ask = async |(key, caller): Lookup| {
            let _ = caller.send(self.ask_one(&key, None).await);
        };
        join_all(lookups.into_iter().map(ask)).await;
    }

    /// `None` if the keys must be asked for one by one: an error such as `WRONGTYPE` or `OOM`
    /// refuses the whole command, but belongs to some of its keys.
    async fn ask_many(&self, group: &[Lookup]) -> Option<Vec<Result<Value>>> {
        let [(first, _), _, ..] = group else {
            return None;
        };
        let mut command = cmd("CACHE.MLOCKGET");
        command.arg(group.len());
        for (key, _) in group {
            command.arg(&key.name[..]);
        }
        if let Some((filter, _)) = &first.guard {
            command.arg("GUARD").arg(&filter[..]);
            for (_, item) in group.iter().filter_map(|(key, _)| key.guard.as_ref()) {
                command.arg(&item[..]);
            }
        }
        let request = self.with_read_options(Request::new(&first.name, command));
        match self.query_unless_down(&first.name, &request, None).await {
            Ok(Value::Array(reads)) if reads.len() == group.len() => {
                Some(reads.into_iter().map(Ok).collect())
            }
            Err(error) if error.is_transient() => Some(vec![Err(error); group.len()]),
            _ => None,
        }
    }

    async fn ask_one(&self, key: &Arc<ServerKey>, wait: Option<Duration>) -> Found {
        let guard = key.guard.as_ref().map(|(f, item)| (&f[..], &item[..]));
        let is_cluster = self.connection().is_cluster();
        let apart = guard.filter(|(f, _)| is_cluster && slot::of(f) != slot::of(&key.name));
        let request = self
            .with_read_options(Request::keyed("CACHE.LOCKGET", &key.name))
            .option("GUARD", guard.filter(|_| apart.is_none()))
            .option("WAIT", wait.map(millis))
            .arg(wait.map(|_| "POOLED"));
        let asked = LogicalTime::now();
        let reply = self.query_unless_down(&key.name, &request, wait).await;
        match (self.interpret(key, reply, asked), apart) {
            (Found::Load(lease), Some(guard)) => Box::pin(self.check(lease, guard, asked)).await,
            (found, _) => found,
        }
    }

    fn with_read_options(&self, request: Request) -> Request {
        let options = self.options();
        let budget = self.0.budget.as_ref();
        request
            .option("LEASE", Some(millis(options.lease)))
            .option("MINFRESH", options.min_fresh.map(millis))
            .option("NOTAFTER", options.not_after.map(|at| unix_millis(at())))
            .option("BUDGET", budget.map(|(name, n)| (&name[..], n)))
            .arg(options.no_stale.then_some("NOSTALE"))
            .repeatable()
    }

    /// Asks a guard in another slot. On an error the lookup passes, as with a missing guard.
    async fn check(&self, lease: Lease, (filter, item): (&[u8], &[u8]), at: LogicalTime) -> Found {
        let check = Request::keyed("GUARD.CHECK", filter).arg(item).repeatable();
        let reply = self.query_unless_down(filter, &check, None).await;
        match reply.and_then(|reply| Ok(String::from_redis_value(reply)?)) {
            Ok(verdict) if verdict == "blocked" => {
                self.abort(vec![lease], None).await;
                return Found::Answer(Answer::new(None, at));
            }
            Ok(_) => {}
            Err(error) => log::warn!("cannot ask {}: {error}", filter.escape_ascii()),
        }
        Found::Load(lease)
    }

    fn interpret(&self, key: &Arc<ServerKey>, reply: Result<Value>, asked: LogicalTime) -> Found {
        match reply.and_then(|reply| self.interpret_read(key, reply, asked)) {
            Ok(found) => found,
            Err(error) if self.loads_despite(&error) => Found::Load(Lease::new(self, key, None)),
            // Callers queued behind get the error too, or each would wait out the timeout again.
            Err(error) => Found::Answer(Answer::failed(error)),
        }
    }

    fn interpret_read(&self, key: &Arc<ServerKey>, read: Value, at: LogicalTime) -> Result<Found> {
        let (status, value, number) = <(String, Option<Vec<u8>>, i64)>::from_redis_value(read)?;
        if let Some(local) = self.0.local.as_ref().filter(|_| status == "hit") {
            local.fetch(&key.name);
        }
        let answer = |value| Answer::new(value, at);
        let lease = || Lease::new(self, key, Some(number));
        Ok(match (status.as_str(), value.map(Bytes::from)) {
            ("hit" | "stale", value @ Some(_)) => Found::Answer(answer(value)),
            ("absent" | "blocked", _) => Found::Answer(answer(None)),
            ("load", _) => Found::Load(lease()),
            ("refresh", value @ Some(_)) => Found::Refresh(answer(value), lease()),
            ("busy", _) => Found::Busy {
                retry_in: Duration::from_millis(number.clamp(1, 60_000).unsigned_abs()),
            },
            _ => return Err(Error::Reply(format!("a read with the status {status:?}"))),
        })
    }
}
