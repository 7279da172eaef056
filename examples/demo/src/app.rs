//! The application's side: a cached read, an invalidation and a purge, written both ways.

use std::thread;
use std::time::Duration;

use testkit::{Client, Server, cmd};

use crate::database::{CONNECTIONS, Price, UnixMs, now_ms};

pub const GUARD: &str = "known-rows";
/// Above the pool's size, or a connection would idle while a slot passes from reader to reader.
pub const BUDGET: usize = CONNECTIONS * 3 / 2;
const DAY_MS: UnixMs = 86_400_000;
/// On the plain side a tag is a set of keys, as in most frameworks.
const DELETE_MEMBERS: &str = "redis.call('DEL', KEYS[1], unpack(redis.call('SMEMBERS', KEYS[1])))";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Plain,
    Cacheguard,
}

#[derive(Clone, Copy)]
pub enum Expiry {
    AfterMs(i64),
    /// Every day, at this moment's time of day.
    Midnight(UnixMs),
}

pub const FIVE_MINUTES: Expiry = Expiry::AfterMs(300_000);

pub struct App {
    redis: Client,
    side: Side,
    expiry: Expiry,
}

pub fn cache_key(key: &str) -> String {
    format!("price:{key}")
}

impl App {
    pub fn connect(server: &Server, side: Side, expiry: Expiry) -> Self {
        let redis = server.client();
        Self {
            redis,
            side,
            expiry,
        }
    }

    /// The row's price, from the cache or else from `load`.
    pub fn read(&mut self, key: &str, load: impl FnOnce() -> Option<Price>) -> Option<Price> {
        self.read_tagged(key, None, load)
    }

    /// The same, for a value that a purge of `tag` ends.
    pub fn read_tagged(
        &mut self,
        key: &str,
        tag: Option<&str>,
        load: impl FnOnce() -> Option<Price>,
    ) -> Option<Price> {
        match self.side {
            Side::Plain => self.read_plain(key, tag, load),
            Side::Cacheguard => self.read_guarded(key, tag, load),
        }
    }

    /// To be called after a write has been committed.
    pub fn invalidate(&mut self, key: &str) {
        self.redis.ok(match self.side {
            Side::Plain => cmd!["DEL", cache_key(key)],
            Side::Cacheguard => cmd!["CACHE.INVALIDATE", cache_key(key)],
        });
    }

    /// Invalidates every value with this tag.
    pub fn purge(&mut self, tag: &str) {
        self.redis.ok(match self.side {
            Side::Plain => cmd!["EVAL", DELETE_MEMBERS, 1, tag],
            Side::Cacheguard => cmd!["CACHE.PURGE", tag],
        });
    }

    fn read_plain(
        &mut self,
        key: &str,
        tag: Option<&str>,
        load: impl FnOnce() -> Option<Price>,
    ) -> Option<Price> {
        let cached = self.redis.ok(cmd!["GET", cache_key(key)]);
        if !cached.is_nil() {
            return cached.text().parse().ok();
        }
        let (unit, time) = match self.expiry {
            Expiry::AfterMs(life_ms) => ("PX", life_ms),
            Expiry::Midnight(midnight) => ("PXAT", next(midnight)),
        };
        let price = load()?;
        (self.redis).ok(cmd!["SET", cache_key(key), price, unit, time]);
        if let Some(tag) = tag {
            self.redis.ok(cmd!["SADD", tag, cache_key(key)]);
        }
        Some(price)
    }

    fn read_guarded(
        &mut self,
        key: &str,
        tag: Option<&str>,
        load: impl FnOnce() -> Option<Price>,
    ) -> Option<Price> {
        loop {
            let read = self.redis.read(self.lockget(key));
            match read.status.as_str() {
                "hit" | "stale" => return read.value?.parse().ok(),
                "absent" | "blocked" => return None,
                "busy" => thread::sleep(Duration::from_millis(read.number as u64)),
                _ => {
                    let price = load();
                    let mut report = self.report(key, read.token(), price);
                    report.extend(tag.into_iter().flat_map(|tag| cmd!["TAGS", 1, tag]));
                    self.redis.ok(report);
                    return price;
                }
            }
        }
    }

    fn lockget(&self, key: &str) -> Vec<Vec<u8>> {
        let mut command = cmd!["CACHE.LOCKGET", cache_key(key), "GUARD", GUARD, key];
        command.extend(cmd!["LEASE", 30_000, "WAIT", 30_000]);
        if let Expiry::Midnight(midnight) = self.expiry {
            command.extend(cmd!["NOTAFTER", next(midnight)]);
            command.extend(cmd!["BUDGET", "shop", BUDGET]);
        }
        command
    }

    /// What the holder of a lease says once it has asked the database.
    fn report(&self, key: &str, token: i64, price: Option<Price>) -> Vec<Vec<u8>> {
        let life_ms = match self.expiry {
            Expiry::AfterMs(life_ms) => life_ms,
            Expiry::Midnight(_) => DAY_MS,
        };
        match price {
            Some(price) => cmd!["CACHE.FILL", cache_key(key), token, price, "PX", life_ms],
            None => cmd!["CACHE.ABSENT", cache_key(key), token],
        }
    }
}

fn next(midnight: UnixMs) -> UnixMs {
    midnight + if now_ms() < midnight { 0 } else { DAY_MS }
}
