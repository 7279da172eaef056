//! Parks clients, and serves a key's queue in the context of whoever changed the key.

use std::rc::Rc;

use super::cache::WaitingReader;
use super::lock::Claim;
use super::node::Call;
use super::reply::Answer;
use super::server::Server;
use super::settings::MAX_WAITERS;
use super::spec::Arg;
use crate::model::bonds::Grant;
use crate::model::place::{ClientId, Place};
use crate::model::room::Waiter;
use crate::model::time::{Millis, NEVER};

pub const WAIT: Arg = Arg::millis(0).option(
    "WAIT",
    "Parks the caller for up to this long instead of turning it away.",
);

pub enum Request {
    Read(WaitingReader),
    Lock(Claim),
}

/// What comes of looking at one waiter.
pub enum Turn {
    Served(Answer, Option<Grant>),
    Waits { until: Millis },
}

/// How far down a queue a change can matter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Whoever has to wait on holds up everyone behind.
    Front,
    /// There is a new value, which may be too stale for one reader and do for a later one.
    Everyone,
}

impl<S: Server> Call<'_, S> {
    #[inline]
    pub(super) fn waiting_at(&self, name: &S::Text) -> usize {
        if self.node.room.is_empty() {
            return 0;
        }
        self.node.room.waiting_at(&self.place(name))
    }

    pub(super) fn is_room_full(&self) -> bool {
        self.node.room.waiters() as u64 >= MAX_WAITERS.get()
    }

    /// `review_at` is when the obstacle ends, if nobody removes it first.
    pub(super) fn park(
        &mut self,
        name: &S::Text,
        request: Request,
        wait_ms: Millis,
        review_at: Millis,
    ) {
        let (place, deadline) = (self.place(name), self.now() + wait_ms);
        let alias = match &request {
            Request::Lock(claim) => Some(claim.owner.clone()),
            Request::Read(_) => None,
        };
        self.server.park(name);
        let replaced = self.node.room.join(Waiter {
            client: self.server.client(),
            place: place.clone(),
            deadline,
            alias,
            request: Rc::new(request),
        });
        if let Some(first) = replaced {
            self.server.wake(first.client, Answer::Lock(None));
        }
        self.node.room.review_by(&place, review_at);
        self.server.set_alarm(deadline.min(review_at));
    }

    /// Gives each waiter that can have it what it is waiting for, in order of arrival.
    #[inline]
    pub(super) fn serve(&mut self, name: &S::Text) {
        self.serve_within(name, Reach::Front);
    }

    #[inline]
    pub(super) fn serve_within(&mut self, name: &S::Text, reach: Reach) {
        if !self.node.room.is_empty() {
            self.serve_queue(name, &self.place(name), reach);
        }
    }

    fn serve_queue(&mut self, name: &S::Text, place: &Place, reach: Reach) {
        let (mut passed, mut review_at, mut value) = (0, NEVER, None);
        while let Some((ticket, waiter)) = self.node.room.behind(place, passed) {
            let (client, request) = (waiter.client, waiter.request.clone());
            passed = ticket;
            let turn = match &*request {
                Request::Read(reader) => reader.take_turn(self, name, client, &mut value),
                Request::Lock(claim) => claim.take_turn(self, name, client),
            };
            match turn {
                Turn::Served(answer, grant) => {
                    self.node.room.leave(client);
                    if !self.server.wake(client, answer) {
                        self.node
                            .in_flight
                            .extend(grant.map(|grant| (client, grant)));
                    }
                }
                Turn::Waits { until } => {
                    review_at = review_at.min(until);
                    if reach == Reach::Front {
                        break;
                    }
                }
            }
        }
        self.node.room.review_at(place, review_at);
        self.server.set_alarm(review_at);
    }

    /// Takes a client out of its queue unserved, and says what to tell it.
    pub fn stop_waiting(&mut self, client: ClientId) -> Option<Answer> {
        let waiter = self.node.room.leave(client)?;
        Some(match &*waiter.request {
            Request::Read(_) => WaitingReader::give_up(self),
            Request::Lock(_) => {
                // Those behind it may be able to share with the holders.
                self.review_soon(&waiter.place);
                Answer::Lock(None)
            }
        })
    }

    pub(super) fn review_soon(&mut self, place: &Place) {
        if self.node.room.waiting_at(place) > 0 {
            self.node.room.review_by(place, 0);
            self.server.set_alarm(0);
        }
    }

    /// The server has sent an answer that `wake` left pending.
    pub fn delivered(&mut self, client: ClientId) {
        self.node.in_flight.remove(&client);
    }

    /// The server has dropped such an answer. Any grant in it is handed on.
    pub fn undelivered(&mut self, client: ClientId) {
        let grant = self.node.in_flight.remove(&client);
        self.abandon(grant);
    }

    /// A parked client went away.
    pub fn vanished(&mut self, client: ClientId) {
        self.node
            .room
            .leave(client)
            .into_iter()
            .for_each(|waiter| self.review_soon(&waiter.place));
        self.undelivered(client);
    }
}
