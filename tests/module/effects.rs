//! What every command does, and leaves undone, besides replying.

use testkit::{Call, Client, Reply, Server, ServerBuilder, Trio};

use crate::frozen;
use crate::objects::TYPES;

#[test]
fn writes_reach_the_replica_and_the_files_and_reads_change_nothing() {
    let (trio, _clock) = frozen(Trio::from);
    let mut client = trio.client();
    for (call, database) in Call::basic().zip((0..16).cycle()) {
        client.ok(format!("SELECT {database}"));
        let line = call.prepare(&mut client);
        let before = trio.primary.digest();
        client.ok(line);
        assert_eq!(trio.primary.digest() != before, call.writes());
        if call.writes() {
            trio.assert_same_digest();
        }
    }
}

#[test]
fn a_replica_takes_the_reads_and_refuses_the_writes() {
    let trio = Trio::start();
    let (mut client, mut replica) = (trio.client(), trio.replica.client());
    for call in Call::basic() {
        let line = call.prepare(&mut client);
        trio.sync();
        if call.writes() {
            assert!(replica.error(line).starts_with("READONLY"));
        } else {
            assert!(!replica.ok(line).is_nil());
        }
    }
}

#[test]
fn writes_and_only_writes_dirty_watch() {
    let server = Server::start();
    let (mut client, mut watcher) = (server.client(), server.client());
    for call in Call::basic() {
        let line = call.prepare(&mut client);
        watcher.ok("WATCH k1");
        client.ok(line);
        let aborted = watcher.pipeline(["MULTI", "EXEC"])[1].is_nil();
        assert_eq!(aborted, call.writes());
    }
}

/// The events about `k1` since the last call.
fn events(subscriber: &mut Client) -> Vec<String> {
    subscriber.send("PING");
    let mut next = || match subscriber.receive().array() {
        [_, _, event] => Some(event.text()),
        _ => None,
    };
    std::iter::from_fn(&mut next).collect()
}

#[test]
fn each_write_fires_its_keyspace_event_on_the_primary_and_the_replica() {
    let trio = Trio::with("--notify-keyspace-events Kd");
    let mut client = trio.client();
    let mut subscribers = [trio.client(), trio.replica.client()];
    for subscriber in &mut subscribers {
        subscriber.ok("SUBSCRIBE __keyspace@0__:k1");
    }
    for call in Call::basic() {
        let line = call.prepare(&mut client);
        trio.sync();
        let _of_the_setup = subscribers.each_mut().map(events);
        client.ok(line);
        trio.sync();
        for fired in subscribers.each_mut().map(events) {
            assert_eq!(fired.concat(), call.event);
        }
    }
}

#[test]
fn every_command_works_in_a_transaction_and_in_a_script() {
    let (trio, _clock) = frozen(Trio::from);
    let mut client = trio.client();
    for call in Call::basic() {
        let line = call.prepare(&mut client);
        let replies = client.pipeline(["MULTI", &line, "EXEC"]);
        assert!(!replies[2].array()[0].is_error(), "{replies:?}");
        trio.assert_replica_agrees();

        let line = call.prepare(&mut client);
        let eval = if call.writes() { "EVAL" } else { "EVAL_RO" };
        client.ok(format!("{eval} 'return redis.call(unpack(ARGV))' 0 {line}"));
        trio.assert_replica_agrees();
    }
}

#[test]
fn a_key_of_another_type_is_refused_and_left_alone() {
    let (server, _clock) = frozen(ServerBuilder::start);
    let mut client = server.client();
    // A plain string counts as a cached value.
    let natives = [
        ("CACHE", "SET KEY v"),
        ("", "LPUSH KEY v"),
        ("", "XADD KEY * f v"),
    ];
    let occupants = [&natives[..], &TYPES.map(|it| (it.family, it.create))].concat();
    for call in Call::basic() {
        for key in call.keys() {
            let wanted = match (call.name(), key) {
                ("GUARD.GET", "k2") => "CACHE",
                ("CACHE.LOCKGET", "k2") | ("CACHE.MLOCKGET", "k3") => "GUARD",
                (name, _) => name.split('.').next().unwrap(),
            };
            for (_, create) in occupants.iter().filter(|(family, _)| *family != wanted) {
                let line = call.prepare(&mut client);
                client.run_recipe(&format!("DEL KEY; {create}").replace("KEY", key));
                let before = server.digest();
                assert!(client.error(line).starts_with("WRONGTYPE"));
                assert_eq!(server.digest(), before);
            }
        }
    }
}

#[test]
fn the_servers_own_commands_refuse_our_types() {
    let server = Server::start();
    let mut client = server.client();
    for stored_type in TYPES {
        client.ok(stored_type.create.replace("KEY", stored_type.role));
        for command in ["GET", "INCR", "LLEN"] {
            let message = client.error([command, stored_type.role]);
            assert!(message.starts_with("WRONGTYPE"), "{message}");
        }
    }
}

/// The kinds of a reply's parts, as RESP2 would send them.
fn resp2_shape(reply: &Reply) -> String {
    match reply {
        Reply::Array(items) => format!("[{}]", String::from_iter(items.iter().map(resp2_shape))),
        Reply::Map(fields) => {
            let flat = fields.iter().cloned().flat_map(<[Reply; 2]>::from);
            resp2_shape(&Reply::Array(flat.collect()))
        }
        Reply::Double(_) | Reply::Bulk(_) => "$".into(),
        Reply::Int(_) => ":".into(),
        other => format!("{other:?}"),
    }
}

#[test]
fn resp3_differs_only_in_that_info_is_a_map() {
    let server = Server::start();
    let mut clients = [server.client(), server.client().resp3()];
    for call in Call::basic() {
        let [old, new] = clients.each_mut().map(|client| {
            let line = call.prepare(client);
            client.ok(line)
        });
        assert_eq!(resp2_shape(&old), resp2_shape(&new));
        let is_info = call.name().ends_with(".INFO");
        assert_eq!(matches!(new, Reply::Map(_)), is_info);
        if is_info {
            assert!(old.map().keys().eq(new.map().keys()));
            for client in &mut clients {
                assert_eq!(client.ok([call.name(), "missing"]), Reply::Nil);
            }
        }
    }
}
