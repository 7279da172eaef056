//! Bad input gets a clear error and changes nothing.

use testkit::{Reply, Server, frozen};

use crate::support::{door, take};

const TEN_YEARS_MS: i64 = 10 * 365 * 86_400_000;

/// Checks that each command is refused with a message that has the given word.
fn assert_refused(cases: impl IntoIterator<Item = (impl AsRef<str>, &'static str)>) {
    let (_clock, server) = frozen();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    let before = server.digest();
    for (command, word) in cases {
        let command = command.as_ref();
        let error = client.error(command);
        let named = error.to_lowercase().contains(&word.to_lowercase());
        assert!(error.starts_with("ERR ") && named, "{command}: {error}");
        assert_eq!(server.digest(), before, "{command}");
    }
}

#[test]
fn every_number_is_checked() {
    let places = [
        ("LOCK.ACQUIRE door ann #", "ttl"),
        ("LOCK.ACQUIRE new ann 1000 WAIT #", "WAIT"),
        ("LOCK.ACQUIRE new ann 1000 PERMITS #", "PERMITS"),
        ("LOCK.ACQUIRE new ann 1000 QUARANTINE #", "QUARANTINE"),
        ("LOCK.MACQUIRE 1 new ann #", "ttl"),
        ("LOCK.MACQUIRE # new ann 1000", "numkeys"),
        ("LOCK.RENEW door ann #", "ttl"),
    ];
    let numbers = "-1 1.5 1e3 nan inf '' 10s 9223372036854775807 18446744073709551616";
    assert_refused(places.iter().flat_map(|&(command, word)| {
        let fill = move |number| (command.replace('#', number), word);
        numbers.split(' ').map(fill)
    }));
}

#[test]
fn values_just_past_a_limit_are_refused() {
    let owner = "x".repeat(1025);
    assert_refused([
        ("LOCK.ACQUIRE new ann 0", "ttl"),
        ("LOCK.RENEW door ann 0", "ttl"),
        ("LOCK.ACQUIRE new ann 1000 PERMITS 0", "PERMITS"),
        ("LOCK.ACQUIRE new ann 1000 PERMITS 100001", "100000"),
        ("LOCK.MACQUIRE 0 new ann 1000", "numkeys"),
        (&format!("LOCK.ACQUIRE new {owner} 1000"), "1024"),
        (&format!("LOCK.MACQUIRE 1 new {owner} 1000"), "1024"),
    ]);
}

#[test]
fn an_empty_owner_is_refused_since_all_who_forgot_theirs_would_share_the_lock() {
    assert_refused([
        ("LOCK.ACQUIRE new '' 1000", "owner"),
        ("LOCK.MACQUIRE 1 new '' 1000", "owner"),
    ]);
}

#[test]
fn values_at_a_limit_are_taken() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    let owner = "x".repeat(1024);
    client.int(format!(
        "LOCK.ACQUIRE door {owner} {TEN_YEARS_MS} WAIT {TEN_YEARS_MS} PERMITS 1"
    ));
    client.ok("DEBUG RELOAD");
    assert_eq!(door(&mut client, "ttl-ms"), TEN_YEARS_MS);
    assert_eq!(client.int(["LOCK.RENEW", "door", &owner, "1"]), 1);
}

#[test]
fn missing_unknown_repeated_and_conflicting_words_are_refused() {
    assert_refused([
        ("LOCK.ACQUIRE new ann", "arguments"),
        ("LOCK.ACQUIRE new ann 1000 WAIT", "WAIT"),
        ("LOCK.ACQUIRE new ann 1000 FOREVER", "FOREVER"),
        ("LOCK.ACQUIRE new ann 1000 WAIT 1 WAIT 2", "WAIT"),
        ("LOCK.ACQUIRE new ann 1000 BOUND BOUND", "BOUND"),
        ("LOCK.ACQUIRE new ann 1000 SHARED PERMITS 2", "PERMITS"),
        ("LOCK.MACQUIRE 1 new ann 1000 WAIT 10", "WAIT"),
        ("LOCK.MACQUIRE 1 new ann 1000 SHARED", "SHARED"),
        ("LOCK.MACQUIRE 9 new ann 1000", ""),
        ("LOCK.MACQUIRE 2 new ann 1000", ""),
        ("LOCK.RENEW door ann", "arguments"),
        ("LOCK.RENEW door ann 1000 BOUND", "arguments"),
        ("LOCK.RELEASE door", "arguments"),
        ("LOCK.RELEASE door ann now", "arguments"),
        ("LOCK.INFO", "arguments"),
        ("LOCK.INFO door door", "arguments"),
    ]);
}

#[test]
fn options_ignore_case_and_order() {
    let server = Server::start();
    let mut client = server.client();
    let token = take(&mut client, "ann", "quarantine 0 Bound permits 2 wAIT 5").int();
    let again = take(&mut client, "ann", "WAIT 5 PERMITS 2 BOUND QUARANTINE 0");
    assert_eq!(again, token);
}

#[test]
fn other_types_are_left_alone() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["SET text ann", "RPUSH list ann", "SEQ.CREATE sequence"]);
    let before = server.digest();
    for key in ["text", "list", "sequence"] {
        for command in [
            "LOCK.ACQUIRE # ann 1000 WAIT 600000",
            "LOCK.MACQUIRE 1 # ann 1000",
            "LOCK.RENEW # ann 1000",
            "LOCK.RELEASE # ann",
            "LOCK.INFO #",
        ] {
            let error = client.error(command.replace('#', key));
            assert!(error.starts_with("WRONGTYPE "), "{command}: {error}");
        }
    }
    assert_eq!(server.digest(), before);
}

#[test]
fn a_cache_command_cannot_remove_or_replace_a_lock() {
    let server = Server::start();
    let mut client = server.client();
    take(&mut client, "ann", "").int();
    for command in ["CACHE.INVALIDATE door", "CACHE.SET door v", "GET door"] {
        assert!(client.error(command).starts_with("WRONGTYPE "), "{command}");
    }
    assert_eq!(take(&mut client, "bob", ""), Reply::Nil);
}
