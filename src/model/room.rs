//! The waiting room: a first-come queue for each key, shared by leases and locks.
//! Every operation is logarithmic in the number of waiters.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rustc_hash::FxHashMap;

use super::place::{ClientId, Name, Place};
use super::slack::trim;
use super::time::{Millis, NEVER};

/// A place in a queue. Later arrivals have higher tickets.
pub type Ticket = u64;

pub struct Waiter<R> {
    pub client: ClientId,
    pub place: Place,
    pub deadline: Millis,
    /// Lets a retry on another connection find this waiter.
    pub alias: Option<Name>,
    pub request: R,
}

struct Queue {
    clients: BTreeMap<Ticket, ClientId>,
    aliases: BTreeMap<Name, ClientId>,
    /// When what the queue waits for may have ended by itself.
    review_at: Millis,
}

pub struct Room<R> {
    waiters: FxHashMap<ClientId, (Ticket, Waiter<R>)>,
    queues: HashMap<Place, Queue>,
    deadlines: BTreeSet<(Millis, ClientId)>,
    reviews: BTreeSet<(Millis, Place)>,
    last_ticket: Ticket,
}

impl<R> Default for Room<R> {
    fn default() -> Self {
        Self {
            waiters: FxHashMap::default(),
            queues: HashMap::new(),
            deadlines: BTreeSet::new(),
            reviews: BTreeSet::new(),
            last_ticket: 0,
        }
    }
}

impl<R> Room<R> {
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn waiters(&self) -> usize {
        self.waiters.len()
    }

    pub fn queues(&self) -> usize {
        self.queues.len()
    }

    pub fn waiting_at(&self, place: &Place) -> usize {
        self.queues
            .get(place)
            .map_or(0, |queue| queue.clients.len())
    }

    /// Queues the waiter last, or in the place of the one with its alias, which is returned.
    pub fn join(&mut self, waiter: Waiter<R>) -> Option<Waiter<R>> {
        let alias = waiter.alias.as_ref();
        let twin = alias
            .and_then(|alias| self.find(&waiter.place, alias))
            .map(|twin| twin.client);
        let replaced = twin.and_then(|client| self.waiters.remove(&client));
        self.last_ticket += 1;
        let mut ticket = self.last_ticket;
        if let Some((first_ticket, first)) = &replaced {
            self.deadlines.remove(&(first.deadline, first.client));
            ticket = *first_ticket;
        }
        let queue = self
            .queues
            .entry(waiter.place.clone())
            .or_insert_with(|| Queue {
                clients: BTreeMap::new(),
                aliases: BTreeMap::new(),
                review_at: NEVER,
            });
        queue.clients.insert(ticket, waiter.client);
        queue
            .aliases
            .extend(alias.map(|alias| (alias.clone(), waiter.client)));
        self.deadlines.insert((waiter.deadline, waiter.client));
        self.waiters.insert(waiter.client, (ticket, waiter));
        replaced.map(|(_, first)| first)
    }

    pub fn leave(&mut self, client: ClientId) -> Option<Waiter<R>> {
        let (ticket, waiter) = self.waiters.remove(&client)?;
        self.deadlines.remove(&(waiter.deadline, client));
        let queue = self.queues.get_mut(&waiter.place)?;
        queue.clients.remove(&ticket);
        if let Some(alias) = &waiter.alias {
            queue.aliases.remove(alias);
        }
        if queue.clients.is_empty() {
            self.review_at(&waiter.place, NEVER);
            self.queues.remove(&waiter.place);
        }
        Some(waiter)
    }

    pub fn find(&self, place: &Place, alias: &[u8]) -> Option<&Waiter<R>> {
        let client = self.queues.get(place)?.aliases.get(alias)?;
        self.waiters.get(client).map(|(_, waiter)| waiter)
    }

    /// The first in the queue behind `ticket`; zero finds its head.
    pub fn behind(&self, place: &Place, ticket: Ticket) -> Option<(Ticket, &Waiter<R>)> {
        let (_, client) = self.queues.get(place)?.clients.range(ticket + 1..).next()?;
        self.waiters
            .get(client)
            .map(|(ticket, waiter)| (*ticket, waiter))
    }

    pub fn review_at(&mut self, place: &Place, moment: Millis) {
        let Some(queue) = self.queues.get_mut(place) else {
            return;
        };
        let planned = std::mem::replace(&mut queue.review_at, moment);
        self.reviews.remove(&(planned, place.clone()));
        if moment != NEVER {
            self.reviews.insert((moment, place.clone()));
        }
    }

    /// Brings the queue's review forward, if it is planned for later.
    pub fn review_by(&mut self, place: &Place, moment: Millis) {
        if self
            .queues
            .get(place)
            .is_some_and(|queue| moment < queue.review_at)
        {
            self.review_at(place, moment);
        }
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.queues.keys()
    }

    pub fn next_review(&self) -> Option<&(Millis, Place)> {
        self.reviews.first()
    }

    pub fn next_deadline(&self) -> Option<(Millis, ClientId)> {
        self.deadlines.first().copied()
    }

    /// Gives back the memory of a crowd that has left.
    pub fn shrink(&mut self) {
        trim(&mut self.waiters);
        trim(&mut self.queues);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiter(client: ClientId, alias: &str) -> Waiter<()> {
        Waiter {
            client,
            place: Place::new(0, b"key"),
            deadline: 100 + client,
            alias: Some(Name::from_slice(alias.as_bytes())),
            request: (),
        }
    }

    #[test]
    fn a_retry_keeps_the_place_and_leavers_leave_nothing() {
        let (mut room, place) = (Room::default(), Place::new(0, b"key"));
        for (client, alias) in [(1, "a"), (2, "b"), (3, "c")] {
            assert!(room.join(waiter(client, alias)).is_none());
        }
        room.review_by(&place, 50);
        assert_eq!(room.join(waiter(4, "a")).map(|first| first.client), Some(1));
        assert_eq!(room.next_deadline(), Some((102, 2)));

        let mut served = Vec::new();
        while let Some((_, &Waiter { client, .. })) = room.behind(&place, 0) {
            served.push(client);
            room.leave(client);
        }
        assert_eq!(served, [4, 2, 3]);
        assert_eq!((room.waiters(), room.queues()), (0, 0));
        assert_eq!((room.next_review(), room.next_deadline()), (None, None));
    }
}
