//! What this node knows beyond its keys, and one call's view of it and of the server.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::change::Change;
use super::server::{Server, Text};
use super::stats::Stats;
use super::waiting::Request;
use crate::model::bonds::{Bonds, Grant};
use crate::model::ledger::Ledger;
use crate::model::place::{ClientId, Place};
use crate::model::room::Room;
use crate::model::stored::Recovery;
use crate::model::time::Millis;
use crate::model::token::{Token, Tokens};

/// None of this is stored or replicated.
pub struct Node {
    pub is_primary: bool,
    pub tokens: Tokens,
    pub stats: Stats,
    pub(super) rng: fastrand::Rng,
    pub(super) room: Room<Rc<Request>>,
    pub(super) ledger: Ledger,
    pub(super) bonds: Bonds,
    /// Grants to waiters that the server has yet to send.
    pub(super) in_flight: FxHashMap<ClientId, Grant>,
    pub(super) chores: Chores,
}

/// Work that an event asked for at a moment when the server allows no writes.
#[derive(Default)]
pub(super) struct Chores {
    pub unannounced: Vec<Recovery>,
    /// Put back after an eviction, which replicas still have to hear.
    pub put_back: Vec<Place>,
    /// Grants whose connection is gone.
    pub abandoned: Vec<Grant>,
    /// Keys that had `BOUND` holds when something else removed them.
    pub unlinked: Vec<Place>,
}

impl Node {
    pub fn new(is_primary: bool, seed: u64) -> Self {
        Self {
            is_primary,
            tokens: Tokens::default(),
            stats: Stats::default(),
            rng: fastrand::Rng::with_seed(seed),
            room: Room::default(),
            ledger: Ledger::default(),
            bonds: Bonds::default(),
            in_flight: FxHashMap::default(),
            chores: Chores::default(),
        }
    }
}

pub struct Call<'a, S> {
    pub server: &'a S,
    pub node: &'a mut Node,
}

impl<S: Server> Call<'_, S> {
    pub fn now(&self) -> Millis {
        self.server.now_us() / 1_000
    }

    pub(super) fn new_token(&mut self) -> Token {
        self.node.tokens.issue(self.server.now_us())
    }

    pub(super) fn place(&self, name: &S::Text) -> Place {
        Place::new(self.server.db(), name.bytes())
    }

    /// Takes the key in order to close it first: a notification runs other modules' code.
    pub(super) fn publish(
        &self,
        key: S::Key<'_>,
        name: &S::Text,
        change: &Change,
        body: Option<&S::Text>,
    ) {
        drop(key);
        self.server.replicate(name, change.bytes(), body);
        self.server.announce(name, change.event);
    }

    /// Works on a key that no client named.
    pub fn visit<R>(&mut self, place: &Place, work: impl FnOnce(&mut Self, &S::Text) -> R) -> R {
        self.server.select(place.db);
        let name = self.server.text(&place.key);
        work(self, &name)
    }
}
