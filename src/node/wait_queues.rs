//! The blocked clients: a FIFO queue for each key, shared by leases and locks.
//! The head of a queue that lacks only a slot of its budget also stands in that budget's *line*.
//! Every operation is logarithmic in the number of waiters.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rustc_hash::FxHashMap;

use super::db_key::{ClientId, DbKey};
use super::shrink::shrink;
use crate::model::name::Name;
use crate::model::time::{Millis, NEVER};

/// Later arrivals have higher positions.
pub type QueuePosition = u64;

pub struct Waiter<R> {
    pub client: ClientId,
    pub db_key: DbKey,
    pub deadline: Millis,
    /// A lock's owner, by which a retry or a release on another connection finds this waiter.
    pub owner: Option<Name>,
    pub request: R,
}

struct Queue {
    clients: BTreeMap<QueuePosition, ClientId>,
    owners: BTreeMap<Name, ClientId>,
    /// When what the queue waits for may have ended by itself.
    recheck_at: Millis,
    /// Its head's place in `lines`.
    place: Option<(Name, QueuePosition)>,
    /// Not all of its waiters name the same budget.
    is_mixed: bool,
}

pub struct WaitQueues<R> {
    /// By budget, in order of arrival.
    lines: BTreeMap<(Name, QueuePosition), DbKey>,
    waiters: FxHashMap<ClientId, (QueuePosition, Waiter<R>)>,
    queues: HashMap<DbKey, Queue>,
    deadlines: BTreeSet<(Millis, ClientId)>,
    rechecks: BTreeSet<(Millis, DbKey)>,
    /// Queues to recheck at once, since a flush or a swap may have changed any key.
    to_check: Vec<DbKey>,
    last_position: QueuePosition,
}

impl<R> Default for WaitQueues<R> {
    fn default() -> Self {
        Self {
            lines: BTreeMap::new(),
            waiters: FxHashMap::default(),
            queues: HashMap::new(),
            deadlines: BTreeSet::new(),
            rechecks: BTreeSet::new(),
            to_check: Vec::new(),
            last_position: 0,
        }
    }
}

impl<R> WaitQueues<R> {
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn waiters(&self) -> usize {
        self.waiters.len()
    }

    pub fn queues(&self) -> usize {
        self.queues.len()
    }

    pub fn waiting_at(&self, db_key: &DbKey) -> usize {
        self.queues
            .get(db_key)
            .map_or(0, |queue| queue.clients.len())
    }

    /// Queues the waiter last, or in the place of the one with its owner, which is returned.
    pub fn join(&mut self, waiter: Waiter<R>) -> Option<Waiter<R>> {
        let owner = waiter.owner.as_ref();
        let twin = owner
            .and_then(|owner| self.find(&waiter.db_key, owner))
            .map(|twin| twin.client);
        let replaced = twin.and_then(|client| self.waiters.remove(&client));
        self.last_position += 1;
        let mut position = self.last_position;
        if let Some((first_position, first)) = &replaced {
            self.deadlines.remove(&(first.deadline, first.client));
            position = *first_position;
        }
        let queue = self
            .queues
            .entry(waiter.db_key.clone())
            .or_insert_with(|| Queue {
                clients: BTreeMap::new(),
                owners: BTreeMap::new(),
                recheck_at: NEVER,
                place: None,
                is_mixed: false,
            });
        queue.clients.insert(position, waiter.client);
        queue
            .owners
            .extend(owner.map(|owner| (owner.clone(), waiter.client)));
        self.deadlines.insert((waiter.deadline, waiter.client));
        self.waiters.insert(waiter.client, (position, waiter));
        replaced.map(|(_, first)| first)
    }

    pub fn leave(&mut self, client: ClientId) -> Option<Waiter<R>> {
        let (position, waiter) = self.waiters.remove(&client)?;
        self.deadlines.remove(&(waiter.deadline, client));
        let queue = self.queues.get_mut(&waiter.db_key)?;
        queue.clients.remove(&position);
        if let Some(owner) = &waiter.owner {
            queue.owners.remove(owner);
        }
        let is_empty = queue.clients.is_empty();
        if queue
            .place
            .as_ref()
            .is_some_and(|place| place.1 == position)
        {
            self.set_line(&waiter.db_key, None);
            // Whoever is behind it may need to take its place.
            self.recheck_by(&waiter.db_key, 0);
        }
        if is_empty {
            self.recheck_at(&waiter.db_key, NEVER);
            self.queues.remove(&waiter.db_key);
        }
        Some(waiter)
    }

    /// Puts the head of this queue in that budget's line, or in none.
    pub fn set_line(&mut self, db_key: &DbKey, budget: Option<&Name>) {
        let Some(queue) = self.queues.get_mut(db_key) else {
            return;
        };
        let place = budget.cloned().zip(queue.clients.keys().next().copied());
        if queue.place == place {
            return;
        }
        let old = std::mem::replace(&mut queue.place, place.clone());
        self.lines
            .extend(place.map(|place| (place, db_key.clone())));
        if let Some(old) = old {
            self.lines.remove(&old);
            self.recheck_line(&old.0);
        }
    }

    pub fn mark_mixed(&mut self, db_key: &DbKey) {
        if let Some(queue) = self.queues.get_mut(db_key) {
            queue.is_mixed = true;
        }
    }

    pub fn is_mixed(&self, db_key: &DbKey) -> bool {
        self.queues.get(db_key).is_some_and(|queue| queue.is_mixed)
    }

    pub fn in_lines(&self) -> usize {
        self.lines.len()
    }

    /// Whether anyone in this budget's line came before the client. A newcomer is `None`.
    pub fn is_anyone_ahead(&self, budget: &[u8], client: Option<ClientId>) -> bool {
        let own = client.and_then(|client| self.waiters.get(&client));
        let first = self.first_in_line(budget);
        first.is_some_and(|(position, _)| own.is_none_or(|own| position < own.0))
    }

    /// Has the first in this budget's line tried again.
    pub fn recheck_line(&mut self, budget: &[u8]) {
        if let Some((_, db_key)) = self.first_in_line(budget) {
            self.recheck_by(&db_key.clone(), 0);
        }
    }

    fn first_in_line(&self, budget: &[u8]) -> Option<(QueuePosition, &DbKey)> {
        self.lines.first_key_value()?;
        let ((name, position), db_key) =
            self.lines.range((Name::from_slice(budget), 0)..).next()?;
        (**name == *budget).then_some((*position, db_key))
    }

    pub fn find(&self, db_key: &DbKey, owner: &[u8]) -> Option<&Waiter<R>> {
        let client = self.queues.get(db_key)?.owners.get(owner)?;
        self.waiters.get(client).map(|(_, waiter)| waiter)
    }

    /// The first in the queue behind `position`; zero finds its head.
    pub fn behind(
        &self,
        db_key: &DbKey,
        position: QueuePosition,
    ) -> Option<(QueuePosition, &Waiter<R>)> {
        let (_, client) = self
            .queues
            .get(db_key)?
            .clients
            .range(position + 1..)
            .next()?;
        self.waiters
            .get(client)
            .map(|(position, waiter)| (*position, waiter))
    }

    pub fn recheck_at(&mut self, db_key: &DbKey, moment: Millis) {
        let Some(queue) = self.queues.get_mut(db_key) else {
            return;
        };
        let planned = std::mem::replace(&mut queue.recheck_at, moment);
        self.rechecks.remove(&(planned, db_key.clone()));
        if moment != NEVER {
            self.rechecks.insert((moment, db_key.clone()));
        }
    }

    /// Brings the queue's recheck forward, if it is planned for later.
    pub fn recheck_by(&mut self, db_key: &DbKey, moment: Millis) {
        if self
            .queues
            .get(db_key)
            .is_some_and(|queue| moment < queue.recheck_at)
        {
            self.recheck_at(db_key, moment);
        }
    }

    pub fn recheck_all(&mut self) {
        self.to_check = self.queues.keys().cloned().collect();
    }

    /// When a queue is next to be rechecked.
    pub fn next_recheck(&self) -> Millis {
        let planned = self.rechecks.first().map_or(NEVER, |(at, _)| *at);
        if self.to_check.is_empty() { planned } else { 0 }
    }

    /// A queue whose recheck is due. The caller plans its next one.
    pub fn pop_recheck(&mut self, now: Millis) -> Option<DbKey> {
        let due = self.rechecks.first().filter(|(at, _)| *at <= now);
        let db_key = due
            .map(|(_, db_key)| db_key.clone())
            .or_else(|| self.to_check.pop())?;
        self.recheck_at(&db_key, NEVER);
        Some(db_key)
    }

    pub fn next_deadline(&self) -> Option<(Millis, ClientId)> {
        self.deadlines.first().copied()
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.waiters);
        shrink(&mut self.queues);
        self.to_check.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiter(client: ClientId, owner: &str) -> Waiter<()> {
        Waiter {
            client,
            db_key: DbKey::new(0, b"key"),
            deadline: 100 + client,
            owner: Some(Name::from_slice(owner.as_bytes())),
            request: (),
        }
    }

    #[test]
    fn a_retry_keeps_the_place_and_leavers_leave_nothing() {
        let (mut wait_queues, db_key) = (WaitQueues::default(), DbKey::new(0, b"key"));
        for (client, owner) in [(1, "a"), (2, "b"), (3, "c")] {
            assert!(wait_queues.join(waiter(client, owner)).is_none());
        }
        wait_queues.recheck_by(&db_key, 50);
        assert_eq!(
            wait_queues.join(waiter(4, "a")).map(|first| first.client),
            Some(1)
        );
        assert_eq!(wait_queues.next_deadline(), Some((102, 2)));

        let mut served = Vec::new();
        while let Some((_, &Waiter { client, .. })) = wait_queues.behind(&db_key, 0) {
            served.push(client);
            wait_queues.leave(client);
        }
        assert_eq!(served, [4, 2, 3]);
        assert_eq!((wait_queues.waiters(), wait_queues.queues()), (0, 0));
        assert_eq!(
            (wait_queues.next_recheck(), wait_queues.next_deadline()),
            (NEVER, None)
        );
    }
}
