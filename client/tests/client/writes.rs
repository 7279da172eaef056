//! Write marks around a transaction.

use cacheguard_client::{Cache, CacheOptions, Connection, Guard, Key, WriteError};
use testkit::{Relay, Server, eventually};

use crate::support::*;

fn state(server: &Server, key: &str) -> Option<String> {
    let info = server.client().call(["CACHE.INFO", key]);
    (!info.is_nil()).then(|| info.map()["state"].text())
}

fn is_marked(server: &Server, key: &str) -> bool {
    state(server, key).as_deref() == Some("writing")
}

#[test]
fn readers_wait_for_the_commit_and_then_see_the_new_row() {
    let (server, database) = (Server::start(), Database::with("old"));
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        database.value(&cache, "a").await;
        let transaction = async {
            let reads = ["a", "b"].map(|key| tokio::spawn(database.read(&cache, key)));
            server.client().await_blocked(2);
            database.set("new");
            reads
        };
        for read in cache.write(["a", "b"], transaction).await.unwrap() {
            assert_eq!(value_of(read).await, "new");
        }
    });
}

#[test]
fn a_slow_transaction_stays_marked_and_leaves_no_mark() {
    let server = Server::start();
    run(async {
        let cache = cache(
            &server.url(),
            CacheOptions {
                write_mark: ms(1500),
                ..unhurried()
            },
        )
        .await;
        let transaction = until("the first mark is outlived", async || {
            assert!(is_marked(&server, "k"));
            calls(&server, "cache.beginwrite") > 4
        });
        cache.write(["k"], transaction).await.unwrap();
        assert!(!is_marked(&server, "k"));
    });
}

#[test]
fn a_commit_in_the_middle_of_a_renewal_leaves_no_mark() {
    let server = Server::start();
    let relay = Relay::to(&server);
    run(async {
        let options = CacheOptions {
            write_mark: ms(3000),
            ..unhurried()
        };
        let transaction = async {
            relay.hold_replies(true);
            until("a renewal is sent", async || {
                calls(&server, "cache.beginwrite") == 2
            })
            .await;
            relay.hold_replies(false);
        };
        let cache = cache(&relay.url(), options).await;
        cache.write(["k"], transaction).await.unwrap();
        assert_eq!(calls(&server, "cache.endwrite"), 2);
    });
}

#[test]
fn a_cancelled_write_keeps_its_mark_since_it_may_yet_commit() {
    let server = Server::start();
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let writer = cache.clone();
        let write =
            tokio::spawn(async move { writer.write(["k"], std::future::pending::<()>()).await });
        eventually("the mark is set", || is_marked(&server, "k"));
        write.abort();
        assert!(write.await.is_err());
        cache.invalidate("k").await.unwrap();
        assert!(is_marked(&server, "k"));
    });
}

#[test]
fn errors_say_whether_the_transaction_ran() {
    let mut server = Server::start();
    server.client().ok("RPUSH list item");
    run(async {
        let mut config = patient(&server.url());
        config.retry_for = ms(50);
        let cache = Cache::new(
            &Connection::with_config(&config).await.unwrap(),
            unhurried(),
        );
        let refused = cache.write(["k", "list"], async { panic!("it ran") }).await;
        assert!(
            matches!(refused, Err(WriteError::<()>::NotStarted(e)) if e.code() == Some("WRONGTYPE"))
        );
        assert!(!is_marked(&server, "k"));

        let unheard = cache
            .write(["k"], async {
                server.kill();
                7
            })
            .await;
        assert!(matches!(
            unheard,
            Err(WriteError::NotInvalidated { output: 7, .. })
        ));
    });
}

#[test]
fn writes_and_invalidations_open_the_settle_window() {
    let server = Server::start();
    run(async {
        let settle = Some(ms(600_000));
        let cache = cache(
            &server.url(),
            CacheOptions {
                settle,
                ..unhurried()
            },
        )
        .await;
        cache.write(["written"], async {}).await.unwrap();
        cache.invalidate("invalidated").await.unwrap();
    });
    for key in ["written", "invalidated"] {
        assert!(server.client().map(["CACHE.INFO", key])["settle-ms"].int() > 500_000);
    }
}

#[test]
fn an_inserted_row_passes_a_guard_that_was_rebuilt_before_its_commit() {
    let server = Server::start();
    let mut redis = server.client();
    run(async {
        let cache = cache(&server.url(), unhurried()).await;
        let transaction = async {
            assert_eq!(redis.int("GUARD.EXISTS users 7"), 1);
            let token = redis.int("GUARD.REBUILD users");
            redis.ok(format!("GUARD.ARM users TOKEN {token} MINITEMS 0"));
            assert_eq!(redis.text("GUARD.CHECK users 7"), "blocked");
            redis.ok("CACHE.SET user:7 old");
        };
        let key = Key::new("user:7").guard(&Guard::new("users"), "7");
        cache.commit([key], transaction).await.unwrap();
    });
    assert_eq!(
        redis.read("CACHE.LOCKGET user:7 GUARD users 7").status,
        "load"
    );
    assert_eq!(redis.text("GUARD.CHECK users 7"), "pass");
}
