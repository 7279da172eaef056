//! What the node does with no client asking: it answers events, and acts on deadlines.
//! Events come at moments when writing isn't allowed, so they leave chores for the next alarm.

use std::mem::take;

use super::change::{Change, Event, RECOVER};
use super::node::{Call, Chores};
use super::server::{Key, Server};
use super::settings::RECOVERY_MARGIN_MS;
use crate::model::bonds::{Bonds, Grant};
use crate::model::codec::Writer;
use crate::model::lock::Lock;
use crate::model::place::{ClientId, Db, Place};
use crate::model::sequence::Sequence;
use crate::model::stored::{FORMAT_VERSION, Recovery, Stored};
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;

/// How often to look whether a pause of writes is over.
const PAUSE_POLL_MS: Millis = 10;

impl<S: Server> Call<'_, S> {
    pub fn may_write(&self) -> bool {
        self.node.is_primary && self.server.may_replicate()
    }

    pub fn upkeep(&mut self) {
        let (now, may_write) = (self.now(), self.may_write());
        if may_write {
            self.do_chores();
            while let Some((_, place)) = self.node.room.next_review().filter(|(at, _)| *at <= now) {
                self.visit(&place.clone(), Self::serve);
            }
        }
        while let Some((_, client)) = self.node.room.next_deadline().filter(|(at, _)| *at <= now) {
            if let Some(answer) = self.stop_waiting(client) {
                self.server.wake(client, answer);
            }
        }
        self.node.ledger.expire(now);

        let room = &self.node.room;
        let review = room.next_review().map_or(NEVER, |(at, _)| *at);
        let review = if may_write {
            review
        } else {
            review.max(now + PAUSE_POLL_MS)
        };
        let deadline = room.next_deadline().map_or(NEVER, |(at, _)| at);
        self.server.set_alarm(review.min(deadline));
    }

    pub fn has_nothing_to_replicate(&self) -> bool {
        let chores = &self.node.chores;
        chores.unannounced.is_empty() && chores.put_back.is_empty()
    }

    pub fn give_back_memory(&mut self) {
        self.node.room.shrink();
        self.node.ledger.shrink();
        self.node.in_flight.shrink_to_fit();
    }

    fn do_chores(&mut self) {
        self.announce_recoveries();
        self.replicate_put_back();
        for grant in take(&mut self.node.chores.abandoned) {
            self.visit(&grant.place, |call, name| match &grant.owner {
                Some(owner) => call.release_grant(name, owner, grant.token),
                None => call.abort_grant(name, grant.token),
            });
        }
        for place in take(&mut self.node.chores.unlinked) {
            self.visit(&place, Self::drop_broken_bonds);
        }
    }

    pub(super) fn abandon(&mut self, grants: impl IntoIterator<Item = Grant>) {
        for grant in grants {
            self.node.chores.abandoned.push(grant);
            self.server.set_alarm(0);
        }
    }

    pub fn disconnected(&mut self, client: ClientId) {
        let bound = self.node.bonds.disconnect(client);
        self.abandon(bound);
    }

    /// Whether anything here depends on a key staying where it is.
    pub fn is_watching_keys(&self) -> bool {
        !self.node.room.is_empty() || !self.node.bonds.is_empty()
    }

    /// Something other than our commands is removing or replacing the key.
    pub fn unlinked(&mut self, place: Place) {
        self.review_soon(&place);
        if self.node.bonds.at(&place).next().is_some() {
            self.node.chores.unlinked.push(place);
            self.server.set_alarm(0);
        }
    }

    pub fn lease_unlinked(&mut self, token: Token) {
        self.node.ledger.void(token);
    }

    /// One database, or all.
    pub fn flushed(&mut self, db: Option<Db>) {
        self.node.ledger.void_all(db);
        self.recheck_watched_keys();
    }

    pub fn swapped(&mut self, first: Db, second: Db) {
        self.node.bonds.swap(first, second);
        self.recheck_watched_keys();
    }

    fn recheck_watched_keys(&mut self) {
        let mut places: Vec<Place> = self
            .node
            .bonds
            .places()
            .chain(self.node.room.places())
            .cloned()
            .collect();
        places.dedup();
        places.into_iter().for_each(|place| self.unlinked(place));
    }

    pub fn demoted(&mut self) {
        let node = &mut *self.node;
        node.is_primary = false;
        node.bonds = Bonds::default();
        node.chores = Chores::default();
        node.ledger.void_all(None);
    }

    /// Acknowledged writes may have been lost.
    pub fn recover(&mut self, cause: &str) {
        let recovery = Recovery {
            at: self.now(),
            margin_ms: RECOVERY_MARGIN_MS.get(),
        };
        self.server.recover(recovery);
        // Only the clock is above the lost tokens, and it may yet step back.
        self.node.tokens.observe(self.server.now_us());
        self.node.stats.recoveries += 1;
        self.node.chores.unannounced.push(recovery);
        self.server.set_alarm(0);
        self.server.warn(&format!(
            "recovery after {cause}: guards without KEEP are disarmed until they are rebuilt, \
             leases and rebuild tokens are void, and sequences skip ahead"
        ));
    }

    /// Must come before anything else that this node replicates after a recovery.
    #[inline]
    pub fn announce_recoveries(&mut self) {
        if !self.node.chores.unannounced.is_empty() && self.may_write() {
            self.replicate_recoveries();
        }
    }

    #[cold]
    fn replicate_recoveries(&mut self) {
        for recovery in take(&mut self.node.chores.unannounced) {
            let mut record = Writer::default();
            record.byte(FORMAT_VERSION);
            recovery.encode(&mut record);
            self.server
                .replicate_command(RECOVER, &[&self.server.text(record.bytes())]);
        }
    }

    /// Undoes an eviction. The server replicates its `DEL` after this, so replicas hear later.
    pub fn put_back<T: Stored>(&mut self, name: &S::Text, object: T) {
        if object
            .abandoned_at()
            .is_some_and(|moment| moment <= self.now())
        {
            return;
        }
        self.server.write(name).put(object);
        self.node.stats.put_back += 1;
        if self.node.is_primary {
            let place = self.place(name);
            self.node.chores.put_back.push(place);
        }
    }

    pub fn replicate_put_back(&mut self) {
        if !self.may_write() {
            return;
        }
        for place in take(&mut self.node.chores.put_back) {
            self.visit(&place, |call, name| {
                call.replicate_whole::<Lock>(name);
                call.replicate_whole::<Sequence>(name);
            });
        }
    }

    fn replicate_whole<T: Stored>(&self, name: &S::Text) {
        let mut key = self.server.write(name);
        if let Ok(Some(object)) = key.get::<T>() {
            let change = Change::put(object, NEVER, Event::Silent);
            self.publish(key, name, &change, None);
        }
    }
}
