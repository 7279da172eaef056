//! Protocol versions, prefixes, resharding and failover.

use serde_json::{Value, json};

use super::locks::a_lock_is_held_for_its_scope_with_a_rising_fence;
use super::outages::{await_caching, end_late_leases};
use super::reads::assert_hits_take_one_trip;
use super::sequences::a_sequence_gives_its_numbers_as_they_are;
use crate::app::App;
use crate::redis::Redis;

scenarios! {
    Library on Single | Cluster | Sentinel: every_dialect_works_with_or_without_a_prefix,
    Recipe on Cluster: reads_follow_a_slot_that_moves,
    Library on Sentinel: the_library_follows_a_failover,
}

fn every_dialect_works_with_or_without_a_prefix(app: &mut App, redis: &mut Redis) {
    let dialects = [
        (2, false, ""),
        (2, true, "é:"),
        (3, false, "{a}"),
        (3, true, ""),
    ];
    for (resp, decode, prefix) in dialects {
        redis.reset(prefix);
        app.configure(json!({"resp": resp, "decode": decode, "prefix": prefix, "guard": "rows"}));
        use_every_command(app, redis);
    }
}

fn use_every_command(app: &mut App, redis: &mut Redis) {
    let write = app.write("a", &["x"]);
    let transaction = app.ask();
    app.finish(transaction);
    app.result(write);
    redis.call("GUARD.ADD rows b c");
    redis.call("GUARD.ARM rows");
    app.assert_loads("a", "ë");
    app.assert_knows("a", "ë");
    app.assert_loads("b", Value::Null);
    app.assert_knows("blocked", Value::Null);
    let call = app.batch(&["a", "b", "c", "blocked"]);
    assert_eq!(app.served(call, 1), (Ok(json!(["ë", null, 1, null])), 1));
    redis.await_status("c", "hit");
    a_lock_is_held_for_its_scope_with_a_rising_fence(app, redis);
    a_sequence_gives_its_numbers_as_they_are(app, redis);
}

fn reads_follow_a_slot_that_moves(app: &mut App, redis: &mut Redis) {
    let call = app.get("a");
    let load = app.ask();
    redis.move_slot("a");
    app.give(load, 1);
    assert_eq!(app.result(call), 1);
    app.assert_knows("a", 1);

    let token = redis.lease("b");
    let call = app.get("b");
    redis.await_waiter("CACHE", "b");
    redis.move_slot("b");
    redis.await_waiter("CACHE", "b");
    redis.call(format!("CACHE.FILL b {token} 2"));
    assert_eq!(app.result(call), 2);
}

fn the_library_follows_a_failover(app: &mut App, redis: &mut Redis) {
    assert_hits_take_one_trip(app, redis);
    redis.set("changed", "1");
    let loading = app.get("loading");
    let load = app.ask();
    redis.lease("awaited");
    let waiting = app.get("awaited");
    redis.await_waiter("CACHE", "awaited");

    redis.kill_primary();
    app.give(load, 1);
    redis.await_promotion();
    let invalidation = app.request(json!({"op": "invalidate", "key": "changed"}));
    // Its loader died with the primary.
    redis.call("DEL awaited");
    assert_eq!(app.served(waiting, 2).0, Ok(2.into()));
    assert_eq!(app.result(loading), 1);
    drop(app.outcome(invalidation));
    redis.await_status("changed", "miss");

    await_caching(app, redis);
    a_lock_is_held_for_its_scope_with_a_rising_fence(app, redis);
    a_sequence_gives_its_numbers_as_they_are(app, redis);
    // A wait needs a connection of its own, which must go to the new primary too.
    let token = redis.lease("a");
    let call = app.get("a");
    redis.await_waiter("CACHE", "a");
    redis.call(format!("CACHE.FILL a {token} 3"));
    assert_eq!(app.result(call), 3);
    end_late_leases(app, redis);
}
