//! Several holders: `SHARED` and `PERMITS`.

use testkit::{Reply, Server, frozen};

use crate::support::{crowd, door, release, take};

const MODES: [&str; 4] = ["", "SHARED", "PERMITS 2", "PERMITS 3"];

#[test]
fn shared_holders_each_get_a_token_and_keep_a_writer_out() {
    let server = Server::start();
    let mut client = server.client();
    let readers = ["ann", "bob", "cy"];
    let tokens = readers.map(|owner| take(&mut client, owner, "SHARED").int());
    assert!(tokens.is_sorted_by(|a, b| a < b));
    assert_eq!(door(&mut client, "mode"), "shared");
    assert_eq!(crowd(&mut client), (3, 0));
    for reader in readers {
        assert_eq!(take(&mut client, "writer", ""), Reply::Nil);
        release(&mut client, reader);
    }
    assert!(take(&mut client, "writer", "").int() > tokens[2]);
    assert_eq!(take(&mut client, "ann", "SHARED"), Reply::Nil);
}

#[test]
fn permits_admit_that_many_holders() {
    let server = Server::start();
    let mut client = server.client();
    for owner in ["ann", "bob", "cy"] {
        take(&mut client, owner, "PERMITS 3").int();
    }
    assert_eq!(take(&mut client, "dee", "PERMITS 3"), Reply::Nil);
    assert_eq!(door(&mut client, "mode"), "permits");
    assert_eq!(door(&mut client, "permits"), 3);

    release(&mut client, "bob");
    take(&mut client, "dee", "PERMITS 3").int();
    assert_eq!(take(&mut client, "eve", "PERMITS 3"), Reply::Nil);
}

#[test]
fn a_retry_takes_no_second_permit() {
    let server = Server::start();
    let mut client = server.client();
    let token = take(&mut client, "ann", "PERMITS 2").int();
    assert_eq!(take(&mut client, "ann", "PERMITS 2"), token);
    take(&mut client, "bob", "PERMITS 2").int();
    assert_eq!(take(&mut client, "ann", "PERMITS 2"), token);
    assert_eq!(crowd(&mut client), (2, 0));
}

#[test]
fn each_holder_has_its_own_ttl() {
    let (clock, server) = frozen();
    let mut client = server.client();
    for mode in ["SHARED", "PERMITS 3"] {
        for (owner, ttl) in [("ann", 300), ("bob", 100), ("cy", 200)] {
            client.int(format!("LOCK.ACQUIRE door {owner} {ttl} {mode}"));
        }
        assert_eq!(client.int("LOCK.RENEW door cy 400"), 1);
        for (holders, lost) in [(2, "bob"), (2, "bob"), (1, "ann")] {
            clock.step(100);
            assert_eq!(crowd(&mut client), (holders, 0));
            assert_eq!(client.int(format!("LOCK.RENEW door {lost} 1000")), 0);
        }
        release(&mut client, "cy");
        assert_eq!(client.int("EXISTS door"), 0);
    }
}

#[test]
fn modes_never_mix_and_an_owner_cannot_change_its_own() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    for held in MODES {
        take(&mut client, "ann", held).int();
        let before = server.digest();
        for asked in MODES.into_iter().filter(|asked| *asked != held) {
            let own = take(&mut client, "ann", asked);
            assert!(own.error().starts_with("ERR "), "{held} then {asked}");
            let other = take(&mut client, "bob", asked);
            assert!(!matches!(other, Reply::Int(_)), "{held} then {asked}");
            assert_eq!(server.digest(), before);
        }
        release(&mut client, "ann");
    }
}

#[test]
fn a_lock_whose_holders_expired_forgets_its_mode() {
    let (clock, server) = frozen();
    let mut client = server.client();
    for mode in MODES {
        client.int(format!("LOCK.ACQUIRE door ann 100 {mode}"));
        clock.step(100);
    }
}

#[test]
fn the_most_permits_can_all_be_held() {
    const MOST: usize = 100_000;
    let server = Server::start();
    let mut client = server.client();
    let acquire = |n| format!("LOCK.ACQUIRE door owner-{n} 600000 PERMITS {MOST}");
    let replies = client.pipeline((0..=MOST).map(acquire));
    assert_eq!(replies.iter().position(Reply::is_nil), Some(MOST));
    assert_eq!(crowd(&mut client), (MOST as i64, 0));

    client.ok("DEBUG RELOAD");
    let replies = client.pipeline((0..MOST).map(|n| format!("LOCK.RELEASE door owner-{n}")));
    assert!(replies.iter().all(|reply| *reply == 1));
    assert_eq!(client.int("DBSIZE"), 0);
}
