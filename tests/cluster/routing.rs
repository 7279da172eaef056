//! Every command goes where its declared keys are.

use testkit::{Call, Cluster, Reply, slot_of};

fn tagged(role: &str) -> String {
    format!("{{t}}{role}")
}

#[test]
fn every_command_routes_by_its_keys() {
    let cluster = Cluster::with_replicas();
    let slot = slot_of("t");
    let owner = &cluster.nodes[cluster.owner(slot)];
    let mut stranger = cluster.nodes[cluster.other_primary(slot)].client();
    let moved = format!("MOVED {slot} 127.0.0.1:{}", owner.port());
    let mut client = owner.client();
    for call in Call::all() {
        let words = call.words(1, tagged);
        assert_eq!(stranger.error(&words), moved, "{call:?}");

        let get_keys = [
            vec![b"COMMAND".to_vec(), b"GETKEYS".to_vec()],
            words.clone(),
        ]
        .concat();
        let mut declared: Vec<_> = client
            .ok(get_keys)
            .array()
            .iter()
            .map(Reply::text)
            .collect();
        let mut expected: Vec<_> = call.roles().map(tagged).collect();
        declared.sort();
        expected.sort();
        assert_eq!(declared, expected, "{call:?}");

        let reply = format!("{:?}", client.call(&words));
        assert!(
            !reply.contains("MOVED") && !reply.contains("SLOT"),
            "{call:?}: {reply}"
        );
    }
    assert_eq!(
        client.call("DBSIZE"),
        client.call(format!("CLUSTER COUNTKEYSINSLOT {slot}"))
    );
    cluster.assert_replicas_agree();
}

#[test]
fn keys_of_two_slots_are_refused_even_on_one_node() {
    let cluster = Cluster::start();
    let (home, away) = ("b", "f");
    assert_eq!(cluster.owner(slot_of(home)), cluster.owner(slot_of(away)));
    let mut client = cluster.server_of(home).client();
    for call in Call::all().filter(|call| call.roles().count() > 1) {
        for stray in call.roles() {
            let tag = |role: &str| if role == stray { away } else { home };
            let error = client.error(call.words(1, |role| format!("{{{}}}{role}", tag(role))));
            assert!(error.starts_with("CROSSSLOT"), "{call:?}: {error}");
        }
    }
    assert_eq!(client.int("DBSIZE"), 0);
}

#[test]
fn a_replica_serves_reads_and_blocks_nothing() {
    let cluster = Cluster::with_replicas();
    let mut client = cluster.client();
    for line in [
        "GUARD.ADD {t}users 1",
        "GUARD.ARM {t}users",
        "CACHE.SET {t}1 v",
    ] {
        client.ok(line);
    }
    cluster.settle();
    let replica = cluster.replica_of(cluster.owner(slot_of("t")));
    let mut reader = cluster.nodes[replica].client();
    reader.ok("READONLY");
    assert_eq!(
        reader.read("GUARD.GET {t}users {t}1 1").pair(),
        ("hit", Some("v"))
    );
    assert_eq!(reader.read("GUARD.GET {t}users {t}2 2").status, "unguarded");
    assert!(reader.error("CACHE.LOCKGET {t}1").starts_with("MOVED"));
}
