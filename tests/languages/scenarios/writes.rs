//! Writes, invalidations and tags.

use serde_json::{Value, json};

use crate::app::App;
use crate::redis::Redis;

scenarios! {
    Recipe on Single | Cluster: an_invalidated_key_is_loaded_again,
    Recipe on Single | Cluster: a_load_that_an_invalidation_overtook_is_not_stored,
    Recipe on Single | Cluster: a_write_invalidates_after_its_commit,
    Recipe on Single | Cluster: a_failed_write_still_invalidates,
    Recipe on Single | Cluster: a_write_purges_tags_after_its_commit,
    Recipe on Single: a_purge_follows_the_answer_to_its_writes_invalidation,
    Recipe on Single | Cluster: a_purge_drops_what_was_read_with_its_tag,
    Recipe on Single | Cluster: tags_can_come_from_the_row,
    RecipeOnly on Single: an_open_transaction_bypasses_the_cache_and_takes_no_write,
    Library on Single | Cluster: a_batch_stores_tags,
    Library on Single | Cluster: a_late_caller_gets_no_row_loaded_before_a_purge_of_its_tag,
}

fn an_invalidated_key_is_loaded_again(app: &mut App, _: &mut Redis) {
    for row in [Value::Null, 1.into(), 2.into()] {
        app.assert_loads("a", row.clone());
        app.assert_knows("a", row);
        app.run(json!({"op": "invalidate", "key": "a"}));
    }
}

fn a_load_that_an_invalidation_overtook_is_not_stored(app: &mut App, redis: &mut Redis) {
    let call = app.get("a");
    let load = app.ask();
    redis.call("CACHE.INVALIDATE a");
    app.give(load, "old");
    assert_eq!(app.result(call), "old");
    app.assert_loads("a", "new");
}

fn a_write_invalidates_after_its_commit(app: &mut App, redis: &mut Redis) {
    // A stale window is for rows that have aged, not for rows that are known to have changed.
    app.configure(json!({"stale_ms": 600_000}));
    let write = app.write("a", &[]);
    let transaction = app.ask();
    redis.call("CACHE.SET a 1 STALE 600000");
    app.finish(transaction);
    app.result(write);
    app.assert_loads("a", 2);
}

fn a_failed_write_still_invalidates(app: &mut App, redis: &mut Redis) {
    let write = app.write("a", &[]);
    let transaction = app.ask();
    redis.call("CACHE.SET a 1");
    app.fail(transaction, "commit lost");
    app.assert_fails_with(write, "commit lost");
    app.assert_loads("a", 2);
}

fn a_write_purges_tags_after_its_commit(app: &mut App, redis: &mut Redis) {
    let write = app.write("a", &["x", "y"]);
    let transaction = app.ask();
    for tag in ["x", "y", "z"] {
        redis.set_tagged(&format!("list:{tag}"), tag);
    }
    app.finish(transaction);
    app.result(write);
    app.assert_loads("list:x", 2);
    app.assert_loads("list:y", 2);
    app.assert_knows("list:z", 1);
}

/// A page that loads between an early purge and the invalidation would keep the old row.
fn a_purge_follows_the_answer_to_its_writes_invalidation(app: &mut App, redis: &mut Redis) {
    let relay = redis.relay();
    app.configure(json!({"ports": [relay.port()]}));
    redis.set("a", "1");
    redis.set_tagged("page", "x");
    app.assert_knows("a", 1);
    let write = app.write("a", &["x"]);
    let transaction = app.ask();
    relay.hold_replies(true);
    app.finish(transaction);
    redis.await_status("a", "miss");
    app.pause();
    let page = redis.status("page");
    relay.hold_replies(false);
    // On a slow machine the invalidation may time out, and then the purge needn't wait.
    if app.outcome(write).is_ok() && app.stderr().is_empty() {
        assert_eq!(page, "hit", "the page, before the invalidation's answer");
    }
    redis.await_status("page", "miss");
}

fn a_purge_drops_what_was_read_with_its_tag(app: &mut App, redis: &mut Redis) {
    let reads = [
        ("a", "x", json!(1)),
        ("b", "x", json!(null)),
        ("c", "y", json!(1)),
    ];
    for (key, tag, row) in reads {
        let call = app.request(json!({"op": "get", "key": key, "tags": ["all", tag]}));
        assert_eq!(app.served(call, row.clone()), (Ok(row.clone()), 1));
        app.assert_knows(key, row);
    }
    app.run(json!({"op": "purge", "tag": "x"}));
    app.assert_loads("a", 2);
    app.assert_loads("b", 2);
    app.assert_knows("c", 1);
    redis.call("CACHE.PURGE all");
    app.assert_loads("c", 2);
}

fn tags_can_come_from_the_row(app: &mut App, redis: &mut Redis) {
    let row = json!({"tags": ["x", "team 张"]});
    app.assert_loads("a", row.clone());
    app.assert_knows("a", row);
    redis.call(["CACHE.PURGE", "team 张"]);
    app.assert_loads("a", json!({"tags": []}));
    redis.await_status("a", "hit");
}

fn an_open_transaction_bypasses_the_cache_and_takes_no_write(app: &mut App, redis: &mut Redis) {
    let inside = |op, key| json!({"op": op, "key": key, "tags": [], "in_transaction": true});
    redis.set("cached", "1");
    for key in ["cached", "uncached"] {
        let call = app.request(inside("get", key));
        assert_eq!(app.served(call, 2), (Ok(2.into()), 1));
    }
    app.assert_knows("cached", 1);
    app.assert_loads("uncached", 1);
    let write = app.request(inside("write", "cached"));
    app.assert_fails_with(write, "transaction");
}

fn a_batch_stores_tags(app: &mut App, redis: &mut Redis) {
    let call = app.request(json!({"op": "batch", "keys": ["a", "b"], "tags": ["x"]}));
    let load = app.ask();
    app.answer(load, json!({"rows": {"a": 1}}));
    app.result(call);
    let call = app.batch(&["c", "d"]);
    let load = app.ask();
    app.give_each(load, |key| json!({"tags": [key]}));
    app.result(call);
    redis.await_no_leases();

    redis.call("CACHE.PURGE x");
    redis.call("CACHE.PURGE c");
    let call = app.batch(&["a", "b", "c", "d"]);
    let load = app.load_of(&["a", "b", "c"]);
    app.give(load, 2);
    assert_eq!(app.result(call), json!([2, 2, 2, {"tags": ["d"]}]));
}

/// A purge leaves the lease standing: only the refused fill shows that the row is old.
fn a_late_caller_gets_no_row_loaded_before_a_purge_of_its_tag(app: &mut App, redis: &mut Redis) {
    let early = app.get("a");
    let load = app.ask();
    redis.call("CACHE.PURGE x");
    let late = app.get("a");
    app.pause();
    app.give(load, json!({"tags": ["x"]}));
    assert_eq!(app.served(late, "new"), (Ok("new".into()), 1));
    app.result(early);
}
