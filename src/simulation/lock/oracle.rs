//! What the clients have been told, and whether each new answer fits the contract.

use super::request::{KEYS, LONGEST_TTL, Mode, Ms, Quarantine, Request};
use crate::simulation::server::Replied;
use crate::simulation::{Verdict, promise};

pub const EXCLUSION: &str = "a lock has no more holders than its mode allows";
pub const FENCE: &str = "a new grant's token is above all earlier ones, and not below the clock";
pub const ORDER: &str = "grants follow arrival order";
pub const RETRY: &str = "a retry gets the same token";
pub const MISMATCH: &str = "another mode or set of keys, and nothing else, is an error";
pub const AVAILABLE: &str = "a free lock that nobody awaits is granted";
pub const HOLDER: &str = "the holder, and only the holder, can renew and release";
pub const WAIT: &str = "a wait lasts until the grant or the deadline, or until the key goes";
pub const WAKE_UP: &str = "nobody waits for a free lock or past the deadline";
pub const QUARANTINE: &str = "under QUARANTINE no grant overlaps a hold that a failover lost";
pub const DEFAULT_QUARANTINE: &str =
    "after a recovery a free lock gets TRYAGAIN until its ttl has passed, and only then";
pub const INFO: &str = "LOCK.INFO tells the truth";

#[derive(Clone)]
pub struct Hold {
    key: usize,
    request: Request,
    token: u64,
    until: Ms,
    bond: Bond,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bond {
    None,
    To(u64),
    /// The connection has closed. Until the next timer, a retry can still save the hold.
    Broken,
}

struct Waiter {
    client: u64,
    request: Request,
    deadline: Ms,
    key_vanished: bool,
}

#[derive(Default)]
pub struct Oracle {
    pub now: Ms,
    /// Includes those that have run out, until their key is written: the clock may step back.
    pub holds: Vec<Hold>,
    /// In order of arrival.
    waiters: Vec<Waiter>,
    /// Waiters whose place a retry has taken.
    displaced: Vec<u64>,
    last_token: u64,
    primary_since: Ms,
    recovered_at: Option<Ms>,
    /// Their holders still believe in them.
    lost: Vec<Hold>,
}

impl Oracle {
    pub fn new(now: Ms) -> Self {
        Self {
            now,
            primary_since: now,
            ..Self::default()
        }
    }

    pub fn is_parked(&self, client: u64) -> bool {
        self.waiters.iter().any(|waiter| waiter.client == client)
    }

    /// The answer to an acquisition; `None` if the client was parked.
    pub fn asked(&mut self, client: u64, request: &Request, reply: Option<&Replied>) -> Verdict {
        let answer = reply.map(|reply| &*reply.0[0]);
        if request.quarantine == Quarantine::Explicit
            && self.now < self.primary_since + LONGEST_TTL
            && answer == Some("-")
        {
            return Ok(());
        }
        let is_error = answer.is_some_and(|answer| answer.starts_with("ERR "));
        promise(is_error == self.is_mismatch(request), MISMATCH)?;
        let is_retry = self.own_holds(request).next().is_some();
        let is_awaited = request.keys.iter().any(|&key| self.queue(key).count() > 0);
        match answer {
            _ if is_error => Ok(()),
            Some(error) if error.starts_with("TRYAGAIN") => promise(
                self.is_withheld(request) && request.wait == 0,
                DEFAULT_QUARANTINE,
            ),
            Some("-") | None => {
                promise(!is_retry, RETRY)?;
                promise(
                    answer.is_none() || !self.is_withheld(request),
                    DEFAULT_QUARANTINE,
                )?;
                promise(is_awaited || !self.is_available(request), AVAILABLE)?;
                promise(answer.is_none() == (request.wait > 0), WAIT)?;
                if answer.is_none() {
                    self.enqueue(client, request.clone());
                }
                Ok(())
            }
            Some(token) => {
                promise(is_retry || !is_awaited, ORDER)?;
                self.granted(client, request, token)
            }
        }
    }

    pub fn woken(&mut self, client: u64, reply: &Replied) -> Verdict {
        let answer = &*reply.0[0];
        if self.displaced.pop_if(|first| *first == client).is_some() {
            return promise(answer == "-" || answer.contains("recovery"), RETRY);
        }
        let index = self.waiters.iter().position(|it| it.client == client);
        let key = self.waiters[index.ok_or(WAIT)?].request.keys[0];
        let is_first = self.queue(key).next().is_some_and(|it| it.client == client);
        let waiter = self.waiters.remove(index.ok_or(WAIT)?);
        match answer.split(' ').next() {
            Some("-") => promise(waiter.deadline <= self.now, WAIT),
            Some("TRYAGAIN") if answer.contains("recovery") => promise(
                waiter.deadline <= self.now && self.is_withheld(&waiter.request),
                DEFAULT_QUARANTINE,
            ),
            Some("TRYAGAIN") => promise(waiter.key_vanished, WAIT),
            Some("ERR") => promise(self.is_mismatch(&waiter.request), MISMATCH),
            _ => {
                promise(!waiter.key_vanished, "a waiter's grant never creates a key")?;
                promise(is_first, ORDER)?;
                self.granted(client, &waiter.request, answer)
            }
        }
    }

    /// A renewal, or with no `ttl` a release.
    pub fn changed(
        &mut self,
        key: usize,
        owner: usize,
        ttl: Option<Ms>,
        accepted: bool,
    ) -> Verdict {
        let gives_up = |it: &mut Waiter| {
            ttl.is_none() && it.request.owner == owner && it.request.keys == [key]
        };
        self.displaced.extend(
            self.waiters
                .extract_if(.., gives_up)
                .map(|waiter| waiter.client),
        );
        let hold = self.live(key).find(|it| it.request.owner == owner).cloned();
        promise(accepted == hold.is_some(), HOLDER)?;
        if let Some(hold) = hold {
            self.remove(key, owner);
            let until = ttl.map(|ttl| self.now + ttl);
            self.holds.extend(until.map(|until| Hold { until, ..hold }));
        }
        Ok(())
    }

    pub fn described(&self, key: usize, reply: &Replied) -> Verdict {
        let token = self.live(key).map(|hold| hold.token).max();
        let ttl = self.live(key).map(|hold| hold.until - self.now).max();
        let (holders, waiters) = (self.live(key).count(), self.queue(key).count());
        let ending = token.zip(ttl).map_or("-".into(), |(token, ttl)| {
            format!("holders {holders} token {token} ttl-ms {ttl} waiters {waiters}")
        });
        promise(reply.to_string().ends_with(&ending), INFO)
    }

    pub fn disconnected(&mut self, client: u64) {
        self.waiters.retain(|waiter| waiter.client != client);
        for hold in self
            .holds
            .iter_mut()
            .filter(|it| it.bond == Bond::To(client))
        {
            hold.bond = Bond::Broken;
        }
    }

    /// A waiter never heard of its grant.
    pub fn undelivered(&mut self, token: u64) {
        for hold in self.holds.iter_mut().filter(|hold| hold.token == token) {
            hold.bond = Bond::Broken;
        }
    }

    pub fn evicted(&mut self, key: usize) {
        if self.live(key).next().is_none() {
            self.deleted(key);
        }
    }

    pub fn deleted(&mut self, key: usize) {
        self.holds.retain(|hold| hold.key != key);
        // No run outlasts a margin, within which waiters need no key.
        for waiter in self
            .waiters
            .iter_mut()
            .filter(|_| self.recovered_at.is_none())
        {
            waiter.key_vanished |= waiter.request.keys == [key];
        }
    }

    pub fn swept(&mut self, key: usize) {
        if self.live(key).next().is_none() {
            self.holds.retain(|hold| hold.key != key);
        }
    }

    pub fn timer_fires(&mut self) {
        let is_broken = |hold: &&mut Hold| hold.bond == Bond::Broken;
        while let Some(hold) = self.holds.iter_mut().find(is_broken) {
            hold.bond = Bond::None;
            let (key, owner) = (hold.key, hold.request.owner);
            if self.now < hold.until {
                self.remove(key, owner);
            }
        }
    }

    pub fn timer_has_fired(&self) -> Verdict {
        let is_overdue = |waiter: &Waiter| waiter.deadline <= self.now || waiter.key_vanished;
        let mut heads = (0..KEYS).filter_map(|key| self.queue(key).next());
        let is_stalled = heads.any(|head| self.is_available(&head.request));
        promise(!is_stalled && !self.waiters.iter().any(is_overdue), WAKE_UP)
    }

    pub fn failed_over(&mut self, surviving: Vec<Hold>, is_planned: bool) {
        if !is_planned {
            self.recovered_at = self.recovered_at.max(Some(self.now));
            self.lost.append(&mut self.holds);
        }
        self.lost.retain(|hold| self.now < hold.until);
        let unbind = |hold| Hold {
            bond: Bond::None,
            ..hold
        };
        self.holds = surviving.into_iter().map(unbind).collect();
        self.waiters.clear();
        self.primary_since = self.now;
    }

    fn granted(&mut self, client: u64, request: &Request, token: &str) -> Verdict {
        let token = token.parse().or(Err(MISMATCH))?;
        let first_token = self.own_holds(request).next().map(|hold| hold.token);
        match first_token {
            Some(first) => promise(token == first, RETRY)?,
            None => self.check_new_grant(request, token)?,
        }
        for &key in &request.keys {
            let was_bound = |it: &Hold| it.token == token && matches!(it.bond, Bond::To(_));
            let is_bound = request.bound || self.live(key).any(was_bound);
            self.remove(key, request.owner);
            self.holds.push(Hold {
                key,
                request: request.clone(),
                token,
                until: self.now + request.ttl,
                bond: if is_bound {
                    Bond::To(client)
                } else {
                    Bond::None
                },
            });
        }
        Ok(())
    }

    fn check_new_grant(&mut self, request: &Request, token: u64) -> Verdict {
        promise(self.has_room(request), EXCLUSION)?;
        promise(token > self.last_token && token >= self.now * 1_000, FENCE)?;
        self.last_token = token;
        promise(!self.is_withheld(request), DEFAULT_QUARANTINE)?;
        let is_believed = |hold: &Hold| request.keys.contains(&hold.key) && self.now < hold.until;
        promise(
            request.quarantine != Quarantine::Explicit || !self.lost.iter().any(is_believed),
            QUARANTINE,
        )
    }

    /// The lock is free, but the default quarantine isn't over.
    fn is_withheld(&self, request: &Request) -> bool {
        request.quarantine == Quarantine::Default
            && self
                .recovered_at
                .is_some_and(|at| self.now < at + request.ttl)
            && self.has_room(request)
    }

    fn is_available(&self, request: &Request) -> bool {
        self.has_room(request) && !self.is_withheld(request)
    }

    fn enqueue(&mut self, client: u64, request: Request) {
        let mut waiter = Waiter {
            client,
            deadline: self.now + request.wait,
            key_vanished: false,
            request,
        };
        let is_first_call = |it: &&mut Waiter| it.request.owner == waiter.request.owner;
        match self.waiters.iter_mut().find(is_first_call) {
            Some(first) => {
                waiter.request.bound |= first.request.bound;
                self.displaced.push(std::mem::replace(first, waiter).client);
            }
            None => self.waiters.push(waiter),
        }
    }

    /// Any write to a key also ends, for good, the holds on it that have run out.
    fn remove(&mut self, key: usize, owner: usize) {
        let stays = |hold: &Hold| hold.request.owner != owner && self.now < hold.until;
        self.holds.retain(|hold| hold.key != key || stays(hold));
    }

    fn live(&self, key: usize) -> impl Iterator<Item = &Hold> {
        (self.holds.iter()).filter(move |hold| hold.key == key && self.now < hold.until)
    }

    fn queue(&self, key: usize) -> impl Iterator<Item = &Waiter> {
        (self.waiters.iter()).filter(move |waiter| waiter.request.keys == [key])
    }

    fn own_holds(&self, request: &Request) -> impl Iterator<Item = &Hold> {
        let holds = request.keys.iter().flat_map(|&key| self.live(key));
        holds.filter(|hold| hold.request.owner == request.owner)
    }

    fn has_room(&self, request: &Request) -> bool {
        let max_holders = match request.mode {
            Mode::Exclusive => 1,
            Mode::Shared => usize::MAX,
            Mode::Permits(permits) => permits,
        };
        let is_company =
            |it: &Hold| it.request.mode == request.mode && it.request.owner != request.owner;
        let has_room =
            |&key: &usize| self.live(key).count() < max_holders && self.live(key).all(is_company);
        request.keys.iter().all(has_room)
    }

    fn is_mismatch(&self, request: &Request) -> bool {
        let differs = |first: &Request| first.mode != request.mode || first.keys != request.keys;
        let own = Vec::from_iter(self.own_holds(request));
        let Some(one) = own.first() else {
            let mut calls = self.waiters.iter().map(|waiter| &waiter.request);
            return calls.any(|first| first.owner == request.owner && differs(first));
        };
        let is_whole = own.len() == request.keys.len();
        !is_whole
            || own
                .iter()
                .any(|it| it.token != one.token || differs(&it.request))
    }
}
