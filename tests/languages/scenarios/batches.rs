//! One caller reads many keys.

use serde_json::{Value, json};

use super::keys;
use crate::app::App;
use crate::redis::Redis;

scenarios! {
    Library on Single | Cluster: a_batch_loads_its_misses_in_one_call,
    Library on Single | Cluster: a_batch_keeps_order_and_repeats,
    Library on Single | Cluster: a_batch_fills_its_own_leases_before_it_waits,
    Library on Single | Cluster: a_failed_batch_gives_its_leases_back,
    Library on Single | Cluster: a_batch_refreshes_stale_rows,
    Library on Single | Cluster: a_batch_with_a_bad_key_strands_no_lease,
    Library on Single: an_unknown_status_fails_a_batch,
    Cancellation on Single | Cluster: a_cancelled_batch_strands_no_lease,
}

fn a_batch_loads_its_misses_in_one_call(app: &mut App, redis: &mut Redis) {
    let keys = keys(50);
    let row_of = |key: &str| match key.ends_with('7') {
        true => Value::Null,
        false => key.into(),
    };
    for key in &keys[..10] {
        app.assert_loads(key, row_of(key));
    }
    redis.await_no_leases();
    let call = app.batch(&keys);
    let load = app.ask();
    assert_eq!(load.keys(), keys[10..]);
    app.give_each(load, row_of);
    let rows: Value = keys.iter().map(|key| row_of(key)).collect();
    assert_eq!(app.result(call), rows);

    let call = app.batch(&keys);
    assert_eq!(app.result(call), rows);
    assert_eq!(redis.status("row:17"), "absent");
    app.assert_knows("row:18", "row:18");
}

fn a_batch_keeps_order_and_repeats(app: &mut App, _: &mut Redis) {
    let call = app.batch(&["b", "a", "b"]);
    let load = app.load_of(&["a", "b"]);
    app.give_each(load, |key| key.into());
    assert_eq!(app.result(call), json!(["b", "a", "b"]));
    let call = app.batch(&[""; 0]);
    assert_eq!(app.result(call), json!([]));
}

/// Otherwise two batches with the same keys could wait for each other.
fn a_batch_fills_its_own_leases_before_it_waits(app: &mut App, redis: &mut Redis) {
    let (filled, aborted) = (redis.lease("a"), redis.lease("c"));
    let call = app.batch(&["a", "b", "c", "d"]);
    let load = app.load_of(&["b", "d"]);
    app.give(load, 1);
    redis.await_status("b", "hit");
    redis.await_status("d", "hit");
    app.until("the batch waits in the server", |_| {
        redis.info("CACHE", "a", "waiters") + redis.info("CACHE", "c", "waiters") > 0
    });
    redis.call(format!("CACHE.FILL a {filled} 2"));
    redis.call(format!("CACHE.ABORT c {aborted}"));
    let load = app.load_of(&["c"]);
    app.give(load, 3);
    assert_eq!(app.result(call), json!([2, 1, 3, 1]));
}

fn a_failed_batch_gives_its_leases_back(app: &mut App, _: &mut Redis) {
    let call = app.batch(&keys(10));
    let load = app.ask();
    app.fail(load, "no database");
    app.assert_fails_with(call, "no database");
}

fn a_batch_refreshes_stale_rows(app: &mut App, redis: &mut Redis) {
    redis.set("a", "1");
    redis.set_stale("b", "1");
    let call = app.batch(&["a", "b"]);
    let load = app.load_of(&["b"]);
    assert_eq!(app.result(call), json!([1, 1]));
    app.give(load, 2);
    redis.await_status("b", "hit");
    app.assert_knows("b", 2);
}

fn a_batch_with_a_bad_key_strands_no_lease(app: &mut App, redis: &mut Redis) {
    redis.call("RPUSH row:5 list");
    let call = app.batch(&keys(10));
    let message = app.served(call, 1).0.expect_err("the batch fails");
    assert!(message.contains("WRONGTYPE"), "{message}");
}

fn an_unknown_status_fails_a_batch(app: &mut App, redis: &mut Redis) {
    let relay = redis.relay();
    app.configure(json!({"ports": [relay.port()]}));
    app.assert_loads("b", Value::Null);
    redis.await_status("b", "absent");
    relay.rewrite_replies("absent", "future");
    let call = app.batch(&["a", "b", "c"]);
    app.served(call, 1).0.expect_err("the batch fails");
    redis.await_no_leases();
}

fn a_cancelled_batch_strands_no_lease(app: &mut App, _: &mut Redis) {
    let call = app.batch(&keys(10));
    let load = app.ask();
    app.cancel(call);
    app.give(load, 1);
}
