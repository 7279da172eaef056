//! Redis is out of reach, or full.

use serde_json::json;

use super::{assert_loads_are_limited, keys};
use crate::app::{App, Call, LONG_MS};
use crate::redis::Redis;

scenarios! {
    Recipe on Single | Cluster: a_full_server_serves_hits_and_misses_are_loaded,
    Recipe on Single | Cluster: a_fill_that_finds_no_room_still_returns_its_row,
    Library on Single | Cluster: while_redis_is_full_a_few_loads_run_at_a_time,
    Recipe on Single | Cluster: a_load_survives_the_loss_of_redis,
    Library on Single | Cluster: while_redis_is_down_a_few_loads_run_at_a_time,
    Library on Single: a_server_that_stops_answering_counts_as_down,
    Library on Single | Cluster: failed_invalidations_are_reported_and_retried,
    Library on Single | Cluster: a_write_that_loses_redis_is_reported_and_retried,
    Library on Single: a_purge_follows_the_retry_of_its_writes_invalidation,
    Library on Single: without_redis_there_is_no_lock_and_no_number,
}

fn a_full_server_serves_hits_and_misses_are_loaded(app: &mut App, redis: &mut Redis) {
    redis.set("a", "1");
    redis.set_full(true);
    app.assert_loads("b", 2);
    app.assert_knows("a", 1);
    app.run(json!({"op": "invalidate", "key": "a"}));
    app.assert_loads("a", 2);
    redis.set_full(false);
}

fn a_fill_that_finds_no_room_still_returns_its_row(app: &mut App, redis: &mut Redis) {
    let call = app.get("a");
    let load = app.ask();
    redis.set_full(true);
    app.give(load, 1);
    assert_eq!(app.result(call), 1);
    redis.await_no_leases();
    redis.set_full(false);
}

fn while_redis_is_full_a_few_loads_run_at_a_time(app: &mut App, redis: &mut Redis) {
    redis.set_full(true);
    assert_reads_fall_back(app);
    redis.set_full(false);
    await_caching(app, redis);
}

fn a_load_survives_the_loss_of_redis(app: &mut App, redis: &mut Redis) {
    let call = app.get("a");
    let load = app.ask();
    redis.go_down();
    app.give(load, 1);
    assert_eq!(app.result(call), 1);
    app.assert_loads("b", 2);
    // Nothing could end this lease.
    redis.call("DEL a");
    redis.come_back();
    end_late_leases(app, redis);
}

fn while_redis_is_down_a_few_loads_run_at_a_time(app: &mut App, redis: &mut Redis) {
    await_caching(app, redis);
    redis.go_down();
    assert_reads_fall_back(app);
    redis.come_back();
    await_caching(app, redis);
    end_late_leases(app, redis);
}

/// As when its host dies: no connection closes.
fn a_server_that_stops_answering_counts_as_down(app: &mut App, redis: &mut Redis) {
    let relay = redis.relay();
    app.configure(json!({"ports": [relay.port()]}));
    redis.set("a", "1");
    app.assert_knows("a", 1);
    relay.hold_replies(true);
    app.assert_loads("a", 2);
    relay.hold_replies(false);
    await_caching(app, redis);
}

fn assert_reads_fall_back(app: &mut App) {
    assert_loads_are_limited(app, &keys(6), 3);
    let call = app.batch(&["a", "b"]);
    let load = app.load_of(&["a", "b"]);
    app.answer(load, json!({"rows": {"b": 1}}));
    assert_eq!(app.result(call), json!([null, 1]));
}

/// Reads until a row is cached, however long the client takes to find its server.
pub fn await_caching(app: &mut App, redis: &mut Redis) {
    let mut keys = (0..).map(|number| format!("probe:{number}"));
    app.until("rows are cached again", |app| {
        let key = keys.next().expect("no end");
        redis.call(["DEL", &key]);
        app.assert_loads(&key, 1);
        redis.status(&key) == "hit"
    });
}

/// A client may send a read that it had queued once it is connected again, though the caller has
/// long had its row. That lease ends by itself, which here would take too long.
pub fn end_late_leases(app: &mut App, redis: &mut Redis) {
    // Closes the client.
    app.configure(json!({}));
    app.run(json!({"op": "invalidate", "key": "a"}));
    redis.flush();
}

/// Waits until the calls, which can't reach Redis, have all failed or something is logged.
fn await_report(app: &mut App, calls: &[Call]) {
    let failed = calls.iter().filter(|&&call| app.outcome(call).is_err());
    if failed.count() < calls.len() {
        app.until("it is reported", |app| !app.stderr().is_empty());
    }
}

fn failed_invalidations_are_reported_and_retried(app: &mut App, redis: &mut Redis) {
    redis.set("a", "1");
    redis.set_tagged("list", "x");
    app.assert_knows("a", 1);
    redis.go_down();
    let calls = [
        app.request(json!({"op": "invalidate", "key": "a"})),
        app.request(json!({"op": "purge", "tag": "x"})),
    ];
    await_report(app, &calls);
    redis.come_back();
    redis.await_status("a", "miss");
    redis.await_status("list", "miss");
}

fn a_write_that_loses_redis_is_reported_and_retried(app: &mut App, redis: &mut Redis) {
    app.configure(json!({"guard": "rows"}));
    let write = app.write("a", &["x"]);
    let transaction = app.ask();
    redis.call("CACHE.SET a 1");
    redis.set_tagged("list", "x");
    redis.call("DEL rows");
    redis.go_down();
    app.finish(transaction);
    await_report(app, &[write]);
    redis.come_back();
    redis.await_status("a", "miss");
    redis.await_status("list", "miss");
    app.until("the guard has the row", |_| {
        redis.call("GUARD.EXISTS rows a") == 1
    });
}

fn a_purge_follows_the_retry_of_its_writes_invalidation(app: &mut App, redis: &mut Redis) {
    // To the library, only the invalidation meets an outage.
    let relay = redis.relay();
    relay.rewrite_replies("-NOPERM ", "-BUSY   ");
    app.configure(json!({"ports": [relay.port()]}));
    redis.set("a", "1");
    let write = app.write("a", &["x"]);
    let transaction = app.ask();
    redis.set_denied("CACHE.INVALIDATE", true);
    app.finish(transaction);
    await_report(app, &[write]);
    // A page that is built now has the old row.
    assert_eq!(redis.status("a"), "hit");
    redis.set_tagged("page", "x");
    redis.set_denied("CACHE.INVALIDATE", false);
    redis.await_status("a", "miss");
    redis.await_status("page", "miss");
    // Closes the client before its relay goes.
    app.configure(json!({"ports": redis.ports()}));
    app.run(json!({"op": "invalidate", "key": "a"}));
}

fn without_redis_there_is_no_lock_and_no_number(app: &mut App, redis: &mut Redis) {
    redis.call("SEQ.CREATE orders");
    await_caching(app, redis);
    redis.go_down();
    for call in [app.lock("l", LONG_MS, 0), app.next("orders")] {
        app.error(call);
    }
    redis.come_back();
}
