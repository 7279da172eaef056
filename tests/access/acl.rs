//! Users limited to some keys, or to reads.

use std::collections::BTreeSet;

use testkit::{Call, Client, Reply, Server, Specimen};

const READS: [&str; 9] = [
    "CACHE.GET",
    "CACHE.INFO",
    "GUARD.CHECK",
    "GUARD.EXISTS",
    "GUARD.GET",
    "GUARD.INFO",
    "GUARD.MEXISTS",
    "LOCK.INFO",
    "SEQ.INFO",
];

fn log_in(server: &Server, rules: &str) -> Client {
    let mut client = server.client();
    client.ok(format!("ACL SETUSER limited reset on >secret {rules}"));
    client.ok("AUTH limited secret");
    client
}

fn is_denied(reply: &Reply) -> bool {
    reply.is_error() && reply.error().starts_with("NOPERM")
}

/// The commands that a user gets through, tried on objects in every state. None may change one.
fn harmless_commands_of(server: &Server, rules: &str) -> Vec<&'static str> {
    let specimens = Specimen::create_all(&mut server.client(), "");
    let before = server.digest();
    let mut user = log_in(server, rules);
    let mut allowed = BTreeSet::new();
    for call in Call::all() {
        let calls = specimens.iter().map(|specimen| {
            let pick = |role: &str| {
                if role == specimen.role {
                    specimen.key.clone()
                } else {
                    role.into()
                }
            };
            call.words(specimen.token, pick)
        });
        if !user.pipeline(calls).iter().all(is_denied) {
            allowed.insert(call.name());
        }
    }
    assert_eq!(server.digest(), before);
    allowed.into_iter().collect()
}

#[test]
fn every_key_of_every_command_is_checked() {
    let server = Server::start();
    let mut user = log_in(&server, "+@all ~mine:*");
    for call in Call::all() {
        for foreign in call.roles() {
            let owner = |role: &str| if role == foreign { "theirs" } else { "mine" };
            let reply = user.call(call.words(1, |role| format!("{}:{role}", owner(role))));
            assert!(is_denied(&reply), "{call:?} reached @{foreign}: {reply:?}");
        }
        let reply = user.call(call.words(1, |role| format!("mine:{role}")));
        assert!(!is_denied(&reply), "{call:?}: {reply:?}");
    }
}

#[test]
fn an_argument_that_reads_like_the_guard_option_hides_no_key() {
    let server = Server::start();
    server.client().ok("GUARD.ADD theirs a");
    server.client().ok("GUARD.ARM theirs");
    let mut user = log_in(&server, "+@all ~mine ~GUARD ~1");
    for line in [
        "CACHE.LOCKGET mine guard theirs z",
        "CACHE.LOCKGET GUARD GUARD theirs z",
        "CACHE.LOCKGET mine BUDGET GUARD 1 GUARD theirs z",
        "CACHE.LOCKGET mine GUARD theirs GUARD BUDGET GUARD 1",
        "CACHE.LOCKGET mine GUARD mine z GUARD theirs z",
        "CACHE.LOCKGET mine GUARD theirs z GUARD mine z",
        "CACHE.MLOCKGET 2 GUARD mine GUARD theirs y z",
        "CACHE.MLOCKGET 2 mine 1 GUARD theirs GUARD mine",
        "CACHE.MLOCKGET 1 mine BUDGET GUARD 1 GUARD theirs z",
        "CACHE.MLOCKGET +1 theirs",
        "CACHE.MLOCKGET 02 mine theirs",
        "LOCK.MACQUIRE 02 mine theirs owner 1000",
        r#"CACHE.LOCKGET mine "GUARD\x00" theirs z"#,
    ] {
        let reply = user.call(line);
        let refused = is_denied(&reply) || reply.is_error() && reply.error().starts_with("ERR");
        assert!(refused, "{line}: {reply:?}");
    }
}

#[test]
fn only_an_argument_that_the_server_could_take_for_the_guard_option_is_refused() {
    let server = Server::start();
    let mut user = log_in(&server, "+@all ~mine* ~GUARD");
    user.ok("CACHE.LOCKGET mine GUARD mine:filter GUARD LEASE 100");
    user.ok("CACHE.LOCKGET GUARD GUARD mine:filter a BUDGET GUARD 5");
    user.ok("CACHE.MLOCKGET 2 mine mine2 GUARD mine:filter guard GUARD");
    for line in [
        "CACHE.LOCKGET mine BUDGET GUARD 5",
        "CACHE.MLOCKGET 2 mine guard LEASE 100",
        "CACHE.MLOCKGET 2 mine GUARD",
        r#"CACHE.MLOCKGET 2 "GUARD\x00x" mine GUARD theirs y z"#,
    ] {
        let error = server.client().error(line);
        assert!(error.contains("can't be spelled GUARD"), "{line}: {error}");
    }
}

#[test]
fn a_script_is_held_to_the_same_keys() {
    let server = Server::start();
    let mut user = log_in(&server, "+@all ~mine");
    let script = "return redis.call('CACHE.LOCKGET', 'mine', 'GUARD', ARGV[1], 'a')";
    assert!(user.call(["EVAL", script, "0", "theirs"]).is_error());
    assert_eq!(user.read(["EVAL", script, "0", "mine"]).status, "load");
}

#[test]
fn a_user_with_read_only_keys_can_read_and_change_nothing() {
    assert_eq!(harmless_commands_of(&Server::start(), "+@all %R~*"), READS);
}

/// Redis 7.0 keeps module commands out of every category.
#[test]
fn the_read_category_grants_no_write() {
    let server = Server::start();
    let expected = if server.version() < (7, 2) {
        &[][..]
    } else {
        &READS
    };
    assert_eq!(harmless_commands_of(&server, "+@read ~*"), expected);
}

#[test]
fn a_reader_needs_no_right_to_change_the_guard() {
    let server = Server::start();
    let mut user = log_in(&server, "+@all ~row:* %R~users");
    user.ok("CACHE.LOCKGET row:1 GUARD users 1");
    user.ok("CACHE.MLOCKGET 1 row:2 GUARD users 2");
    assert!(is_denied(&user.call("GUARD.DISARM users")));
}

#[test]
fn a_user_with_write_only_keys_sees_no_value() {
    let server = Server::start();
    let mut user = log_in(&server, "+@all %W~*");
    for call in Call::all() {
        server
            .client()
            .pipeline(["FLUSHALL", "CACHE.SET entry confidential"]);
        let reply = format!("{:?}", user.call(call.words(1, str::to_owned)));
        assert!(!reply.contains("confidential"), "{call:?}: {reply}");
    }
}

#[test]
fn a_token_used_on_another_key_leaves_its_lease_alone() {
    let server = Server::start();
    let mut owner = server.client();
    let token = owner.read("CACHE.LOCKGET theirs LEASE 600000").token();
    let mut user = log_in(&server, "+@all ~mine:*");
    for call in Call::all().filter(|call| !call.name().ends_with("LOCKGET")) {
        user.call(call.words(token, |role| format!("mine:{role}")));
    }
    assert_eq!(owner.read("CACHE.LOCKGET theirs").status, "busy");
    assert_eq!(owner.int(format!("CACHE.FILL theirs {token} v")), 1);
}
