//! No `maxmemory-policy` restarts a sequence.

use testkit::{Client, Crowded, Reply, Server};

use crate::create;

fn on_every_sequence(client: &mut Client, name: &str) -> Vec<Reply> {
    client.pipeline((0..200).map(|n| format!("{name} serial:{n}")))
}

#[test]
fn sequences_survive_on_the_primary_and_its_replicas() {
    const ROUNDS: i64 = 3;
    for servers in Crowded::under_every_policy() {
        let policy = servers.policy;
        let mut client = servers.primary.client();
        on_every_sequence(&mut client, "SEQ.CREATE");
        assert_eq!(client.int("PTTL serial:0"), -1);
        for round in 1..=ROUNDS {
            servers.flood();
            for number in on_every_sequence(&mut client, "SEQ.NEXT") {
                assert_eq!(number, round, "{policy}");
            }
        }
        servers.assert_put_back_as_needed();
        for replica in &servers.replicas {
            replica.await_sync(&servers.primary);
            for info in on_every_sequence(&mut replica.client(), "SEQ.INFO") {
                assert_eq!(info.map()["counter"], ROUNDS, "{policy}");
            }
        }
    }
}

#[test]
fn a_sequence_counts_on_when_nothing_at_all_fits() {
    let trio = testkit::Trio::start();
    let mut client = trio.client();
    create(&mut client, "");
    client.ok("CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
    for expected in 1..=100 {
        assert_ne!(client.call("SEQ.CREATE serial"), 1);
        assert_eq!(client.int("SEQ.NEXT serial"), expected);
    }
    assert!(client.stat("put_back") > 0);
    client.ok("CONFIG SET maxmemory 0");
    trio.assert_same_digest();
}

#[test]
fn a_full_server_refuses_only_new_sequences() {
    let server = Server::start();
    let mut client = server.client();
    create(&mut client, "");
    client.ok("CONFIG SET maxmemory-policy noeviction maxmemory 1");
    assert!(client.error("SEQ.CREATE other").starts_with("OOM "));
    assert_eq!(client.int("SEQ.ADVANCE serial 5"), 5);
    assert_eq!(client.ok("SEQ.RANGE serial 2").ints(), [6, 7]);
}
