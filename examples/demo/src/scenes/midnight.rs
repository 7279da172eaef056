//! Avalanche: every price changes at one instant, so every key ends at that instant.

use std::thread;
use std::time::{Duration, Instant};

use testkit::{Client, Reply, Server, cmd};

use super::both_sides;
use crate::app::{App, BUDGET, Expiry, Side, cache_key};
use crate::crowd::{Outcome, read_all};
use crate::database::{Database, FIRST_PRICE, Price, UnixMs, now_ms};
use crate::keys;
use crate::report::Report;

const KEYS: usize = 100_000;
const READERS: usize = 200;
const READS: usize = 10_000;
const DELAY: Duration = Duration::from_millis(2);
const NEW_PRICE: Price = 120;
/// How long before midnight the cache is warmed, in each attempt. Slower machines need more.
const EVENINGS_MS: [UnixMs; 4] = [2_000, 6_000, 20_000, 90_000];

pub fn play(server: &Server, _: &[String]) -> Report {
    let keys = keys::numbered(KEYS);
    let busy_reads = || (server.client().info("cacheguard")).int("cacheguard_reads_busy");
    let busy_before = busy_reads();
    let [plain, guarded] = both_sides(server, |side| {
        let attempt = |evening_ms| night(server, side, &keys, evening_ms);
        let outcome = EVENINGS_MS.into_iter().find_map(attempt);
        outcome.expect("the cache is warm before midnight")
    });
    let turned_away = busy_reads() - busy_before;
    // Shown, but no promise: on a busy machine it measures the machine.
    let p99_ratio = guarded.p99.div_duration_f64(plain.p99);
    Report {
        story: format!(
            "4. At midnight all of {KEYS} cached prices end, and {READERS} readers ask for \
             {READS} of them. A query takes {DELAY:?}."
        ),
        promises: vec![
            (
                format!("at most the budget of {BUDGET} queries at once"),
                guarded.most_at_once <= BUDGET,
            ),
            (
                format!("readers queue, and none is turned away (p99: {p99_ratio:.2}x plain)"),
                turned_away == 0,
            ),
        ],
        plain,
        guarded,
    }
}

/// `None` if midnight came before the cache was warm.
fn night(server: &Server, side: Side, keys: &[String], evening_ms: UnixMs) -> Option<Outcome> {
    let database = Database::new(keys, DELAY);
    let midnight = now_ms() + evening_ms;
    let bell = Instant::now() + Duration::from_millis(evening_ms as u64 + 1);
    let connect = || App::connect(server, side, Expiry::Midnight(midnight));
    database.set_prices(keys, NEW_PRICE, midnight);
    let mut redis = server.client();
    redis.ok("FLUSHALL");
    match side {
        Side::Plain => warm_plain(&mut redis, keys, midnight),
        Side::Cacheguard => warm_guarded(&mut redis, keys, midnight),
    }
    if count_old_prices(&mut redis, keys) < keys.len() {
        return None;
    }
    thread::sleep(bell.saturating_duration_since(Instant::now()));
    let (wanted, others) = keys.split_at(READS);
    let mut outcome = read_all(READERS, connect, &database, wanted, Some(NEW_PRICE));
    outcome.wrong += count_old_prices(&mut redis, others);
    Some(outcome)
}

fn warm_plain(redis: &mut Client, keys: &[String], midnight: UnixMs) {
    let set = |key: &String| cmd!["SET", cache_key(key), FIRST_PRICE, "PXAT", midnight];
    redis.pipeline(keys.iter().map(set));
}

/// The fills ask for an hour: it is `NOTAFTER` that ends them.
fn warm_guarded(redis: &mut Client, keys: &[String], midnight: UnixMs) {
    let lockget = |key: &String| cmd!["CACHE.LOCKGET", cache_key(key), "NOTAFTER", midnight];
    let leases = redis.pipeline(keys.iter().map(lockget));
    redis.pipeline(keys.iter().zip(leases).map(|(key, lease)| {
        let token = lease.read().token();
        cmd!["CACHE.FILL", cache_key(key), token, FIRST_PRICE, "EX", 3600]
    }));
}

/// `CACHE.GET` reads plain strings too, so it serves both sides.
fn count_old_prices(redis: &mut Client, keys: &[String]) -> usize {
    let reads = redis.pipeline(keys.iter().map(|key| cmd!["CACHE.GET", cache_key(key)]));
    let old_price = Some(FIRST_PRICE.to_string());
    let is_old = |reply: &&Reply| reply.read().value == old_price;
    reads.iter().filter(is_old).count()
}
