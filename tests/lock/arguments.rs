//! Bad input gets a clear error and changes nothing. `module::numbers` tries the numbers.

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
fn an_owner_past_the_limit_is_refused() {
    let owner = "x".repeat(1025);
    assert_refused([
        (format!("LOCK.ACQUIRE new {owner} 1000"), "1024"),
        (format!("LOCK.MACQUIRE 1 new {owner} 1000"), "1024"),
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
