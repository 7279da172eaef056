//! The loads in flight on this node: which connection took each lease, and under which budget.

use std::collections::{BTreeSet, HashMap, hash_map};
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::place::{ClientId, Db};
use super::slack::trim;
use super::time::Millis;
use super::token::Token;

pub struct Load {
    pub db: Db,
    pub until: Millis,
    /// `None` once the lease is void. The load still runs, so it still counts against its budget.
    pub holder: Option<ClientId>,
    pub budget: Option<Rc<[u8]>>,
}

#[derive(Default)]
pub struct Ledger {
    loads: FxHashMap<Token, Load>,
    deadlines: BTreeSet<(Millis, Token)>,
    by_holder: FxHashMap<ClientId, u64>,
    by_budget: HashMap<Rc<[u8]>, u64>,
    /// Leases that ran out with no word from their holder.
    pub expired: u64,
}

impl Ledger {
    pub fn loads(&self) -> usize {
        self.loads.len()
    }

    pub fn budgets(&self) -> usize {
        self.by_budget.len()
    }

    pub fn begin(&mut self, token: Token, load: Load) {
        if let Some(holder) = load.holder {
            *self.by_holder.entry(holder).or_default() += 1;
        }
        if let Some(budget) = &load.budget {
            *self.by_budget.entry(budget.clone()).or_default() += 1;
        }
        self.deadlines.insert((load.until, token));
        self.loads.insert(token, load);
    }

    /// The holder has reported, whether or not its report was accepted.
    pub fn end(&mut self, token: Token) -> Option<Load> {
        let load = self.loads.remove(&token)?;
        self.deadlines.remove(&(load.until, token));
        count_down(&mut self.by_holder, load.holder);
        count_down(&mut self.by_budget, load.budget.clone());
        Some(load)
    }

    pub fn renew(&mut self, token: Token, until: Millis) {
        if let Some(load) = self.end(token) {
            self.begin(token, Load { until, ..load });
        }
    }

    pub fn void(&mut self, token: Token) {
        if let Some(load) = self.end(token).filter(|load| load.budget.is_some()) {
            self.begin(
                token,
                Load {
                    holder: None,
                    ..load
                },
            );
        }
    }

    /// Voids the leases of one database, or of all.
    pub fn void_all(&mut self, db: Option<Db>) {
        let voided = self
            .loads
            .iter()
            .filter(|(_, load)| db.is_none_or(|db| db == load.db));
        let tokens: Vec<Token> = voided.map(|(&token, _)| token).collect();
        tokens.into_iter().for_each(|token| self.void(token));
    }

    pub fn holds_live_lease(&mut self, client: ClientId, now: Millis) -> bool {
        self.expire(now);
        self.by_holder.contains_key(&client)
    }

    pub fn spent(&mut self, budget: &[u8], now: Millis) -> u64 {
        self.expire(now);
        self.by_budget.get(budget).copied().unwrap_or(0)
    }

    pub fn expire(&mut self, now: Millis) {
        while let Some(&(_, token)) = self.deadlines.first().filter(|(until, _)| *until <= now) {
            self.expired += u64::from(self.end(token).is_some_and(|load| load.holder.is_some()));
        }
    }

    /// Gives back the memory of a burst that is over.
    pub fn shrink(&mut self) {
        trim(&mut self.loads);
        trim(&mut self.by_holder);
        trim(&mut self.by_budget);
    }
}

fn count_down<K: Hash + Eq>(counts: &mut HashMap<K, u64, impl BuildHasher>, key: Option<K>) {
    if let Some(hash_map::Entry::Occupied(mut count)) = key.map(|key| counts.entry(key)) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}
