//! What goes with a key that is deleted.

use testkit::{Server, cmd};

#[test]
fn del_takes_an_entry_with_all_its_state() {
    let server = Server::start();
    let mut client = server.client();
    let first = client.read("CACHE.LOCKGET loading LEASE 600000").token();
    client.run_recipe(
        "CACHE.SET outdated old; CACHE.INVALIDATE outdated STALE 600000; CACHE.BEGINWRITE marked 600000;
         CACHE.SET floored old; CACHE.INVALIDATE floored VERSION 5;
         CACHE.SET settling old; CACHE.INVALIDATE settling SETTLE 600000",
    );
    assert_eq!(
        client.int("DEL loading outdated marked floored settling"),
        5
    );

    assert!(client.read("CACHE.LOCKGET loading").token() > first);
    assert_eq!(client.int(cmd!["CACHE.FILL", "loading", first, "old"]), 0);
    assert_eq!(client.read("CACHE.GET outdated").pair(), ("miss", None));
    assert_eq!(client.read("CACHE.LOCKGET marked").status, "load");
    assert_eq!(client.int("CACHE.SET floored older VERSION 4"), 1);
    assert!(client.ok("CACHE.INFO settling").is_nil());
}

#[test]
fn del_frees_a_lock_and_ends_a_sequence() {
    let server = Server::start();
    let mut client = server.client();
    let first = client.int("LOCK.ACQUIRE job first 600000");
    client.ok("SEQ.CREATE serial");
    assert_eq!(client.int("DEL job serial"), 2);
    assert!(client.int("LOCK.ACQUIRE job second 600000") > first);
    assert_eq!(client.int("LOCK.RENEW job first 600000"), 0);
    assert!(client.error("SEQ.NEXT serial").starts_with("NOSEQ"));
}
