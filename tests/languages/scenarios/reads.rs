//! One caller reads one key.

use serde_json::{Value, json};

use super::keys;
use crate::app::{App, LONG_MS};
use crate::redis::Redis;

scenarios! {
    Recipe on Single | Cluster: a_row_is_loaded_once_and_stored_as_plain_json,
    Recipe on Single | Cluster: a_missing_row_is_remembered,
    Recipe on Single | Cluster: any_text_is_a_key,
    Recipe on Single | Cluster: lifetimes_reach_the_server,
    Recipe on Single | Cluster: a_hit_takes_one_trip,
    Recipe on Single | Cluster: an_error_from_the_server_is_the_callers,
    Recipe on Single: an_unknown_status_is_an_error,
    Recipe on Single: a_value_that_is_not_json_is_not_a_missing_row,
    Recipe on Single: a_large_integer_in_a_row_is_exact_or_an_error,
}

fn a_row_is_loaded_once_and_stored_as_plain_json(app: &mut App, redis: &mut Redis) {
    let user = json!({"name": "Zoë 张 \"\n", "age": 36, "pets": [1.5, null]});
    // Each of these is false in some language, or looks like "no such row".
    let rows = json!([user, "", "0", "null", 0, false, [], {}]);
    for (key, row) in keys(8).iter().zip(rows.as_array().expect("an array")) {
        app.assert_loads(key, row.clone());
        app.assert_knows(key, row.clone());
        let stored = redis.call(["CACHE.GET", key]).read().value;
        let stored = stored.and_then(|text| text.parse::<Value>().ok());
        assert_eq!(stored.as_ref(), Some(row));
    }
    redis.set("theirs", r#"{ "name": "Zo\u00eb" }"#);
    app.assert_knows("theirs", json!({"name": "Zoë"}));
}

fn a_missing_row_is_remembered(app: &mut App, redis: &mut Redis) {
    app.assert_loads("a", Value::Null);
    app.assert_knows("a", Value::Null);
    assert_eq!(redis.status("a"), "absent");
}

fn any_text_is_a_key(app: &mut App, redis: &mut Redis) {
    for key in ["a b\r\n", "张:ë", "%s{}", "x{y}z", "__proto__", "7"] {
        app.assert_loads(key, key);
        redis.await_status(key, "hit");
    }
}

fn lifetimes_reach_the_server(app: &mut App, redis: &mut Redis) {
    app.configure(json!({
        "lease_ms": 2 * LONG_MS, "absent_ms": 4 * LONG_MS,
        "lifetime_ms": 8 * LONG_MS, "stale_ms": 16 * LONG_MS,
    }));
    // Jitter takes up to a tenth off.
    let assert_about = |redis: &mut Redis, key, field, longs: i64| {
        let (found, set) = (redis.info("CACHE", key, field), longs * LONG_MS);
        assert!((set * 8 / 10..=set).contains(&found), "{field} is {found}");
    };
    let call = app.get("a");
    let load = app.ask();
    assert_about(redis, "a", "lease-ms", 2);
    app.give(load, 1);
    assert_eq!(app.result(call), 1);
    redis.await_status("a", "hit");
    assert_about(redis, "a", "fresh-ms", 8);
    assert_about(redis, "a", "ttl-ms", 8 + 16);

    app.assert_loads("b", Value::Null);
    redis.await_status("b", "absent");
    assert_about(redis, "b", "ttl-ms", 4);
}

fn a_hit_takes_one_trip(app: &mut App, redis: &mut Redis) {
    for guard in ["", "rows"] {
        app.configure(json!({"guard": guard}));
        assert_hits_take_one_trip(app, redis);
    }
}

pub fn assert_hits_take_one_trip(app: &mut App, redis: &mut Redis) {
    let keys = keys(40);
    for key in &keys {
        redis.set(key, "1");
    }
    // The first round opens the connections.
    for _ in 0..2 {
        redis.reset_counts();
        keys.iter().for_each(|key| app.assert_knows(key, 1));
    }
    assert_eq!(redis.count("cache."), 40, "reads, with redirected ones");
    // A health check or a look at the slots may fall in between, but not one for each read.
    let others = redis.count("") - 40 - redis.count("info") - redis.count("config");
    assert!(others < 20, "{others} other commands");
}

fn an_error_from_the_server_is_the_callers(app: &mut App, redis: &mut Redis) {
    redis.call("RPUSH a list");
    let call = app.get("a");
    app.assert_fails_with(call, "WRONGTYPE");
}

fn an_unknown_status_is_an_error(app: &mut App, redis: &mut Redis) {
    let relay = redis.relay();
    app.configure(json!({"ports": [relay.port()]}));
    app.assert_loads("none", Value::Null);
    app.assert_loads("some", 1);
    for (key, status, unknown) in [("none", "absent", "future"), ("some", "hit", "new")] {
        redis.await_status(key, status);
        relay.rewrite_replies(status, unknown);
        let call = app.get(key);
        app.error(call);
    }
}

fn a_value_that_is_not_json_is_not_a_missing_row(app: &mut App, redis: &mut Redis) {
    redis.set("a", "{half");
    let call = app.get("a");
    if let (Ok(row), _) = app.served(call, "reloaded") {
        assert_eq!(row, "reloaded");
    }
}

fn a_large_integer_in_a_row_is_exact_or_an_error(app: &mut App, redis: &mut Redis) {
    redis.set("a", r#"{"id":9007199254740993}"#);
    let call = app.get("a");
    if let Ok(row) = app.outcome(call) {
        let id = row["id"].to_string();
        assert_eq!(id.trim_matches('"'), "9007199254740993");
    }
}
