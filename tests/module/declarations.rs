//! What the server can tell about every command: its keys, flags, categories and help.

use std::collections::BTreeSet;

use testkit::{Call, Client, Reply, Server, report_skip};

fn texts(list: &Reply) -> Vec<String> {
    list.array().iter().map(Reply::text).collect()
}

fn names(client: &mut Client, listing: &str) -> BTreeSet<String> {
    let names = texts(&client.ok(listing)).into_iter();
    names.map(|name| name.to_uppercase()).collect()
}

#[test]
fn the_catalogue_has_every_command_with_a_key() {
    let server = Server::start();
    let listing = "COMMAND LIST FILTERBY MODULE cacheguard";
    let mut registered = names(&mut server.client(), listing);
    let has_no_key = |name: &str| {
        name.starts_with("CACHEGUARD.")
            || ["CACHE.PURGE", "CACHE.PURGEALL", "CACHE.STATS"].contains(&name)
    };
    registered.retain(|name| !has_no_key(name));
    let listed = Call::basic().map(|call| call.name().into());
    assert_eq!(registered, listed.collect());
}

#[test]
fn every_key_is_declared() {
    let server = Server::start();
    let mut client = server.client();
    let awkward = [
        ("CACHE.LOCKGET k1", vec!["k1"]),
        ("CACHE.LOCKGET GUARD NOSTALE", vec!["GUARD"]),
        ("CACHE.LOCKGET k1 GUARD k2 GUARD LEASE 5", vec!["k1", "k2"]),
        ("CACHE.MLOCKGET 1 k1 NOSTALE GUARD k2 a", vec!["k1", "k2"]),
    ];
    let usual = Call::all().map(|call| (call.line(), call.keys()));
    for (line, keys) in usual.chain(awkward.map(|(line, keys)| (line.into(), keys))) {
        let declared = client.ok(format!("COMMAND GETKEYS {}", line.replace('$', "1")));
        assert_eq!(texts(&declared), keys, "{line}");
    }
}

#[test]
fn a_key_is_declared_read_only_unless_it_may_be_written() {
    let server = Server::start();
    let mut client = server.client();
    for call in Call::basic() {
        let line = call.line().replace('$', "1");
        for key in client.ok(format!("COMMAND GETKEYSANDFLAGS {line}")).array() {
            let (name, flags) = (key.array()[0].text(), texts(&key.array()[1]));
            let written = call.writes() && !line.contains(&format!(" GUARD {name}"));
            assert_eq!(flags[0], if written { "RW" } else { "RO" }, "{line}");
        }
    }
}

#[test]
fn flags_and_acl_categories_tell_reads_from_writes() {
    let server = Server::start();
    let mut client = server.client();
    let has_categories = server.version() >= (7, 4);
    if !has_categories {
        report_skip("this server has no ACL category for a module; only the flags are checked");
    }
    for call in Call::basic() {
        let info = client.ok(["COMMAND", "INFO", call.name()]);
        let flags = texts(&info.array()[0].array()[2]);
        let (flag, category) = match call.writes() {
            true => ("write", "write"),
            false => ("readonly", "read"),
        };
        assert!(flags.contains(&flag.into()), "{}: {flags:?}", call.name());
        if has_categories {
            for category in [category, "cacheguard"] {
                let members = names(&mut client, &format!("ACL CAT {category}"));
                assert!(members.contains(call.name()), "{}", call.name());
            }
        }
    }
}

#[test]
fn every_command_has_help_for_redis_cli() {
    let server = Server::start();
    let mut client = server.client();
    for call in Call::basic() {
        let docs = client.ok(["COMMAND", "DOCS", call.name()]).array()[1].map();
        assert_eq!(docs["module"], "cacheguard");
        assert!(docs["summary"].text().ends_with('.'), "{}", call.name());
        assert!(docs["complexity"].text().starts_with("O("));
        for argument in docs["arguments"].array().iter().map(Reply::map) {
            let explained = !argument.contains_key("token") || argument.contains_key("summary");
            assert!(explained, "{}: {argument:?}", call.name());
        }
    }
}
