//! Penetration: lookups of rows that don't exist, each one different.

use std::collections::HashSet;
use std::time::Duration;

use testkit::{Client, Server, cmd};

use super::both_sides;
use crate::app::{App, FIVE_MINUTES, GUARD, Side, cache_key};
use crate::crowd::read_all;
use crate::database::Database;
use crate::report::Report;

const READERS: usize = 32;
const LOOKUPS: usize = 30_000;
const DELAY: Duration = Duration::from_millis(1);
/// Half the 1% that the scene allows, so that chance alone never fails it.
const ERROR_RATE: f64 = 0.005;
const MIN_CAPACITY: usize = 10_000;
const KEYS_PER_LOAD: usize = 10_000;

pub fn play(server: &Server, keys: &[String]) -> Report {
    let database = Database::new(keys, DELAY);
    let missing = near_misses(keys);
    let [plain, guarded] = both_sides(server, |side| {
        if side == Side::Cacheguard {
            build_guard(&mut server.client(), keys);
        }
        let connect = || App::connect(server, side, FIVE_MINUTES);
        read_all(READERS, connect, &database, &missing, None)
    });
    let percent = guarded.queries as f64 * 100.0 / LOOKUPS as f64;
    let blocked = count_blocked(&mut server.client(), keys);
    Report {
        story: format!(
            "2. {READERS} readers look up {LOOKUPS} rows that don't exist. A query takes {DELAY:?}."
        ),
        promises: vec![
            (
                format!("at most 1% reach the database ({percent:.2}%)"),
                percent <= 1.0,
            ),
            (
                format!("no real key is blocked ({blocked} of {})", keys.len()),
                blocked == 0,
            ),
        ],
        plain,
        guarded,
    }
}

/// Keys that look like real ones, but aren't in the table.
fn near_misses(keys: &[String]) -> Vec<String> {
    let real: HashSet<&String> = keys.iter().collect();
    let variants = (keys.iter().cycle().zip(0..)).map(|(key, number)| format!("{key}-{number}"));
    let missing = variants.filter(|key| !real.contains(key));
    missing.take(LOOKUPS).collect()
}

fn build_guard(redis: &mut Client, keys: &[String]) {
    let capacity = keys.len().max(MIN_CAPACITY);
    let rebuild = format!("GUARD.REBUILD {GUARD} CAPACITY {capacity} ERROR {ERROR_RATE}");
    let token = redis.int(rebuild);
    for chunk in keys.chunks(KEYS_PER_LOAD) {
        redis.ok(cmd!["GUARD.LOAD", GUARD, token, chunk.join("\n")]);
    }
    redis.ok(cmd!["GUARD.ARM", GUARD, "TOKEN", token]);
}

fn count_blocked(redis: &mut Client, keys: &[String]) -> usize {
    let read = |key: &String| cmd!["GUARD.GET", GUARD, cache_key(key), key];
    let replies = redis.pipeline(keys.iter().map(read));
    let statuses = replies.iter().map(|reply| reply.read().status);
    statuses.filter(|status| status == "blocked").count()
}
