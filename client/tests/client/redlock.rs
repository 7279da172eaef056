//! Redlock on five servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use cacheguard_client::{Config, Error, LockGuard, LockMode, LockOptions, Redlock};
use testkit::{PATIENCE, Relay, Server, eventually};

use crate::support::*;

fn five() -> [Server; 5] {
    [(); 5].map(|()| Server::start())
}

async fn over(urls: impl IntoIterator<Item = String>) -> Redlock {
    let configs: Vec<Config> = urls.into_iter().map(|url| patient(&url)).collect();
    Redlock::connect(&configs)
        .await
        .unwrap()
        .with_node_timeout(ms(1000))
}

/// For servers that have only just started, and have never held a lock.
fn unquarantined() -> LockOptions {
    LockOptions {
        quarantine: Some(ms(0)),
        ..lasting_lock()
    }
}

async fn take(redlock: &Redlock, options: &LockOptions) -> Option<LockGuard> {
    redlock.lock("job", options).await.unwrap()
}

fn holding(servers: &[Server]) -> usize {
    let held = |server: &&Server| server.is_running() && server.client().int("EXISTS job") == 1;
    servers.iter().filter(held).count()
}

#[test]
fn rivals_take_turns_while_two_servers_die() {
    let mut servers = five();
    let (inside, turns) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicU64::new(0)),
    );
    let done = Arc::new(AtomicBool::new(false));
    run(async {
        let mut rivals = Vec::new();
        for _ in 0..4 {
            let redlock = over(servers.iter().map(Server::url)).await;
            let (inside, turns, done) = (inside.clone(), turns.clone(), done.clone());
            rivals.push(tokio::spawn(async move {
                let options = LockOptions {
                    wait: PATIENCE,
                    ttl: ms(20_000),
                    ..unquarantined()
                };
                while !done.load(SeqCst) {
                    let lock = take(&redlock, &options).await.unwrap();
                    assert!(!inside.swap(true, SeqCst), "two holders");
                    tokio::time::sleep(ms(2)).await;
                    turns.fetch_add(1, SeqCst);
                    inside.store(false, SeqCst);
                    // Unconfirmed if a server of its majority has just died.
                    let _ = lock.release().await;
                    tokio::time::sleep(ms(10)).await;
                }
            }));
        }
        for victim in [Some(0), Some(3), None] {
            let goal = turns.load(SeqCst) + 30;
            eventually("the rivals take turns", || turns.load(SeqCst) >= goal);
            victim.into_iter().for_each(|victim| servers[victim].kill());
        }
        done.store(true, SeqCst);
        for rival in rivals {
            rival.await.unwrap();
        }
    });
    assert_eq!(holding(&servers), 0);
}

#[test]
fn a_holder_survives_two_servers_down_and_is_told_of_the_third() {
    let mut servers = five();
    run(async {
        let redlock = over(servers.iter().map(Server::url)).await;
        let lock = take(
            &redlock,
            &LockOptions {
                ttl: ms(2400),
                ..unquarantined()
            },
        )
        .await
        .unwrap();
        servers[..2].iter_mut().for_each(Server::kill);
        eventually("the ttl is outlived", || {
            calls(&servers[4], "lock.renew") >= 4
        });
        assert!(lock.is_held());
        let rival = over(servers.iter().map(Server::url)).await;
        assert!(take(&rival, &unquarantined()).await.is_none());

        servers[2].kill();
        lock.lost().await;
        let outcome = rival.lock("job", &unquarantined()).await;
        assert!(matches!(outcome, Err(Error::NoMajority { agreed: 2, .. })));
    });
}

#[test]
fn a_grant_whose_reply_is_lost_is_released_too() {
    let servers = five();
    let relays = servers.each_ref().map(Relay::to);
    run(async {
        let redlock = over(relays.iter().map(Relay::url)).await;
        take(&redlock, &unquarantined())
            .await
            .unwrap()
            .release()
            .await
            .unwrap();

        relays[0].lose_next_reply();
        relays[1].hold_replies(true);
        let lock = take(&redlock, &unquarantined()).await.unwrap();
        assert_eq!(holding(&servers), 5);
        assert!(lock.validity() <= lasting_lock().ttl * 99 / 100 - ms(1000));
        assert!(lock.release().await.unwrap());
        assert_eq!(holding(&servers), 0);

        relays[2..4]
            .iter()
            .for_each(|relay| relay.hold_replies(true));
        assert!(redlock.lock("job", &unquarantined()).await.is_err());
        assert_eq!(holding(&servers), 0);
    });
}

#[test]
fn a_majority_that_comes_after_the_ttl_is_no_lock() {
    let servers = five();
    run(async {
        let redlock = over(servers.iter().map(Server::url)).await;
        servers[0].pause();
        assert!(
            take(
                &redlock,
                &LockOptions {
                    ttl: ms(500),
                    ..unquarantined()
                }
            )
            .await
            .is_none()
        );
    });
}

#[test]
fn a_server_that_restarts_empty_gives_no_second_holder() {
    let mut servers = five();
    run(async {
        let redlock = over(servers.iter().map(Server::url)).await;
        // The holder gets a bare majority, of servers that are out of quarantine.
        for server in &servers[3..] {
            server.client().ok("LOCK.ACQUIRE job earlier 600000");
        }
        let options = LockOptions {
            ttl: ms(3000),
            wait: PATIENCE,
            ..LockOptions::default()
        };
        let holder = take(&redlock, &options).await.unwrap();
        for server in &servers[3..] {
            server.client().ok("LOCK.RELEASE job earlier");
        }
        servers[0].restart();

        let rival = take(&over(servers.iter().map(Server::url)).await, &options)
            .await
            .unwrap();
        assert!(!holder.is_held(), "two holders");
        assert!(rival.token() > holder.token());
    });
}

#[test]
fn a_majority_in_quarantine_is_an_error_and_can_be_waived() {
    let servers = [just_promoted(), just_promoted(), Server::start()];
    run(async {
        let redlock = over(servers.iter().map(Server::url)).await;
        let refused = redlock.lock("job", &lasting_lock()).await.err().unwrap();
        assert!(refused.to_string().contains("quarantine"), "{refused}");
        assert!(take(&redlock, &unquarantined()).await.is_some());
    });
}

#[test]
fn unsafe_set_ups_are_refused() {
    let server = Server::start();
    run(async {
        let (once, url) = (over([server.url()]).await, server.url());
        let permits = LockOptions {
            mode: LockMode::Permits(2),
            ..unquarantined()
        };
        assert!(matches!(
            once.lock("job", &permits).await,
            Err(Error::Config(_))
        ));
        let twice = [patient(&url), patient(&format!("{url}/1"))];
        for servers in [&twice[..], &[]] {
            assert!(matches!(
                Redlock::connect(servers).await,
                Err(Error::Config(_))
            ));
        }
    });
}
