//! Loaders that are slow, fail, are cancelled, read the cache or run in the background.

use serde_json::{Value, json};

use crate::app::App;
use crate::redis::Redis;

scenarios! {
    Recipe on Single | Cluster: a_failed_load_gives_its_lease_back,
    Library on Single | Cluster: a_failed_load_leaves_no_caller_waiting,
    Library on Single | Cluster: slow_loads_are_renewed,
    Cancellation on Single | Cluster: a_cancelled_load_strands_no_lease,
    Cancellation on Single | Cluster: a_cancelled_caller_fails_no_other,
    Cancellation on Single | Cluster: a_cancelled_waiter_strands_no_lease,
    Library on Single | Cluster: a_loader_may_read_another_key,
    Library on Single | Cluster: a_loader_that_reads_its_own_key_fails_at_once,
    Library on Single: two_loaders_that_read_each_others_keys_do_not_wait,
    Library on Single | Cluster: a_refresh_runs_in_the_background,
    Recipe on Single | Cluster: a_refresh_stores_what_it_finds,
    Recipe on Single | Cluster: a_stale_row_is_served_while_another_process_reloads_it,
    Recipe on Single | Cluster: a_failed_refresh_is_logged_and_backs_off,
}

fn a_failed_load_gives_its_lease_back(app: &mut App, _: &mut Redis) {
    let call = app.get("a");
    let load = app.ask();
    app.fail(load, "no database");
    app.assert_fails_with(call, "no database");
    app.assert_loads("a", 1);
}

fn a_failed_load_leaves_no_caller_waiting(app: &mut App, _: &mut Redis) {
    let calls: Vec<_> = (0..10).map(|_| app.get("a")).collect();
    let load = app.ask();
    app.pause();
    app.fail(load, "no database");
    for call in calls {
        match app.served(call, 1).0 {
            Ok(row) => assert_eq!(row, 1),
            Err(message) => assert!(message.contains("no database"), "{message}"),
        }
    }
}

fn slow_loads_are_renewed(app: &mut App, redis: &mut Redis) {
    app.configure(json!({"lease_ms": 2400}));
    let (one, many) = (app.get("a"), app.batch(&["b", "c"]));
    let loads = [app.ask(), app.ask()];
    super::await_two_renewals(app, ["a", "b", "c"], |key| {
        redis.info("CACHE", key, "lease-ms")
    });
    for load in loads {
        app.give(load, 1);
    }
    assert_eq!(app.result(one), 1);
    assert_eq!(app.result(many), json!([1, 1]));
    redis.await_status("a", "hit");
}

fn a_cancelled_load_strands_no_lease(app: &mut App, _: &mut Redis) {
    let call = app.get("a");
    let load = app.ask();
    app.cancel(call);
    app.give(load, 1);
}

fn a_cancelled_caller_fails_no_other(app: &mut App, _: &mut Redis) {
    let first = app.get("a");
    let load = app.ask();
    let (second, third) = (app.get("a"), app.get("a"));
    app.pause();
    app.cancel(first);
    app.cancel(second);
    app.give(load, 1);
    assert_eq!(app.served(third, 1).0, Ok(1.into()));
}

fn a_cancelled_waiter_strands_no_lease(app: &mut App, redis: &mut Redis) {
    let token = redis.lease("a");
    let call = app.get("a");
    redis.await_waiter("CACHE", "a");
    app.cancel(call);
    app.pause();
    // If the wait still stands, it now gets the lease.
    redis.call(format!("CACHE.ABORT a {token}"));
    app.until("no lease is stranded", |app| {
        app.serve(1);
        !redis.has_leases()
    });
    // A connection that went back to its pool with a reply due would give that to this read.
    redis.set("b", "2");
    app.assert_knows("b", 2);
}

fn a_loader_may_read_another_key(app: &mut App, _: &mut Redis) {
    let call = app.get("a");
    let load = app.load_of(&["a"]);
    app.answer(load, json!({"get": "b"}));
    let load = app.load_of(&["b"]);
    app.give(load, 1);
    assert_eq!(app.result(call), 1);
    app.assert_knows("a", 1);
    app.assert_knows("b", 1);
}

fn a_loader_that_reads_its_own_key_fails_at_once(app: &mut App, _: &mut Redis) {
    for chain in [&["a", "a"][..], &["b", "c", "b"]] {
        let call = app.get(chain[0]);
        for pair in chain.windows(2) {
            let load = app.load_of(&pair[..1]);
            app.answer(load, json!({"get": pair[1]}));
        }
        app.assert_fails_with(call, "own key");
    }
}

fn two_loaders_that_read_each_others_keys_do_not_wait(app: &mut App, _: &mut Redis) {
    let (first, first_load) = (app.get("a"), app.load_of(&["a"]));
    let (second, second_load) = (app.get("b"), app.load_of(&["b"]));
    app.answer(first_load, json!({"get": "b"}));
    app.answer(second_load, json!({"get": "a"}));
    // Once one has failed, the other may take its key over.
    let outcomes = [first, second].map(|call| app.served(call, 1).0);
    let mut errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    assert!(
        errors.any(|error| error.contains("own key")),
        "{outcomes:?}"
    );
}

fn a_refresh_runs_in_the_background(app: &mut App, redis: &mut Redis) {
    redis.set_stale("a", "1");
    let call = app.get("a");
    let load = app.load_of(&["a"]);
    assert_eq!(app.result(call), 1);
    app.assert_knows("a", 1);
    app.give(load, 2);
    redis.await_status("a", "hit");
    app.assert_knows("a", 2);
}

fn a_refresh_stores_what_it_finds(app: &mut App, redis: &mut Redis) {
    for (key, row, status) in [("a", json!(2), "hit"), ("b", Value::Null, "absent")] {
        redis.set_stale(key, "1");
        let call = app.get(key);
        let load = app.load_of(&[key]);
        app.give(load, row.clone());
        app.result(call);
        redis.await_status(key, status);
        app.assert_knows(key, row);
    }
}

fn a_stale_row_is_served_while_another_process_reloads_it(app: &mut App, redis: &mut Redis) {
    redis.set_stale("a", "1");
    let token = redis.lease("a");
    app.assert_knows("a", 1);
    redis.call(format!("CACHE.ABORT a {token}"));
}

fn a_failed_refresh_is_logged_and_backs_off(app: &mut App, redis: &mut Redis) {
    redis.set_stale("a", "1");
    let mut monitor = redis.monitor("a");
    let call = app.get("a");
    let load = app.ask();
    app.fail(load, "no database");
    assert_eq!(app.result(call), 1);
    app.until("it is logged", |app| app.stderr().contains("no database"));
    redis.await_no_leases();
    // The back-off may be over by now, so look at the command.
    let mut commands = (0..1000).map(|_| monitor.receive().text().to_uppercase());
    let abort = commands.find(|command| command.contains("CACHE.ABORT"));
    assert!(abort.expect("an abort").contains("BACKOFF"));
}
