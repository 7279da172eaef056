//! The `BOUND` holds on this node, and the connection that each ends with.

use std::collections::{BTreeMap, BTreeSet};

use super::place::{ClientId, Db, Name, Place};
use super::token::Token;

/// One grant of a lock, or of a lease if it has no owner.
#[derive(Debug, Clone)]
pub struct Grant {
    pub place: Place,
    pub token: Token,
    pub owner: Option<Name>,
}

#[derive(Default)]
pub struct Bonds {
    by_hold: BTreeMap<(Place, Token), (ClientId, Grant)>,
    by_client: BTreeMap<ClientId, BTreeSet<(Place, Token)>>,
}

impl Bonds {
    pub fn len(&self) -> usize {
        self.by_hold.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_hold.is_empty()
    }

    pub fn bind(&mut self, client: ClientId, grant: Grant) {
        self.unbind(&grant.place, grant.token);
        let hold = (grant.place.clone(), grant.token);
        self.by_client
            .entry(client)
            .or_default()
            .insert(hold.clone());
        self.by_hold.insert(hold, (client, grant));
    }

    pub fn unbind(&mut self, place: &Place, token: Token) -> Option<Grant> {
        let hold = (place.clone(), token);
        let (client, grant) = self.by_hold.remove(&hold)?;
        let holds = self.by_client.get_mut(&client)?;
        holds.remove(&hold);
        if holds.is_empty() {
            self.by_client.remove(&client);
        }
        Some(grant)
    }

    /// The holds that end with this connection.
    pub fn disconnect(&mut self, client: ClientId) -> Vec<Grant> {
        let holds = self.by_client.remove(&client).unwrap_or_default();
        let bonds = holds.iter().filter_map(|hold| self.by_hold.remove(hold));
        bonds.map(|(_, grant)| grant).collect()
    }

    pub fn at(&self, place: &Place) -> impl Iterator<Item = &Grant> {
        let holds = (place.clone(), 0)..=(place.clone(), Token::MAX);
        self.by_hold.range(holds).map(|(_, (_, grant))| grant)
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.by_hold.keys().map(|(place, _)| place)
    }

    /// Follows the locks when `SWAPDB` moves them.
    pub fn swap(&mut self, first: Db, second: Db) {
        for (client, mut grant) in std::mem::take(self).by_hold.into_values() {
            grant.place.db = match grant.place.db {
                db if db == first => second,
                db if db == second => first,
                db => db,
            };
            self.bind(client, grant);
        }
    }
}
