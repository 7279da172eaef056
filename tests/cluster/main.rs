//! Redis Cluster: routing, migration, failover, and guards sharded by slot.

mod failover;
mod migration;
mod purge;
mod routing;
mod shards;

use testkit::{Client, Reply, Server};

/// A reader behind a lease on `{t}row`, and a waiter behind a holder of `{t}job`.
fn park_waiters(server: &Server) -> [Client; 2] {
    let lines = ["CACHE.LOCKGET {t}row", "LOCK.ACQUIRE {t}job second 600000"];
    let waiters = lines.map(|line| {
        let mut client = server.client();
        client.send(format!("{line} WAIT 600000"));
        client
    });
    server.client().await_blocked(2);
    waiters
}

#[track_caller]
fn assert_told_to_ask_again(reply: &Reply) {
    match reply {
        Reply::Error(error) => {
            let code = error.split(' ').next().unwrap();
            assert!(
                ["MOVED", "TRYAGAIN", "UNBLOCKED"].contains(&code),
                "{error}"
            );
        }
        read => assert_eq!(read.read().status, "busy"),
    }
}
