//! A primary, a replica that lags, and their clients. A step is one thing that one of them does.

use std::collections::VecDeque;

use fastrand::Rng;

use super::bugs::Bug;
use super::oracle::{Hold, Oracle};
use super::request::{KEYS, Ms, Quarantine, Request, random_ttl};
use crate::simulation::keyspace::Keyspace;
use crate::simulation::machine::{Machine, START};
use crate::simulation::server::{Replied, Word};
use crate::simulation::{Verdict, promise};

pub const REPLICA: &str = "the replica holds what the primary held";
pub const CLEANUP: &str = "locks that are over leave nothing behind";

/// Sends everything but acquisitions, and so is never parked.
const BYSTANDER: u64 = 0;
/// How far back retries, renewals and releases reach.
const RECENT_REQUESTS: usize = 12;

/// What one step replicated, and how things stood after it.
struct Batch {
    commands: Vec<Vec<Word>>,
    keyspace: Keyspace,
    holds: Vec<Hold>,
}

pub struct World {
    rng: Rng,
    bug: Option<Bug>,
    /// That of every acquisition. Unless it is explicit, the clock also steps back.
    quarantine: Quarantine,
    latest_moment: Ms,
    /// No promoted replica's clock is behind this: only the clock keeps new tokens above lost ones.
    past_lost_grants: Ms,
    primary: Machine,
    replica: Machine,
    unreplicated: VecDeque<Batch>,
    replicated_holds: Vec<Hold>,
    oracle: Oracle,
    connections: [u64; 10],
    requests: Vec<Request>,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let (mut rng, primary) = (Rng::with_seed(seed), Machine::primary(seed));
        let quarantine =
            [Quarantine::Default, Quarantine::Off, Quarantine::Explicit][rng.usize(..3)];
        Self {
            requests: vec![Request::random(&mut rng, 0, quarantine)],
            rng,
            bug,
            quarantine,
            latest_moment: START,
            past_lost_grants: 0,
            replica: primary.replica(seed),
            primary,
            unreplicated: VecDeque::new(),
            replicated_holds: Vec::new(),
            oracle: Oracle::new(START),
            connections: std::array::from_fn(|index| 1 + index as u64),
        }
    }

    pub fn step(&mut self) -> Verdict {
        let key = self.rng.usize(..KEYS);
        match self.rng.u16(..1_000) {
            0..250 => self.acquire_anew()?,
            250..370 => self.retry()?,
            370..450 => self.renew()?,
            450..680 => self.change_hold("RELEASE", None)?,
            680..720 => self.describe(key)?,
            720..770 => self.disconnect(),
            770..780 => self.delete(key),
            780..800 => self.sweep(key)?,
            800..805 => self.fail_over(),
            805..825 => self.evict(key),
            _ => self.move_clock(),
        }
        self.deliver()?;
        // Commands can get in between a deadline and the timer for it.
        if self.rng.u8(..3) > 0 {
            self.fire_timer()?;
        }
        self.replicate()
    }

    /// Everyone stops where they are, and time passes.
    pub fn wind_down(&mut self) -> Verdict {
        for _ in 0..2 {
            self.set_clock(self.latest_moment + 1_000);
            self.fire_timer()?;
        }
        (0..KEYS).try_for_each(|key| self.sweep(key))?;
        let gauges = ["waiters", "queues", "bound_locks"].map(|name| self.primary.gauge(name));
        promise(
            self.primary.keyspace().is_empty() && gauges == [0; 3],
            CLEANUP,
        )
    }

    fn acquire_anew(&mut self) -> Verdict {
        let request = Request::random(&mut self.rng, self.requests.len(), self.quarantine);
        self.requests.push(request.clone());
        self.acquire(&request)
    }

    fn retry(&mut self) -> Verdict {
        let mut request = self.recent_request();
        request.ttl = random_ttl(&mut self.rng);
        match self.rng.u8(..10) {
            0 => request.reshape(&mut self.rng),
            1 => request.bound ^= true,
            _ => {}
        }
        self.acquire(&request)
    }

    fn acquire(&mut self, request: &Request) -> Verdict {
        let client = self.connections[self.rng.usize(..self.connections.len())];
        if self.oracle.is_parked(client) {
            return Ok(());
        }
        let reply = self.send(client, &request.line());
        // The queue is served before the caller. Only a nil can be this call's doing.
        let is_nil = |(_, reply): &(u64, Replied)| reply.0 == ["-"];
        let (after, before): (Vec<_>, _) = self.take_woken(None).into_iter().partition(is_nil);
        self.report(before)?;
        self.oracle.asked(client, request, reply.as_ref())?;
        self.report(after)
    }

    fn renew(&mut self) -> Verdict {
        let ttl = random_ttl(&mut self.rng);
        self.change_hold("RENEW", Some(ttl))
    }

    fn change_hold(&mut self, verb: &str, ttl: Option<Ms>) -> Verdict {
        let Request { owner, keys, .. } = self.recent_request();
        let key = keys[self.rng.usize(..keys.len())];
        let ttl_word = ttl.map(|ttl| ttl.to_string()).unwrap_or_default();
        let reply = self.ask(&format!("LOCK.{verb} {key} o{owner} {ttl_word}"));
        self.oracle.changed(key, owner, ttl, reply.0 != ["0"])
    }

    fn describe(&mut self, key: usize) -> Verdict {
        let reply = self.ask(&format!("LOCK.INFO {key}"));
        self.oracle.described(key, &reply)
    }

    fn disconnect(&mut self) {
        let index = self.rng.usize(..self.connections.len());
        self.reconnect(index);
    }

    fn reconnect(&mut self, index: usize) {
        let unused = self.connections.iter().max().expect("some connections") + 1;
        let client = std::mem::replace(&mut self.connections[index], unused);
        self.primary.disconnect(client);
        self.oracle.disconnected(client);
    }

    fn evict(&mut self, key: usize) {
        if self.bug == Some(Bug::EvictionIsADel) {
            self.ask(&format!("DEL {key}"));
        } else {
            self.primary.evict(&key.to_string());
        }
        self.oracle.evicted(key);
    }

    fn delete(&mut self, key: usize) {
        self.ask(&format!("DEL {key}"));
        self.oracle.deleted(key);
    }

    fn sweep(&mut self, key: usize) -> Verdict {
        if self.bug != Some(Bug::NeverSweeps) {
            self.fire_timer()?;
            self.oracle.timer_fires();
            self.primary.sweep(&key.to_string());
            self.deliver()?;
            self.oracle.swept(key);
        }
        Ok(())
    }

    fn fail_over(&mut self) {
        let is_planned = self.unreplicated.is_empty() && self.rng.bool();
        let next_replica = self.replica.replica(self.rng.u64(..));
        self.primary = std::mem::replace(&mut self.replica, next_replica);
        if !self.unreplicated.is_empty() && self.bug != Some(Bug::HeirsClockLags) {
            self.past_lost_grants = self.latest_moment + 1;
        }
        self.set_clock(self.oracle.now.max(self.past_lost_grants));
        if is_planned || self.bug == Some(Bug::SkipsTheRecovery) {
            self.primary.take_over();
        } else {
            self.primary.promote();
        }
        self.unreplicated.clear();
        self.oracle
            .failed_over(self.replicated_holds.clone(), is_planned);
    }

    fn move_clock(&mut self) {
        let now = self.oracle.now;
        let moment = match self.rng.u8(..100) {
            0..3 => now + self.rng.u64(..1_000),
            3..7 if self.quarantine != Quarantine::Explicit => now - self.rng.u64(..200),
            _ => now + self.rng.u64(..40),
        };
        self.set_clock(moment);
    }

    fn set_clock(&mut self, moment: Ms) {
        self.latest_moment = self.latest_moment.max(moment);
        self.oracle.now = moment;
        self.primary.set_clock(moment);
    }

    fn fire_timer(&mut self) -> Verdict {
        self.oracle.timer_fires();
        if self.bug != Some(Bug::TimerNeverFires) {
            self.primary.fire_timer();
        }
        self.deliver()?;
        self.oracle.timer_has_fired()
    }

    fn replicate(&mut self) -> Verdict {
        self.unreplicated.push_back(Batch {
            commands: self.primary.take_replicated(),
            keyspace: self.primary.keyspace(),
            holds: self.oracle.holds.clone(),
        });
        let catches_up = self.rng.u8(..6) == 0;
        while catches_up && let Some(mut batch) = self.unreplicated.pop_front() {
            if self.bug == Some(Bug::ReplicaMissesAWrite) && self.rng.u8(..100) == 0 {
                batch.commands.pop();
            }
            (batch.commands.into_iter()).for_each(|command| self.replica.follow(command));
            promise(self.replica.keyspace() == batch.keyspace, REPLICA)?;
            self.replicated_holds = batch.holds;
        }
        Ok(())
    }

    fn recent_request(&mut self) -> Request {
        let oldest = self.requests.len().saturating_sub(RECENT_REQUESTS);
        self.requests[self.rng.usize(oldest..self.requests.len())].clone()
    }

    fn send(&mut self, client: u64, line: &str) -> Option<Replied> {
        let line = self
            .bug
            .map_or(line.into(), |bug| bug.distort(client, line));
        self.primary.call(client, &line)
    }

    fn ask(&mut self, line: &str) -> Replied {
        self.send(BYSTANDER, line)
            .expect("only an acquisition can park")
    }

    fn take_woken(&mut self, dropped: Option<u64>) -> Vec<(u64, Replied)> {
        let mut woken = self
            .primary
            .take_woken(dropped.filter(|_| self.bug != Some(Bug::TakesRepliesForSent)));
        if self.bug == Some(Bug::LastComeFirstServed) {
            woken.reverse();
        }
        woken
    }

    /// One connection may close just as its grant is to be sent.
    fn deliver(&mut self) -> Verdict {
        let index = self.rng.usize(..self.connections.len());
        let unlucky = self.connections[index];
        let woken = self.take_woken(Some(unlucky));
        let dropped = woken.iter().find(|(client, _)| *client == unlucky);
        let token = dropped.and_then(|(_, reply)| reply.0[0].parse().ok());
        self.report(woken)?;
        if let Some(token) = token {
            self.reconnect(index);
            self.oracle.undelivered(token);
        }
        Ok(())
    }

    fn report(&mut self, woken: Vec<(u64, Replied)>) -> Verdict {
        (woken.iter()).try_for_each(|(client, reply)| self.oracle.woken(*client, reply))
    }
}
