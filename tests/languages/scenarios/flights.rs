//! Many callers want one key, in this process or in others.

use std::thread;
use std::time::Duration;

use serde_json::json;

use super::keys;
use crate::app::App;
use crate::redis::Redis;

scenarios! {
    Library on Single | Cluster: a_crowd_causes_one_load,
    Library on Single | Cluster: a_crowd_shares_its_wait,
    Library on Single | Cluster: a_late_caller_gets_no_row_loaded_before_it_came,
    Library on Single: a_late_caller_gets_no_hit_read_before_it_came,
    Recipe on Single | Cluster: a_reader_waits_in_the_server_for_another_process,
    Recipe on Single | Cluster: a_waiter_takes_over_an_aborted_load,
    Recipe on Single | Cluster: a_wait_that_runs_out_is_an_error,
    Recipe on Single: a_wait_outlasts_the_clients_socket_timeout,
    Library on Single | Cluster: a_process_that_holds_a_lease_still_waits_in_the_server,
    Library on Single | Cluster: waiters_hold_up_no_other_read,
}

fn a_crowd_causes_one_load(app: &mut App, _: &mut Redis) {
    let calls: Vec<_> = (0..200).map(|_| app.get("a")).collect();
    let load = app.load_of(&["a"]);
    app.pause();
    app.give(load, 1);
    for call in calls {
        assert_eq!(app.result(call), 1);
    }
}

fn a_crowd_shares_its_wait(app: &mut App, redis: &mut Redis) {
    let token = redis.lease("a");
    let calls: Vec<_> = (0..100).map(|_| app.get("a")).collect();
    redis.await_waiter("CACHE", "a");
    app.pause();
    let waiters = redis.info("CACHE", "a", "waiters");
    assert!(waiters <= 2, "{waiters} connections wait for one key");
    redis.call(format!("CACHE.FILL a {token} 1"));
    for call in calls {
        assert_eq!(app.result(call), 1);
    }
}

fn a_late_caller_gets_no_row_loaded_before_it_came(app: &mut App, redis: &mut Redis) {
    for (key, old) in [("changed", json!("old")), ("inserted", json!(null))] {
        let early = app.get(key);
        let load = app.load_of(&[key]);
        redis.call(["CACHE.INVALIDATE", key]);
        let late = app.get(key);
        app.pause();
        app.give(load, old.clone());
        assert_eq!(app.served(late, "new"), (Ok("new".into()), 1));
        assert!([old, "new".into()].contains(&app.result(early)));
        app.assert_knows(key, "new");
    }
}

fn a_late_caller_gets_no_hit_read_before_it_came(app: &mut App, redis: &mut Redis) {
    let relay = redis.relay();
    app.configure(json!({"ports": [relay.port()]}));
    redis.set("a", "1");
    app.assert_knows("a", 1);
    redis.reset_counts();
    relay.hold_replies(true);
    let early = app.get("a");
    app.until("the read has run", |_| redis.count("cache.") > 0);
    redis.set("a", "2");
    let late = app.get("a");
    app.pause();
    relay.hold_replies(false);
    assert_eq!(app.served(late, 2).0, Ok(2.into()));
    app.served(early, 2).0.expect("the early read succeeds");
}

fn a_reader_waits_in_the_server_for_another_process(app: &mut App, redis: &mut Redis) {
    for (key, report, row) in [("a", "FILL", json!(1)), ("b", "ABSENT", json!(null))] {
        let token = redis.lease(key);
        let call = app.get(key);
        redis.await_waiter("CACHE", key);
        let value = if row.is_null() { "" } else { "1" };
        redis.call(format!("CACHE.{report} {key} {token} {value}"));
        assert_eq!(app.result(call), row);
    }
}

fn a_waiter_takes_over_an_aborted_load(app: &mut App, redis: &mut Redis) {
    let token = redis.lease("a");
    let call = app.get("a");
    redis.await_waiter("CACHE", "a");
    redis.call(format!("CACHE.ABORT a {token}"));
    assert_eq!(app.served(call, 1), (Ok(1.into()), 1));
    app.assert_knows("a", 1);
}

fn a_wait_that_runs_out_is_an_error(app: &mut App, redis: &mut Redis) {
    app.configure(json!({"wait_ms": 200}));
    let token = redis.lease("a");
    let call = app.get("a");
    app.error(call);
    redis.call(format!("CACHE.FILL a {token} 1"));
}

/// A wait that the client cuts off looks like an outage, which would send readers to the database.
fn a_wait_outlasts_the_clients_socket_timeout(app: &mut App, redis: &mut Redis) {
    const ABOVE_DEFAULT_TIMEOUTS: Duration = Duration::from_millis(5500);
    let token = redis.lease("a");
    let call = app.get("a");
    redis.await_waiter("CACHE", "a");
    thread::sleep(ABOVE_DEFAULT_TIMEOUTS);
    redis.call(format!("CACHE.FILL a {token} 1"));
    assert_eq!(app.result(call), 1);
}

/// Without `POOLED`, the server parks no connection that took a live lease.
fn a_process_that_holds_a_lease_still_waits_in_the_server(app: &mut App, redis: &mut Redis) {
    let token = redis.lease("{n}ours");
    let ours = app.get("{n}ours");
    redis.await_waiter("CACHE", "{n}ours");
    redis.call(format!("CACHE.ABORT {{n}}ours {token}"));
    let load = app.load_of(&["{n}ours"]);

    let token = redis.lease("{n}theirs");
    let theirs = app.get("{n}theirs");
    redis.await_waiter("CACHE", "{n}theirs");
    app.give(load, 1);
    assert_eq!(app.result(ours), 1);
    redis.await_status("{n}ours", "hit");
    redis.call(format!("CACHE.FILL {{n}}theirs {token} 2"));
    assert_eq!(app.result(theirs), 2);
}

/// There are more keys than a client's pool has connections by default.
fn waiters_hold_up_no_other_read(app: &mut App, redis: &mut Redis) {
    let keys = keys(120);
    let tokens: Vec<_> = keys.iter().map(|key| redis.lease(key)).collect();
    let calls: Vec<_> = keys.iter().map(|key| app.get(key)).collect();
    app.until("some wait in the server", |_| {
        let mut keys = keys.iter();
        keys.any(|key| redis.info("CACHE", key, "waiters") > 0)
    });
    app.pause();
    app.assert_loads("other", 1);
    app.assert_knows("other", 1);
    for (key, token) in keys.iter().zip(tokens) {
        redis.call(format!("CACHE.FILL {key} {token} 2"));
    }
    for call in calls {
        assert_eq!(app.result(call), 2);
    }
}
