//! One holder: grants, tokens, retries, renewal, expiry and release.

use testkit::{Reply, Server, cmd, frozen};

use crate::support::{door, release, take};

#[test]
fn only_the_holder_can_release_and_no_key_is_left() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    assert_eq!(take(&mut client, "bob", ""), Reply::Nil);
    assert_eq!(client.int("LOCK.RELEASE door bob"), 0);
    assert_eq!(client.int("LOCK.RENEW door bob 1000"), 0);
    assert_eq!(take(&mut client, "bob", ""), Reply::Nil);

    release(&mut server.client(), "ann");
    assert_eq!(client.int("DBSIZE"), 0);
    assert_eq!(client.int("LOCK.RELEASE door ann"), 0);
    take(&mut client, "bob", "").int();
}

#[test]
fn tokens_rise_whatever_the_clock_and_the_keys_do() {
    let (clock, server) = frozen();
    let mut client = server.client();
    let mut last = 0;
    for step_ms in [0, 0, 5000, -3_600_000, 0, 1, 7_200_000] {
        clock.step(step_ms);
        let token = take(&mut client, "ann", "").int();
        assert!(token > last, "{token} after {last}");
        assert!((client.now_ms() * 1000..1 << 53).contains(&token));
        last = token;
        client.ok("FLUSHALL");
    }
}

#[test]
fn a_lock_lasts_exactly_its_ttl() {
    let (clock, server) = frozen();
    let mut client = server.client();
    let first = client.int("LOCK.ACQUIRE door ann 1000");
    clock.step(999);
    assert_eq!(take(&mut client, "bob", ""), Reply::Nil);
    clock.step(1);
    assert_eq!(client.call("LOCK.INFO door"), Reply::Nil);
    assert!(take(&mut client, "bob", "").int() > first);
}

#[test]
fn a_retry_gets_the_same_token_and_a_new_ttl_and_needs_one_release() {
    let (clock, server) = frozen();
    let mut client = server.client();
    let token = client.int("LOCK.ACQUIRE door ann 1000");
    clock.step(900);
    for (retry, ttl_ms) in [("5000", 5000), ("300 WAIT 60000", 300)] {
        let again = server
            .client()
            .int(format!("LOCK.ACQUIRE door ann {retry}"));
        assert_eq!(again, token);
        assert_eq!(door(&mut client, "ttl-ms"), ttl_ms);
    }
    release(&mut client, "ann");
    assert_eq!(client.int("EXISTS door"), 0);
}

#[test]
fn an_owner_that_comes_back_after_expiry_gets_a_new_token() {
    let (clock, server) = frozen();
    let mut client = server.client();
    let first = client.int("LOCK.ACQUIRE door ann 1000");
    clock.step(1000);
    assert!(client.int("LOCK.ACQUIRE door ann 1000") > first);
}

#[test]
fn renewal_counts_from_now_and_keeps_the_token() {
    let (clock, server) = frozen();
    let mut client = server.client();
    let token = client.int("LOCK.ACQUIRE door ann 1000");
    for _ in 0..5 {
        clock.step(999);
        assert_eq!(client.int("LOCK.RENEW door ann 1000"), 1);
    }
    assert_eq!(door(&mut client, "token"), token);
    assert_eq!(client.int("LOCK.RENEW door ann 10"), 1);
    clock.step(10);
    take(&mut client, "bob", "").int();
}

#[test]
fn a_renewal_after_release_does_not_retake_the_lock() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    release(&mut client, "ann");
    assert_eq!(client.int("LOCK.RENEW door ann 60000"), 0);
    assert_eq!(client.int("EXISTS door"), 0);
}

#[test]
fn a_holder_that_overran_is_told_and_disturbs_nobody() {
    let (clock, server) = frozen();
    let mut client = server.client();
    for late in ["LOCK.RENEW door ann 60000", "LOCK.RELEASE door ann"] {
        client.int("LOCK.ACQUIRE door ann 1000");
        clock.step(1000);
        assert_eq!(client.int(late), 0);

        let token = client.int("LOCK.ACQUIRE door bob 500");
        assert_eq!(client.int(late), 0);
        assert_eq!(door(&mut client, "token"), token);
        assert_eq!(door(&mut client, "ttl-ms"), 500);
        release(&mut client, "bob");
    }
}

#[test]
fn keys_and_owners_are_opaque_bytes() {
    let server = Server::start();
    let mut client = server.client();
    let key = b"\xff\0 %s\r\n";
    for (owner, lookalike) in [
        (&b"a\0b"[..], &b"a\0c"[..]),
        (b"\xff", b"\xfe"),
        (b"WAIT", b"wait"),
        (b"1", b"01"),
    ] {
        client.int(cmd!["LOCK.ACQUIRE", key, owner, 60_000]);
        assert_eq!(client.int(cmd!["LOCK.RELEASE", key, lookalike]), 0);
        assert_eq!(client.int(cmd!["LOCK.RELEASE", key, owner]), 1);
    }
}

#[test]
fn each_database_has_its_own_locks() {
    let server = Server::start();
    let (mut first, mut second) = (server.client(), server.client());
    second.ok("SELECT 3");
    take(&mut first, "ann", "").int();
    take(&mut second, "bob", "").int();
    assert_eq!(second.int("LOCK.RELEASE door ann"), 0);
    release(&mut first, "ann");
    assert_eq!(take(&mut second, "cy", ""), Reply::Nil);
}

#[test]
fn info_describes_the_lock_and_keeps_the_owner_secret() {
    let (clock, server) = frozen();
    let (mut old, mut new) = (server.client(), server.client().resp3());
    assert_eq!(old.call("LOCK.INFO door"), Reply::Nil);
    let token = old.int("LOCK.ACQUIRE door ann 1000");
    clock.step(250);

    let (flat, map) = (old.call("LOCK.INFO door"), new.call("LOCK.INFO door"));
    assert!(matches!((&flat, &map), (Reply::Array(_), Reply::Map(_))));
    let info = map.map();
    assert_eq!(flat.map(), info);
    assert_eq!(info["mode"], "exclusive");
    assert_eq!(info["holders"], 1);
    assert_eq!(info["token"], token);
    assert_eq!(info["ttl-ms"], 750);
    assert_eq!(info["waiters"], 0);
    assert!(!format!("{info:?}").contains("ann"));
}
