//! The lock guard, its watchdog and its place in the queue.

use cacheguard_client::{Connection, Error, LockGuard, LockMode, LockOptions};
use testkit::{PATIENCE, Relay, Server, eventually};
use tokio::task::JoinHandle;

use crate::support::*;

fn brief() -> LockOptions {
    LockOptions {
        ttl: ms(1800),
        ..LockOptions::default()
    }
}

async fn take(connection: &Connection, options: &LockOptions) -> Option<LockGuard> {
    connection.lock("job", options).await.unwrap()
}

fn queue_up(connection: &Connection, options: LockOptions) -> JoinHandle<LockGuard> {
    let (connection, wait) = (connection.clone(), std::time::Duration::MAX);
    tokio::spawn(async move {
        take(&connection, &LockOptions { wait, ..options })
            .await
            .unwrap()
    })
}

#[test]
fn one_holder_at_a_time_with_rising_tokens_and_nothing_left() {
    let server = Server::start();
    run(async {
        let connection = connect(&server.url()).await;
        let first = take(&connection, &lasting_lock()).await.unwrap();
        let briefly_waiting = LockOptions {
            wait: ms(50),
            ..lasting_lock()
        };
        assert!(take(&connection, &briefly_waiting).await.is_none());
        let token = first.token();
        assert!(first.release().await.unwrap());
        let second = take(&connection, &lasting_lock()).await.unwrap();
        assert!(second.token() > token);
        drop(second);
        eventually("a dropped guard releases", || {
            server.client().int("DBSIZE") == 0
        });
    });
}

#[test]
fn shared_holders_and_permits_are_counted() {
    let server = Server::start();
    run(async {
        let connection = connect(&server.url()).await;
        for (mode, third_fits) in [(LockMode::Shared, true), (LockMode::Permits(2), false)] {
            let options = LockOptions {
                mode,
                ..lasting_lock()
            };
            let lock = async || {
                connection
                    .lock(format!("{mode:?}"), &options)
                    .await
                    .unwrap()
            };
            let _two = [lock().await.unwrap(), lock().await.unwrap()];
            assert_eq!(lock().await.is_some(), third_fits);
        }
    });
}

#[test]
fn the_watchdog_outlives_the_ttl_and_a_cut_and_stops_at_release() {
    let server = Server::start();
    let relay = Relay::to(&server);
    run(async {
        let connection = connect(&relay.url()).await;
        let lock = take(&connection, &brief()).await.unwrap();
        relay.lose_next_reply();
        eventually("the ttl is outlived", || calls(&server, "lock.renew") >= 5);
        assert!(lock.is_held());
        assert!(lock.release().await.unwrap());

        let renewals = calls(&server, "lock.renew");
        server.client().ok("SET two-renewals-later x PX 1200");
        eventually("time passes", || server.client().int("DBSIZE") == 0);
        assert_eq!(calls(&server, "lock.renew"), renewals);
    });
}

#[test]
fn a_lost_lock_is_reported_and_never_retaken() {
    let server = Server::start();
    run(async {
        let connection = connect(&server.url()).await;
        let lock = take(&connection, &brief()).await.unwrap();
        server.client().ok("DEL job");
        lock.lost().await;
        assert!(!lock.is_held());
        let next = take(&connection, &lasting_lock()).await.unwrap();
        assert!(!lock.release().await.unwrap());
        assert!(next.release().await.unwrap());
    });
}

#[test]
fn a_holder_that_is_cut_off_knows_before_the_next_one_starts() {
    let server = Server::start();
    let relay = Relay::to(&server);
    run(async {
        let lock = take(&connect(&relay.url()).await, &brief()).await.unwrap();
        let next = queue_up(&connect(&server.url()).await, lasting_lock());
        relay.hold_replies(true);
        let _next = next.await.unwrap();
        assert!(!lock.is_held());
        lock.lost().await;
    });
}

#[test]
fn a_lost_reply_costs_neither_the_lock_nor_the_truth_about_it() {
    let server = Server::start();
    let relay = Relay::to(&server);
    run(async {
        let connection = connect(&relay.url()).await;
        relay.lose_next_reply();
        let lock = take(&connection, &lasting_lock()).await.unwrap();
        assert_eq!(calls(&server, "lock.acquire"), 2);
        assert_eq!(
            server.client().map("LOCK.INFO job")["token"].int() as u64,
            lock.token()
        );
        relay.lose_next_reply();
        assert!(lock.release().await.unwrap());
        assert_eq!(server.client().int("DBSIZE"), 0);
    });
}

#[test]
fn cancelled_waiters_hold_up_neither_the_queue_nor_the_connection() {
    let server = Server::start();
    run(async {
        let connection = connect(&server.url()).await;
        let holder = take(&connection, &lasting_lock()).await.unwrap();
        let mut waiters = Vec::new();
        for count in 1..=6 {
            waiters.push(queue_up(&connection, lasting_lock()));
            server.client().await_blocked(count);
        }
        waiters[..5].iter().for_each(JoinHandle::abort);
        assert!(holder.release().await.unwrap());
        assert!(waiters.remove(5).await.unwrap().release().await.unwrap());
    });
}

#[test]
fn a_waiter_cancelled_around_its_grant_leaves_no_lock_behind() {
    let server = Server::start();
    run(async {
        let (connection, mut holder) = (connect(&server.url()).await, server.client());
        for round in 0..200 {
            holder.int("LOCK.ACQUIRE job holder 600000 WAIT 30000");
            let waiter = queue_up(&connection, lasting_lock());
            holder.await_blocked(1);
            waiter.abort();
            drop(waiter.await);
            if round % 10 == 0 {
                holder.await_blocked(0);
            }
            holder.ok("LOCK.RELEASE job holder");
        }
        eventually("nothing is left", || holder.int("DBSIZE") == 0);
    });
}

#[test]
fn a_long_wait_keeps_its_place_and_yields_a_full_lock() {
    let server = Server::start();
    run(async {
        let connection = connect(&server.url()).await;
        let holder = take(&connection, &lasting_lock()).await.unwrap();
        let first = queue_up(&connection, brief());
        server.client().await_blocked(1);
        let mut second = server.client();
        second.send("LOCK.ACQUIRE job second 600000 WAIT 600000");
        // The shared connection, the two waiters', and the one that the repeat is made on.
        eventually("the wait is repeated", || {
            let clients = server.client().text("CLIENT LIST").to_lowercase();
            clients.matches("cmd=lock.acquire").count() >= 4
        });
        holder.release().await.unwrap();
        let first = first.await.unwrap();
        assert!(first.is_held() && !second.has_reply());
        assert!(first.release().await.unwrap());
        assert!(second.receive().int() > 0);
    });
}

#[test]
fn quarantine_is_waited_out_and_a_useless_ttl_is_refused() {
    let server = Server::start();
    run(async {
        let connection = connect(&server.url()).await;
        let quarantined = |time| LockOptions {
            quarantine: Some(time),
            ..lasting_lock()
        };
        let refused = connection.lock("job", &quarantined(100 * PATIENCE)).await;
        assert!(matches!(refused, Err(Error::Quarantined)));
        let holder = queue_up(&connection, quarantined(ms(500))).await.unwrap();
        assert!(holder.is_held());
        assert!(take(&connection, &quarantined(ms(500))).await.is_none());
        for ttl in [ms(0), std::time::Duration::MAX] {
            assert!(
                connection
                    .lock("other", &LockOptions { ttl, ..brief() })
                    .await
                    .is_err()
            );
        }
    });
}

#[test]
fn the_quarantine_after_a_recovery_is_an_error_until_it_is_waited_out_or_waived() {
    let server = just_promoted();
    run(async {
        let connection = connect(&server.url()).await;
        for wait in [ms(0), ms(50)] {
            let options = LockOptions {
                wait,
                ..lasting_lock()
            };
            let refused = connection.lock("job", &options).await;
            assert!(matches!(refused, Err(Error::Quarantined)));
        }
        let acquires = calls(&server, "lock.acquire");
        assert!(acquires <= 4, "{acquires} tries");

        let waived = LockOptions {
            quarantine: Some(ms(0)),
            ..lasting_lock()
        };
        let lock = take(&connection, &waived).await.unwrap();
        assert!(take(&connection, &lasting_lock()).await.is_none());
        assert!(lock.release().await.unwrap());
        assert!(queue_up(&connection, brief()).await.unwrap().is_held());
    });
}
