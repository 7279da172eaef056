//! One server: addresses, logins, and what is retried.

use cacheguard_client::redis::Value;
use cacheguard_client::{Config, Connection, Error, Request};
use testkit::{Relay, Server, tempdir};

use crate::support::*;

fn incr(key: &str) -> Request {
    Request::keyed("INCR", key)
}

async fn refusal(config: &Config) -> Error {
    Connection::with_config(config)
        .await
        .err()
        .expect("a refusal")
}

#[test]
fn a_pipeline_gives_each_command_its_own_outcome() {
    let server = Server::builder().without_module().start();
    server.client().ok("SET text abc");
    run(async {
        let connection = connect(&server.url()).await;
        let missing = Request::keyed("CACHE.GET", "k");
        let outcomes = connection
            .pipeline(&[incr("n"), incr("text"), missing, incr("n")])
            .await;
        assert_eq!(outcomes[1].as_ref().unwrap_err().code(), Some("ERR"));
        assert!(matches!(outcomes[2], Err(Error::NoModule { .. })));
        assert_eq!(outcomes[3].as_ref().unwrap(), &Value::Int(2));
        assert!(connection.pipeline(&[]).await.is_empty());
    });
}

#[test]
fn urls_choose_a_database_or_a_socket() {
    let dir = tempdir().unwrap();
    let socket = dir.path().join("redis.sock");
    let server = Server::builder()
        .without_module()
        .arg("--unixsocket")
        .arg(&socket)
        .start();
    run(async {
        for url in [
            format!("{}/3", server.url()),
            format!("unix://{}", socket.display()),
        ] {
            assert_eq!(
                connect(&url).await.query::<u64>(&incr("n")).await.unwrap(),
                1
            );
        }
    });
    assert!(server.client().info("keyspace").get("db3").is_some());
}

#[test]
fn logins_work_and_no_password_is_shown() {
    let users = "--requirepass hush-default --user app on >hush/p@ss ~* +@all";
    let server = Server::builder().without_module().args(users).start();
    let config = |login: &str| patient(&server.url().replace("//", &format!("//{login}")));
    run(async {
        for (login, user) in [("hush-default@", "default"), ("app:hush%2Fp%40ss@", "app")] {
            let connection = Connection::with_config(&config(login)).await.unwrap();
            let who = Request::keyed("ACL", "WHOAMI");
            assert_eq!(connection.query::<String>(&who).await.unwrap(), user);
        }
        for login in ["", "hush-wrong@", "app:hush-default@"] {
            let (config, error) = (config(login), refusal(&config(login)).await);
            assert!(matches!(error, Error::Login { .. }), "{error}");
            assert!(!format!("{config} {config:?} {error} {error:?}").contains("hush"));
        }
    });
}

#[test]
fn a_named_user_never_falls_back_to_the_default_one() {
    let server = Server::builder().without_module().start();
    let mut config = patient(&server.url());
    config.user = Some("nobody".into());
    assert!(matches!(run(refusal(&config)), Error::Login { .. }));
}

#[test]
fn several_hosts_must_be_a_cluster() {
    let [a, b] = [(); 2].map(|()| Server::builder().without_module().start());
    let error = run(refusal(&patient(&format!(
        "{},127.0.0.1:{}",
        a.url(),
        b.port()
    ))));
    assert!(error.to_string().contains("not a cluster"), "{error}");
}

#[test]
fn only_a_repeatable_command_is_sent_again_after_a_lost_reply() {
    let server = Server::builder().without_module().start();
    let relay = Relay::to(&server);
    run(async {
        let connection = connect(&relay.url()).await;
        relay.lose_next_reply();
        let lost = connection.query::<u64>(&incr("n")).await;
        assert!(matches!(lost, Err(Error::NoReply { .. })));
        assert_eq!(connection.query::<u64>(&incr("n")).await.unwrap(), 2);
        relay.lose_next_reply();
        assert_eq!(
            connection
                .query::<u64>(&incr("n").repeatable())
                .await
                .unwrap(),
            4
        );
    });
}

#[test]
fn a_command_outlasts_a_restart_but_not_its_retry_window() {
    let mut server = Server::builder().without_module().start();
    run(async {
        let mut hasty = patient(&server.url());
        hasty.retry_for = ms(50);
        let hasty = Connection::with_config(&hasty).await.unwrap();
        let connection = connect(&server.url()).await;
        server.kill();
        let waiting =
            tokio::spawn(async move { connection.query::<u64>(&incr("n").repeatable()).await });
        let error = hasty
            .query::<u64>(&incr("n").repeatable())
            .await
            .unwrap_err();
        assert!(error.is_transient(), "{error}");
        server.restart();
        assert_eq!(waiting.await.unwrap().unwrap(), 1);
    });
}

#[test]
fn a_silent_server_times_out() {
    let server = Server::builder().without_module().start();
    let mut config = patient(&server.url());
    config.timeout = ms(100);
    server.pause();
    assert!(matches!(run(refusal(&config)), Error::Unreachable { .. }));
}

#[test]
fn an_address_that_has_moved_to_a_new_primary_is_dialled_again() {
    let dir = tempdir().unwrap();
    let path = |name| dir.path().join(name);
    let [old, new] = ["address", "new"].map(|name| {
        let server = Server::builder().without_module();
        server.arg("--unixsocket").arg(path(name)).start()
    });
    run(async {
        let connection = connect(&format!("unix://{}", path("address").display())).await;
        std::fs::rename(path("new"), path("address")).unwrap();
        old.replica_of(&new);
        assert_eq!(connection.query::<u64>(&incr("n")).await.unwrap(), 1);
    });
    assert_eq!(new.client().text("GET n"), "1");
}
