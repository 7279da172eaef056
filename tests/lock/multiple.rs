//! `LOCK.MACQUIRE`: several keys, all or none.

use testkit::{Reply, Server, eventually, frozen};

use crate::support::{LONG, door, hang_up, line_up, release, take};

#[test]
fn one_token_covers_every_key_and_each_is_released_by_itself() {
    let server = Server::start();
    let mut client = server.client();
    let token = client.int(format!("LOCK.MACQUIRE 3 a b c ann {LONG}"));
    for (key, left) in [("b", 2), ("a", 1), ("c", 0)] {
        assert_eq!(client.map(["LOCK.INFO", key])["token"], token);
        assert!(client.call(["LOCK.ACQUIRE", key, "bob", "1000"]).is_nil());
        assert_eq!(client.int(["LOCK.RENEW", key, "ann", "600000"]), 1);
        assert_eq!(client.int(["LOCK.RELEASE", key, "ann"]), 1);
        assert_eq!(client.int("DBSIZE"), left);
    }
}

#[test]
fn one_unavailable_key_leaves_the_others_untouched() {
    let server = Server::start();
    let mut client = server.client();
    client.int(format!("LOCK.ACQUIRE held bob {LONG}"));
    client.int(format!("LOCK.ACQUIRE read bob {LONG} SHARED"));
    client.ok("SET text value");
    let before = server.digest();
    for keys in ["held a b", "a held b", "a b read"] {
        let reply = client.call(format!("LOCK.MACQUIRE 3 {keys} ann {LONG}"));
        assert_eq!(reply, Reply::Nil);
    }
    let error = client.error("LOCK.MACQUIRE 3 a b text ann 1000");
    assert!(error.starts_with("WRONGTYPE "), "{error}");
    assert_eq!(server.digest(), before);
}

#[test]
fn an_expired_holder_is_no_obstacle() {
    let (clock, server) = frozen();
    let mut client = server.client();
    let earlier = client.int("LOCK.ACQUIRE door bob 100 SHARED");
    clock.step(100);
    assert!(client.int("LOCK.MACQUIRE 2 gate door ann 100") > earlier);
    assert_eq!(door(&mut client, "mode"), "exclusive");
}

#[test]
fn a_retry_in_any_order_gets_the_same_token_and_a_new_ttl() {
    let (clock, server) = frozen();
    let mut client = server.client();
    let token = client.int("LOCK.MACQUIRE 2 a b ann 1000");
    clock.step(900);
    assert_eq!(client.int("LOCK.MACQUIRE 2 b a ann 5000"), token);
    for key in ["a", "b"] {
        assert_eq!(client.map(["LOCK.INFO", key])["ttl-ms"], 5000);
    }
}

#[test]
fn a_partly_overlapping_set_is_an_error() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    client.int("LOCK.MACQUIRE 2 a b ann 1000");
    client.int("LOCK.ACQUIRE alone ann 1000");
    client.int("LOCK.ACQUIRE read ann 1000 SHARED");
    client.int("LOCK.ACQUIRE other bob 1000");
    let before = server.digest();
    for keys in [
        "2 b c",
        "3 a b c",
        "2 c a",
        "2 a alone",
        "1 read",
        "2 other a",
    ] {
        let error = client.error(format!("LOCK.MACQUIRE {keys} ann 5000"));
        assert!(error.starts_with("ERR "), "{keys}: {error}");
        assert_eq!(server.digest(), before, "{keys}");
    }
}

#[test]
fn a_key_named_twice_is_held_once() {
    let server = Server::start();
    let mut client = server.client();
    client.int(format!("LOCK.MACQUIRE 3 door gate door ann {LONG}"));
    assert_eq!(door(&mut client, "holders"), 1);
    release(&mut client, "ann");
    assert_eq!(client.int("EXISTS door"), 0);
}

#[test]
fn it_does_not_jump_a_queue() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let mut waiter = line_up(&server, "bob", "");
    let jump = "LOCK.MACQUIRE 2 door gate cy 1000";
    let replies = client.pipeline(["MULTI", "LOCK.RELEASE door ann", jump, "EXEC"]);
    assert_eq!(replies[3].array(), [Reply::Int(1), Reply::Nil]);
    waiter.receive().int();
}

#[test]
fn bound_keys_are_all_released_when_the_connection_closes() {
    let server = Server::start();
    let (mut holder, mut client) = (server.client(), server.client());
    holder.int(format!("LOCK.MACQUIRE 3 a b c ann {LONG} BOUND"));
    hang_up(holder, &mut client);
    eventually("all are released", || client.int("DBSIZE") == 0);
}

#[test]
fn ten_thousand_keys_are_the_limit() {
    let server = Server::start();
    let mut client = server.client();
    let acquire = |count| {
        let keys: Vec<_> = (0..count).map(|n| format!("key:{n}")).collect();
        format!("LOCK.MACQUIRE {count} {} ann {LONG}", keys.join(" "))
    };
    let error = client.error(acquire(10_001));
    assert!(error.contains("10000"), "{error}");
    client.int(acquire(10_000));
    assert_eq!(client.int("DBSIZE"), 10_000);
}
