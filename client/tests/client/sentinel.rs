//! A primary that Sentinels watch over.

use cacheguard_client::{CacheOptions, Connection, Error, LocalOptions, Request, Sequence};
use testkit::{Sentinels, Server};

use crate::support::*;

#[test]
fn locks_reads_and_sequences_carry_on_after_the_primary_dies() {
    let mut sentinels = Sentinels::start();
    sentinels.kill_first_sentinel();
    run(async {
        let connection = connect(&sentinels.url()).await;
        let local = Some(LocalOptions::default());
        let cache = cache(
            &sentinels.url(),
            CacheOptions {
                local,
                ..unhurried()
            },
        )
        .await;
        let (database, orders) = (Database::with("old"), Sequence::new(&connection, "orders"));
        orders.create(&Default::default()).await.unwrap();
        let lock = connection
            .lock("job", &lasting_lock())
            .await
            .unwrap()
            .unwrap();
        assert_eq!(database.value(&cache, "k").await, "old");
        sentinels.replica.await_sync(&sentinels.primary);
        let before: u64 = orders.next().await.unwrap();

        sentinels.primary.kill();
        assert!(orders.next::<u64>().await.unwrap() > before);
        sentinels.await_promotion();
        database.set("new");
        sentinels.primary.client().ok("CACHE.INVALIDATE k");
        assert_eq!(database.value(&cache, "k").await, "new");
        assert!(
            connection
                .lock("job", &lasting_lock())
                .await
                .unwrap()
                .is_none()
        );
        assert!(lock.release().await.unwrap());
    });
}

#[test]
fn a_planned_failover_is_followed_without_waiting_for_an_error() {
    let mut sentinels = Sentinels::with(Server::builder().without_module(), "");
    run(async {
        let connection = connect(&sentinels.url()).await;
        sentinels.fail_over();
        let promoted = format!("127.0.0.1:{}", sentinels.primary.port());
        until("the client moves", async || {
            connection.primary_of(0).to_string() == promoted
        })
        .await;
        connection
            .query::<u64>(&Request::keyed("INCR", "n"))
            .await
            .unwrap();
        assert_eq!(sentinels.primary.client().text("GET n"), "1");
    });
}

#[test]
fn sentinels_have_their_own_login_and_mistakes_are_explained() {
    let servers = Server::builder()
        .without_module()
        .args("--user app on >servers ~* +@all");
    let sentinels = Sentinels::with(servers, "user watcher on >sentinels +@all");
    let open = |url: &str, sentinel_password: &str| {
        let mut config = patient(&url.replace("//", "//app:servers@"));
        config.sentinel_user = Some("watcher".into());
        config.sentinel_password = Some(sentinel_password.into());
        run(Connection::with_config(&config)).map(drop)
    };
    let url = sentinels.url();
    open(&url, "sentinels").unwrap();
    assert!(matches!(open(&url, "servers"), Err(Error::Login { .. })));
    let misnamed = open(&url.replace("/main", "/other"), "sentinels").unwrap_err();
    assert!(
        misnamed
            .to_string()
            .contains("knows no primary named \"other\"")
    );
    let plain = url.replace("+sentinel", "").replace("/main", "");
    let plain = run(Connection::open(&plain)).err().unwrap();
    assert!(plain.to_string().contains("is a Sentinel"), "{plain}");
}

#[test]
fn the_primary_stays_in_use_while_no_sentinel_answers() {
    let mut sentinels = Sentinels::with(Server::builder().without_module(), "");
    let only_the_first = format!("{}/main", sentinels.url().split(',').next().unwrap());
    run(async {
        let connection = connect(&only_the_first).await;
        sentinels.kill_first_sentinel();
        let primaries = connection.primaries().await.unwrap();
        assert!(sentinels.primary.url().ends_with(&primaries[0].to_string()));
        sentinels.primary.kill();
        assert!(connection.primaries().await.is_err());
    });
}
