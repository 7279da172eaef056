//! Scoped locks.

use crate::app::{App, LONG_MS};
use crate::redis::Redis;

scenarios! {
    Library on Single | Cluster: a_lock_is_held_for_its_scope_with_a_rising_fence,
    Library on Single | Cluster: a_scope_that_fails_releases_its_lock,
    Library on Single | Cluster: a_held_lock_is_refused_or_waited_for,
    Library on Single | Cluster: callers_in_one_process_take_turns_at_a_lock,
    Library on Single | Cluster: a_watchdog_renews_a_lock_and_tells_of_its_loss,
    Library on Single: a_lock_that_cannot_be_renewed_is_lost,
    Cancellation on Single | Cluster: a_cancelled_caller_leaves_no_lock_held,
}

fn await_release(app: &mut App, redis: &mut Redis) {
    app.until("the lock is free", |_| redis.call("LOCK.INFO l").is_nil());
}

pub fn a_lock_is_held_for_its_scope_with_a_rising_fence(app: &mut App, redis: &mut Redis) {
    let mut last_fence = 0;
    for _ in 0..2 {
        let lock = app.lock("l", LONG_MS, LONG_MS);
        let scope = app.ask();
        assert_eq!(scope.fence(), redis.info("LOCK", "l", "token"));
        assert!(scope.fence() > last_fence);
        last_fence = scope.fence();
        assert!((LONG_MS / 2..=LONG_MS).contains(&redis.info("LOCK", "l", "ttl-ms")));
        app.finish(scope);
        assert_eq!(app.result(lock), true);
        assert!(redis.call("LOCK.INFO l").is_nil());
    }
}

fn a_scope_that_fails_releases_its_lock(app: &mut App, redis: &mut Redis) {
    let lock = app.lock("l", LONG_MS, 0);
    let scope = app.ask();
    app.fail(scope, "job failed");
    app.assert_fails_with(lock, "job failed");
    await_release(app, redis);
}

fn a_held_lock_is_refused_or_waited_for(app: &mut App, redis: &mut Redis) {
    redis.call(format!("LOCK.ACQUIRE l other {LONG_MS}"));
    for wait_ms in [0, 100] {
        let lock = app.lock("l", LONG_MS, wait_ms);
        assert_eq!(app.result(lock), false);
    }
    let lock = app.lock("l", LONG_MS, LONG_MS);
    redis.await_waiter("LOCK", "l");
    app.assert_loads("{l}", 1);
    assert_eq!(redis.call("LOCK.RELEASE l other"), 1);
    let scope = app.ask();
    app.finish(scope);
    assert_eq!(app.result(lock), true);
}

fn callers_in_one_process_take_turns_at_a_lock(app: &mut App, _: &mut Redis) {
    let locks = [(); 3].map(|()| app.lock("l", LONG_MS, LONG_MS));
    for _ in locks {
        let scope = app.ask();
        app.pause();
        assert_eq!(app.asks().len(), 0, "a second holder");
        app.finish(scope);
    }
    for lock in locks {
        assert_eq!(app.result(lock), true);
    }
}

fn a_watchdog_renews_a_lock_and_tells_of_its_loss(app: &mut App, redis: &mut Redis) {
    let lock = app.lock("l", 2400, 0);
    let scope = app.ask();
    super::await_two_renewals(app, ["l"], |key| redis.info("LOCK", key, "ttl-ms"));
    app.assert_idle();
    redis.call("DEL l");
    redis.call(format!("LOCK.ACQUIRE l other {LONG_MS}"));
    app.await_loss(lock);
    app.finish(scope);
    drop(app.outcome(lock));
    assert_eq!(redis.call("LOCK.RELEASE l other"), 1);
}

/// No renewal is refused or fails: they just get no reply.
fn a_lock_that_cannot_be_renewed_is_lost(app: &mut App, redis: &mut Redis) {
    let relay = redis.relay();
    app.configure(serde_json::json!({"ports": [relay.port()]}));
    app.assert_loads("a", 1);
    let lock = app.lock("l", 1500, 0);
    let scope = app.ask();
    relay.hold_replies(true);
    app.await_loss(lock);
    relay.hold_replies(false);
    app.finish(scope);
    drop(app.outcome(lock));
}

fn a_cancelled_caller_leaves_no_lock_held(app: &mut App, redis: &mut Redis) {
    let holder = app.lock("l", LONG_MS, 0);
    let scope = app.ask();
    let waiter = app.lock("l", LONG_MS, LONG_MS);
    redis.await_waiter("LOCK", "l");
    app.cancel(waiter);
    app.pause();
    app.cancel(holder);
    app.finish(scope);
    await_release(app, redis);
}
