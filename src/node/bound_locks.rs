//! The `BOUND` holds on this node, and the connection that each ends with.
//!
//! One connection may have millions, so no method walks them all. Events only leave a note, and
//! the timer works it off one hold at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::db_key::{ClientId, Db, DbKey};
use super::grants::Grant;
use crate::model::name::Name;
use crate::model::token::Token;

/// A hold, with the label of its database in place of the database's number.
type HoldId = (DbKey, Token);

#[derive(Default)]
pub struct BoundLocks {
    /// Each hold's connection and owner.
    by_hold: BTreeMap<HoldId, (ClientId, Name)>,
    by_client: BTreeSet<(ClientId, HoldId)>,
    /// Closed connections that still have holds.
    closed: BTreeSet<ClientId>,
    /// The label of each database that `SWAPDB` has touched. The others have their own number.
    labels: BTreeMap<Db, Db>,
    /// Keys that may have lost their holds, each with the token to go on checking from.
    to_check: BTreeMap<DbKey, Token>,
    /// Where the round over all holds has got to, and how many it is still to check.
    cursor: HoldId,
    unchecked: usize,
}

impl BoundLocks {
    pub fn len(&self) -> usize {
        self.by_hold.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_hold.is_empty()
    }

    pub fn bind(&mut self, client: ClientId, db_key: &DbKey, token: Token, owner: Name) {
        self.unbind(db_key, token);
        let id = (self.labelled(db_key), token);
        self.by_client.insert((client, id.clone()));
        self.by_hold.insert(id, (client, owner));
    }

    /// Whether the hold was bound to a connection that is still open.
    pub fn unbind(&mut self, db_key: &DbKey, token: Token) -> bool {
        let id = (self.labelled(db_key), token);
        self.by_hold.remove(&id).is_some_and(|(client, _)| {
            self.by_client.remove(&(client, id));
            !self.closed.contains(&client)
        })
    }

    pub fn disconnect(&mut self, client: ClientId) {
        if self.first_of(client).is_some() {
            self.closed.insert(client);
        }
    }

    /// Unbinds one hold of a closed connection, for the caller to release.
    pub fn pop_orphan(&mut self) -> Option<Grant> {
        while let Some(&client) = self.closed.first() {
            if let Some(grant) = self.first_of(client).map(|id| self.grant(id)) {
                self.unbind(&grant.db_key, grant.token);
                return Some(grant);
            }
            self.closed.remove(&client);
        }
        None
    }

    /// Has the holds on this key checked against it.
    pub fn queue_check(&mut self, db_key: &DbKey) {
        let key = self.labelled(db_key);
        if self.first_on(&key, 0).is_some() {
            self.to_check.insert(key, 0);
        }
    }

    /// Has the next `count` holds checked, going round them all.
    pub fn queue_next_checks(&mut self, count: usize) {
        self.unchecked = self.unchecked.max(count).min(self.len());
    }

    /// The next hold to check. The caller unbinds it if its key no longer has it.
    pub fn pop_to_check(&mut self) -> Option<Grant> {
        while let Some((key, from)) = self.to_check.pop_first() {
            if let Some(grant) = self.first_on(&key, from).map(|id| self.grant(id)) {
                self.to_check.insert(key, grant.token + 1);
                return Some(grant);
            }
        }
        self.unchecked = self.unchecked.checked_sub(1)?;
        let mut round = self.by_hold.range(&self.cursor..).chain(&self.by_hold);
        let (id, _) = round.next()?;
        self.cursor = (id.0.clone(), id.1 + 1);
        Some(self.grant(id))
    }

    pub fn has_work(&self) -> bool {
        !self.closed.is_empty() || !self.to_check.is_empty() || self.unchecked > 0
    }

    /// Follows the locks when `SWAPDB` moves them.
    pub fn swap(&mut self, first: Db, second: Db) {
        let swapped = [(first, self.label(second)), (second, self.label(first))];
        self.labels.extend(swapped);
    }

    fn label(&self, db: Db) -> Db {
        self.labels.get(&db).copied().unwrap_or(db)
    }

    fn labelled(&self, db_key: &DbKey) -> DbKey {
        DbKey::new(self.label(db_key.db), &db_key.key)
    }

    fn first_of(&self, client: ClientId) -> Option<&HoldId> {
        let (found, id) = self.by_client.range((client, HoldId::default())..).next()?;
        (*found == client).then_some(id)
    }

    fn first_on(&self, key: &DbKey, from: Token) -> Option<&HoldId> {
        let (id, _) = self.by_hold.range((key.clone(), from)..).next()?;
        (id.0 == *key).then_some(id)
    }

    fn grant(&self, id @ (key, token): &HoldId) -> Grant {
        let swapped = self.labels.iter().find(|(_, label)| **label == key.db);
        Grant {
            db_key: DbKey::new(swapped.map_or(key.db, |(db, _)| *db), &key.key),
            token: *token,
            owner: Some(self.by_hold[id].1.clone()),
        }
    }
}
