//! Deduct stock.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use testkit::{Client, Postgres, Server, eventually, eventually_some, frozen};

use crate::page::{Database, at_once, bind, new_owner, steps};

const SKU: i64 = 7;
const UNITS: i64 = 1000;
const SELLERS: usize = 200;
const TTL_MS: i64 = 250;

fn open_shop() -> Postgres {
    let [tables, ..] = steps::<5>("Deduct stock");
    let database = Postgres::with(&["max_connections=250"]);
    database.sql(tables);
    database.sql(&format!("INSERT INTO stock VALUES ({SKU}, {UNITS})"));
    database
}

/// One method a step of the recipe.
struct Seller {
    redis: Client,
    database: Database,
    owner: u128,
    fence: i64,
}

impl Seller {
    fn new(server: &Server, shop: &Postgres) -> Self {
        Self {
            redis: server.client(),
            database: Database::connect(shop),
            owner: 0,
            fence: 0,
        }
    }

    fn step(&self, number: usize, left: i64) -> String {
        let step = steps::<5>("Deduct stock")[number];
        let (owner, fence) = (&self.owner, &self.fence);
        bind(
            step,
            &[
                ("sku", &SKU),
                ("ttl", &TTL_MS),
                ("owner", owner),
                ("fence", fence),
                ("left", &left),
                ("buyer", &"'Ada'"),
            ],
        )
    }

    fn lock(&mut self) {
        self.owner = new_owner();
        self.fence = eventually_some("a seller gets the lock", || {
            let reply = self.redis.ok(self.step(1, 0));
            (!reply.is_nil()).then(|| reply.int())
        });
    }

    fn read(&mut self) -> Option<i64> {
        self.database.number(&self.step(2, 0))
    }

    fn write(&mut self, left: i64) -> bool {
        self.database.number(&self.step(3, left)).is_some()
    }

    fn unlock(&mut self) -> bool {
        self.redis.int(self.step(4, 0)) == 1
    }

    /// Stalls until the ttl has passed and another seller has been to the database.
    fn stall(&mut self) {
        eventually("a later holder stamps the row", || {
            self.database.number("SELECT fence FROM stock") > Some(self.fence)
        });
    }
}

#[derive(Default)]
struct Tally {
    grants: AtomicI64,
    sold: AtomicI64,
    killed: AtomicI64,
    fenced: AtomicI64,
}

impl Seller {
    /// Sells until the stock is gone. Of every 150 holders, two die and two stall.
    fn trade(mut self, tally: &Tally) {
        for _ in 0..2 * UNITS {
            self.lock();
            let grant = tally.grants.fetch_add(1, SeqCst);
            let mut sold_out = false;
            // Late in the sale, nobody might come after a stalled seller.
            match (grant % 150, grant < 900) {
                (30, true) => return self.die(false, tally),
                (60, true) => return self.die(true, tally),
                (90, true) => self.stall_before_the_read(tally),
                (120, true) => self.stall_before_the_write(tally),
                _ => sold_out = self.sell(tally) == Some(0),
            }
            self.unlock();
            if sold_out {
                return;
            }
        }
        panic!("the stock never ran out");
    }

    /// Returns the units that it saw.
    fn sell(&mut self, tally: &Tally) -> Option<i64> {
        let units = self.read()?;
        if units > 0 && self.write(units - 1) {
            tally.sold.fetch_add(1, SeqCst);
        }
        Some(units)
    }

    /// Drops both connections with the lock held.
    fn die(mut self, after_the_read: bool, tally: &Tally) {
        if after_the_read {
            self.read();
        }
        tally.killed.fetch_add(1, SeqCst);
    }

    fn stall_before_the_read(&mut self, tally: &Tally) {
        self.stall();
        assert_eq!(self.read(), None);
        tally.fenced.fetch_add(1, SeqCst);
    }

    fn stall_before_the_write(&mut self, tally: &Tally) {
        let units = self.read().unwrap_or(UNITS);
        self.stall();
        assert!(!self.write(units - 1));
        assert!(!self.unlock());
        tally.fenced.fetch_add(1, SeqCst);
    }
}

#[test]
fn two_hundred_sellers_sell_each_unit_once_while_some_die_and_some_stall() {
    let (server, shop, tally) = (Server::start(), open_shop(), Tally::default());
    let sellers = (0..SELLERS).map(|_| Seller::new(&server, &shop));
    at_once(sellers.collect(), |seller| seller.trade(&tally));
    assert_eq!(shop.sql("SELECT units FROM stock"), "0");
    assert_eq!(shop.sql("SELECT count(*) FROM sales"), UNITS.to_string());
    let counts = [tally.sold, tally.killed, tally.fenced].map(AtomicI64::into_inner);
    assert_eq!(counts, [UNITS, 12, 12]);
    assert_eq!(server.client().int("DBSIZE"), 0);
}

#[test]
fn a_stalled_seller_cannot_write_between_the_next_ones_read_and_write() {
    let ((clock, server), shop) = (frozen(), open_shop());
    let [mut stalled, mut next] = [(); 2].map(|()| Seller::new(&server, &shop));
    stalled.lock();
    assert_eq!(stalled.read(), Some(UNITS));
    clock.step(TTL_MS);
    next.lock();
    assert_eq!(next.read(), Some(UNITS));
    assert!(!stalled.write(UNITS - 1));
    assert!(next.write(UNITS - 1));
    assert_eq!(shop.sql("SELECT count(*) FROM sales"), "1");
}
