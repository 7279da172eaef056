//! Locks and leases that were granted to blocked clients, until the reply is known to be sent.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::db_key::{ClientId, DbKey};
use super::shrink::shrink;
use crate::model::name::Name;
use crate::model::token::Token;

/// One grant of a lock, or of a lease if it has no owner.
#[derive(Debug, Clone)]
pub struct Grant {
    pub db_key: DbKey,
    pub token: Token,
    pub owner: Option<Name>,
}

#[derive(Default)]
pub struct PendingGrants {
    unsent: FxHashMap<ClientId, Grant>,
    /// Their clients never heard of them, so the timer releases them.
    undelivered: VecDeque<Grant>,
}

impl PendingGrants {
    pub fn insert(&mut self, client: ClientId, grant: Grant) {
        self.unsent.insert(client, grant);
    }

    /// The server has sent the client's reply, or dropped it.
    pub fn on_reply_done(&mut self, client: ClientId, was_sent: bool) {
        let grant = self.unsent.remove(&client);
        self.undelivered.extend(grant.filter(|_| !was_sent));
    }

    pub fn has_undelivered(&self) -> bool {
        !self.undelivered.is_empty()
    }

    pub fn pop_undelivered(&mut self) -> Option<Grant> {
        self.undelivered.pop_front()
    }

    /// A retry has told the owner this token, so the first reply no longer matters.
    pub fn forget(&mut self, token: Token) {
        self.unsent.retain(|_, grant| grant.token != token);
        self.undelivered.retain(|grant| grant.token != token);
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.unsent);
        if self.undelivered.is_empty() {
            self.undelivered.shrink_to_fit();
        }
    }
}
