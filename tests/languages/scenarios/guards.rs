//! Guards and budgets, which keep loads from the database.

use serde_json::{Value, json};

use super::reads::assert_hits_take_one_trip;
use super::{assert_loads_are_limited, keys};
use crate::app::App;
use crate::redis::Redis;

scenarios! {
    Recipe on Single | Cluster: a_guard_blocks_unknown_rows_once_it_is_armed,
    Recipe on Single | Cluster: a_write_adds_to_the_guard_before_and_after_its_commit,
    Library on Single | Cluster: a_guard_keeps_unknown_rows_from_a_batch_loader,
    Library on Cluster: a_sharded_guard_blocks_in_one_trip,
    Library on Cluster: a_write_adds_to_the_shard_of_its_key,
    Library on Single | Cluster: a_budget_limits_loads,
    Library on Single | Cluster: a_batch_over_its_budget_loads_in_turns,
}

fn a_guard_blocks_unknown_rows_once_it_is_armed(app: &mut App, redis: &mut Redis) {
    app.configure(json!({"guard": "rows"}));
    app.assert_loads("early", 1);
    redis.call("GUARD.ADD rows known");
    redis.call("GUARD.ARM rows");
    app.assert_loads("known", 1);
    app.assert_knows("unknown", Value::Null);
    // A flood of made-up ids must not fill the cache.
    app.until("it leaves no key", |_| redis.call("EXISTS unknown") == 0);
}

fn a_write_adds_to_the_guard_before_and_after_its_commit(app: &mut App, redis: &mut Redis) {
    app.configure(json!({"guard": "rows"}));
    assert_write_adds_twice(app, redis, "rows");
}

fn a_write_adds_to_the_shard_of_its_key(app: &mut App, redis: &mut Redis) {
    app.configure(json!({"guard": "rows", "sharded": true}));
    assert_write_adds_twice(app, redis, &redis.shard("rows", "a"));
}

fn assert_write_adds_twice(app: &mut App, redis: &mut Redis, filter: &str) {
    let write = app.write("a", &[]);
    let transaction = app.ask();
    assert_eq!(redis.call(["GUARD.EXISTS", filter, "a"]), 1, "before");
    // As after a rebuild that saw neither the first add nor the row.
    redis.call(["DEL", filter]);
    redis.call(["CACHE.SET", "a", "1"]);
    app.finish(transaction);
    app.result(write);
    assert_eq!(redis.call(["GUARD.EXISTS", filter, "a"]), 1, "after");
    app.assert_loads("a", 2);
}

fn a_guard_keeps_unknown_rows_from_a_batch_loader(app: &mut App, redis: &mut Redis) {
    app.configure(json!({"guard": "rows"}));
    redis.call("GUARD.ADD rows a c");
    redis.call("GUARD.ARM rows");
    assert_batch_loads_only_a_and_c(app);
}

fn assert_batch_loads_only_a_and_c(app: &mut App) {
    let call = app.batch(&["a", "b", "c", "d"]);
    let load = app.load_of(&["a", "c"]);
    app.give(load, 1);
    assert_eq!(app.result(call), json!([1, null, 1, null]));
}

fn a_sharded_guard_blocks_in_one_trip(app: &mut App, redis: &mut Redis) {
    app.configure(json!({"guard": "rows", "sharded": true}));
    let items = [
        ("a", "a"),
        ("b", "?"),
        ("c", "c"),
        ("d", "?"),
        ("{d}e", "{d}e"),
    ];
    for (key, item) in items {
        let shard = redis.shard("rows", key);
        redis.call(["GUARD.ADD", &shard, item]);
        redis.call(["GUARD.ARM", &shard]);
    }
    assert_batch_loads_only_a_and_c(app);
    app.assert_loads("{d}e", 1);
    redis.await_no_leases();
    redis.reset_counts();
    app.assert_knows("b", Value::Null);
    app.assert_knows("{d}f", Value::Null);
    assert_eq!(redis.count("cache.") + redis.count("guard."), 2);
    assert_hits_take_one_trip(app, redis);
}

/// Each node has its own budget, so these keys share a slot.
fn keys_on_one_node() -> Vec<String> {
    keys(4).iter().map(|key| format!("{{n}}{key}")).collect()
}

fn a_budget_limits_loads(app: &mut App, _: &mut Redis) {
    app.configure(json!({"budget": 2}));
    assert_loads_are_limited(app, &keys_on_one_node(), 2);
}

fn a_batch_over_its_budget_loads_in_turns(app: &mut App, _: &mut Redis) {
    app.configure(json!({"budget": 2}));
    let call = app.batch(&keys_on_one_node());
    let mut loaded = 0;
    while loaded < 4 {
        let load = app.ask();
        assert!((1..=2).contains(&load.keys().len()));
        loaded += load.keys().len();
        app.give(load, 1);
    }
    assert_eq!(app.result(call), json!([1, 1, 1, 1]));
}
