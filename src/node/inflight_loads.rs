//! The loads in flight on this node: which connection took each lease, and under which budget.
//!
//! There may be millions. So the large tables are B-trees, which never rehash, and a flush or a
//! mass expiry is worked off a batch at a time. Until then a budget only looks fuller than it is.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::BATCH;
use super::db_key::{ClientId, Db};
use super::shrink::shrink;
use crate::model::time::{Millis, NEVER};
use crate::model::token::Token;

/// What a load keeps of its key: enough to notice a report that names another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyId {
    db: Db,
    hash: u64,
}

impl KeyId {
    pub fn new(db: Db, name: &[u8]) -> Self {
        let hash = FxBuildHasher.hash_one(name);
        Self { db, hash }
    }
}

pub struct Load {
    pub key: KeyId,
    pub until: Millis,
    /// `None` once the lease is void. The load still runs, so it still counts against its budget.
    pub holder: Option<ClientId>,
    pub budget: Option<Rc<[u8]>>,
    /// It reloads a value that a recovery has made stale.
    pub needs_recovery_reload: bool,
    /// The memory that it takes, with its key, none of which can be evicted.
    pub bytes: u64,
}

#[derive(Default)]
pub struct InflightLoads {
    loads: BTreeMap<Token, Load>,
    deadlines: BTreeSet<(Millis, Token)>,
    by_holder: FxHashMap<ClientId, u64>,
    by_budget: BTreeMap<Rc<[u8]>, u64>,
    /// The budgets in which a load has ended since the timer last looked.
    freed: BTreeSet<Rc<[u8]>>,
    /// For each flushed database (`None` for all), the leases that are still to be voided.
    flushed: BTreeMap<Option<Db>, Range<Token>>,
    healing: u64,
    bytes: u64,
    /// Leases that ran out with no word from their holder.
    pub expired: u64,
}

impl InflightLoads {
    pub fn len(&self) -> usize {
        self.loads.len()
    }

    pub fn budgets(&self) -> usize {
        self.by_budget.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn begin(&mut self, token: Token, load: Load) {
        self.healing += u64::from(load.needs_recovery_reload);
        self.bytes += load.bytes;
        if let Some(holder) = load.holder {
            *self.by_holder.entry(holder).or_default() += 1;
        }
        if let Some(budget) = &load.budget {
            *self.by_budget.entry(budget.clone()).or_default() += 1;
        }
        self.deadlines.insert((load.until, token));
        self.loads.insert(token, load);
    }

    /// The holder has said that its load of this key is over, whether or not that was accepted.
    pub fn report(&mut self, token: Token, key: KeyId, now: Millis) {
        self.catch_up(now);
        if self.loads.get(&token).is_some_and(|load| load.key == key) {
            self.end(token);
        }
    }

    pub fn renew(&mut self, token: Token, until: Millis) {
        if let Some(load) = self.end(token) {
            self.begin(token, Load { until, ..load });
        }
    }

    /// The lease can no longer fill.
    pub fn void(&mut self, token: Token) {
        if let Some(load) = self
            .end(token)
            .filter(|load| load.budget.is_some() || load.needs_recovery_reload)
        {
            let holder = None;
            self.begin(token, Load { holder, ..load });
        }
    }

    /// Voids the leases of one database, or of all.
    pub fn void_all(&mut self, db: Option<Db>) {
        if let Some((last, _)) = self.loads.last_key_value() {
            self.flushed.insert(db, 0..last + 1);
        }
    }

    pub fn holds_live_lease(&mut self, client: ClientId, now: Millis) -> bool {
        self.catch_up(now);
        self.by_holder.contains_key(&client)
    }

    /// How many loads are running under this budget.
    pub fn running(&mut self, budget: &[u8], now: Millis) -> u64 {
        self.catch_up(now);
        self.by_budget.get(budget).copied().unwrap_or(0)
    }

    /// A budget that may have a free slot.
    pub fn pop_freed(&mut self, now: Millis) -> Option<Rc<[u8]>> {
        self.catch_up(now);
        self.freed.pop_first()
    }

    /// When the next lease runs out.
    pub fn next_deadline(&self) -> Millis {
        self.deadlines.first().map_or(NEVER, |(until, _)| *until)
    }

    /// How many loads are healing values after a recovery.
    pub fn healing(&mut self, now: Millis) -> u64 {
        self.catch_up(now);
        self.healing
    }

    /// Applies a batch of expiries and flushes. Returns whether more may be due.
    pub fn catch_up(&mut self, now: Millis) -> bool {
        (0..BATCH).all(|_| self.void_one_flushed() || self.expire_one(now))
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.by_holder);
    }

    fn expire_one(&mut self, now: Millis) -> bool {
        let Some(&(_, token)) = self.deadlines.first().filter(|(until, _)| *until <= now) else {
            return false;
        };
        self.expired += u64::from(self.end(token).is_some_and(|load| load.holder.is_some()));
        true
    }

    fn void_one_flushed(&mut self) -> bool {
        let Some((db, tokens)) = self.flushed.pop_first() else {
            return false;
        };
        if let Some((&token, load)) = self.loads.range(tokens.clone()).next() {
            if db.is_none_or(|db| db == load.key.db) {
                self.void(token);
            }
            self.flushed.insert(db, token + 1..tokens.end);
        }
        true
    }

    fn end(&mut self, token: Token) -> Option<Load> {
        let load = self.loads.remove(&token)?;
        self.deadlines.remove(&(load.until, token));
        self.healing -= u64::from(load.needs_recovery_reload);
        self.bytes -= load.bytes;
        if let Some(holder) = &load.holder
            && is_last(self.by_holder.get_mut(holder))
        {
            self.by_holder.remove(holder);
        }
        if let Some(budget) = &load.budget {
            self.freed.insert(budget.clone());
            if is_last(self.by_budget.get_mut(budget)) {
                self.by_budget.remove(budget);
            }
        }
        Some(load)
    }
}

/// Counts one down, and tells whether that left zero.
fn is_last(count: Option<&mut u64>) -> bool {
    count.is_some_and(|count| {
        *count -= 1;
        *count == 0
    })
}
