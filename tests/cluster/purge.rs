//! One `CACHE.PURGE` for a whole cluster.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use testkit::{Clock, Cluster, ClusterClient, Server, cmd, eventually, slot_of};

fn keys() -> impl Iterator<Item = String> {
    (0..30).map(|n| format!("page:{n}"))
}

fn store_everywhere(client: &mut ClusterClient) {
    keys().for_each(|key| assert_eq!(client.ok(format!("CACHE.SET {key} v TAGS 1 t")), 1));
}

fn hits(client: &mut ClusterClient) -> usize {
    keys()
        .filter(|key| client.ok(["CACHE.GET", key]).read().status == "hit")
        .count()
}

#[test]
fn a_purge_on_any_primary_reaches_every_node_and_subscriber() {
    let cluster = Cluster::with_replicas();
    let mut client = cluster.client();
    let mut subscribers = Vec::from_iter(cluster.nodes.iter().map(Server::client));
    for subscriber in &mut subscribers {
        subscriber.ok("SUBSCRIBE cacheguard:purges");
    }
    for primary in cluster.primaries() {
        store_everywhere(&mut client);
        let hash = client.ok("CACHE.GET page:0 WITHTAGS").array()[3].array()[0].text();
        let raced = client
            .ok(format!("CACHE.LOCKGET raced:{primary}"))
            .read()
            .token();
        assert_eq!(hits(&mut client), 30);
        assert_eq!(
            cluster.nodes[primary].client().resp3().ok("CACHE.PURGE t"),
            "OK"
        );
        assert_eq!(hits(&mut client), 0);
        assert_eq!(
            client.ok(format!("CACHE.FILL raced:{primary} {raced} old TAGS 1 t")),
            0
        );
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.receive().array()[2].text(), hash);
        }
        cluster.assert_replicas_agree();
    }
    let mut direct = cluster.nodes[0].client();
    let replies = direct.pipeline(["MULTI", "CACHE.PURGE t", "EXEC"]);
    assert!(replies[2].array()[0].error().contains("MULTI"));
}

#[test]
fn a_primary_that_does_not_confirm_is_named() {
    let cluster = Cluster::new(Cluster::options().args("--cluster-node-timeout 60000"), 0);
    let (mut direct, silent) = (cluster.nodes[0].client(), &cluster.nodes[2]);
    silent.client().ok("CLIENT PAUSE 600000 WRITE");
    let error = direct.error("CACHE.PURGE t");
    let node = format!("127.0.0.1:{} ({})", silent.port(), cluster.id(2));
    assert_eq!(
        error,
        format!("TRYAGAIN the purge was not confirmed by {node}")
    );

    let id = direct.int("CLIENT ID");
    let (mut other, mut leaver) = (cluster.nodes[0].client(), cluster.nodes[0].client());
    other.ok("CONFIG SET maxmemory-clients 100mb");
    if !silent.is_valkey() {
        leaver = leaver.resp3();
        leaver.ok("SUBSCRIBE cacheguard:purges");
    }
    leaver.send("CACHE.PURGE t");
    direct.send("CACHE.PURGE t");
    other.await_blocked(2);
    drop(leaver);
    other.ok(cmd!["CLIENT", "UNBLOCK", id]);
    assert!(direct.receive().error().starts_with("TRYAGAIN"));

    silent.client().ok("CLIENT UNPAUSE");
    assert_eq!(direct.ok("CACHE.PURGE t"), "OK");
}

#[test]
fn a_stalled_node_that_is_importing_its_first_slot_is_not_excused() {
    let cluster = Cluster::start();
    let (source, fresh) = (cluster.server_of("k"), Cluster::options().start());
    let (mut client, id) = (source.client(), fresh.client().text("CLUSTER MYID"));
    let state_on = |node: &Server| {
        let nodes = node.client().text("CLUSTER NODES");
        nodes
            .lines()
            .find(|line| line.starts_with(&id))
            .unwrap_or("")
            .to_owned()
    };
    for node in &cluster.nodes {
        node.client()
            .ok(format!("CLUSTER MEET 127.0.0.1 {}", fresh.port()));
        eventually("it has joined", || state_on(node).contains("master"));
    }
    client.ok(format!("CLUSTER SETSLOT {} MIGRATING {id}", slot_of("k")));
    fresh.pause();
    let other = &cluster.nodes[cluster.other_primary(slot_of("k"))];
    for node in [source, other] {
        eventually("it is taken for failing", || {
            state_on(node).contains("fail")
        });
    }
    assert!(client.error("CACHE.PURGE t").contains(&id));
    assert!(
        other
            .client()
            .error("CACHE.PURGE t")
            .starts_with("TRYAGAIN")
    );
    client.ok(format!("CLUSTER SETSLOT {} STABLE", slot_of("k")));
    assert_eq!(other.client().ok("CACHE.PURGE t"), "OK");
    fresh.resume();
}

#[test]
fn purges_go_on_after_a_failover_that_leaves_a_dead_primary_listed() {
    let mut cluster = Cluster::with_replicas();
    let (asked, dead) = (cluster.primaries()[0], cluster.primaries()[1]);
    let mut client = cluster.client();
    store_everywhere(&mut client);
    cluster.fail_over(cluster.primaries()[2]);
    let mut direct = cluster.nodes[asked].client();
    assert_eq!(direct.ok("CACHE.PURGE t"), "OK");
    assert_eq!(hits(&mut client), 0);

    cluster.kill(dead);
    cluster.fail_over(dead);
    eventually("a purge is confirmed", || {
        direct.call("CACHE.PURGE t") == "OK"
    });
}

/// The source's tokens are far ahead, and the entry reaches the target between the two nodes' turns.
#[test]
fn an_entry_cannot_slip_past_a_purge_by_moving_from_a_faster_clock() {
    let clock = Clock::running();
    let cluster = Cluster::new(Cluster::options().args("--cluster-node-timeout 60000"), 0);
    let ahead = Server::builder().clock(&clock).start();
    clock.step(3_600_000);
    ahead.client().ok("CACHE.SET k old PERSIST TAGS 1 t");
    let dump = ahead.client().bytes("DUMP k");
    let slot = slot_of("k");
    let (source, target) = (
        cluster.server_of("k"),
        &cluster.nodes[cluster.other_primary(slot)],
    );
    source.client().ok(cmd!["RESTORE", "k", 0, dump.clone()]);
    let _moving = cluster.begin_migration(slot, cluster.other_primary(slot));

    source.client().ok("CLIENT PAUSE 600000 WRITE");
    let (mut purger, mut importer) = (target.client(), target.client());
    purger.send("CACHE.PURGE t");
    importer.await_blocked(1);
    importer.pipeline([cmd!["ASKING"], cmd!["RESTORE", "k", 0, dump]]);
    source.client().ok("CLIENT UNPAUSE");
    assert_eq!(purger.receive(), "OK");
    assert_eq!(
        importer.pipeline(["ASKING", "CACHE.GET k"])[1]
            .read()
            .status,
        "miss"
    );
}

#[test]
fn no_page_outlives_a_purge_while_its_slot_migrates() {
    let cluster = Cluster::with_replicas();
    let (slot, is_done, rounds) = (slot_of("t"), AtomicBool::new(false), AtomicUsize::new(0));
    let pages = || keys().map(|key| format!("{{t}}{key}"));
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut client = cluster.client();
            let mut primaries = Vec::from_iter(
                cluster
                    .primaries()
                    .into_iter()
                    .map(|node| cluster.nodes[node].client()),
            );
            for round in (0..100_000).take_while(|_| !is_done.load(SeqCst)) {
                pages().for_each(|page| {
                    assert_eq!(client.ok(format!("CACHE.SET {page} v TAGS 1 t")), 1)
                });
                let raced = client.ok("CACHE.LOCKGET {t}raced").read().token();
                eventually("it is confirmed", || {
                    primaries[round % 3].call("CACHE.PURGE t") == "OK"
                });
                assert_eq!(
                    client.ok(format!("CACHE.FILL {{t}}raced {raced} old TAGS 1 t")),
                    0
                );
                pages().for_each(|page| {
                    assert_eq!(client.ok(["CACHE.GET", &page]).read().status, "miss")
                });
                rounds.fetch_add(1, SeqCst);
            }
        });
        for how in cluster.migrations().repeat(3) {
            let seen = rounds.load(SeqCst);
            eventually("the writer goes on", || {
                rounds.load(SeqCst) > seen || writer.is_finished()
            });
            cluster.migrate(slot..=slot, cluster.other_primary(slot), how);
        }
        is_done.store(true, SeqCst);
    });
    cluster.assert_replicas_agree();
}

#[test]
fn a_budget_hands_its_slot_to_a_key_of_another_hash_slot_unless_that_has_left() {
    let cluster = Cluster::start();
    let node = cluster.server_of("t");
    let mut here = keys().filter(|key| cluster.server_of(key).port() == node.port());
    let (first, second) = (here.next().unwrap(), here.next().unwrap());
    let [mut loader, mut leaving, mut staying] = [(); 3].map(|()| node.client());
    let token = loader
        .read(format!("CACHE.LOCKGET {first} BUDGET db 1 LEASE 600000"))
        .token();
    leaving.send("CACHE.LOCKGET {t}row BUDGET db 1 WAIT 600000");
    loader.await_blocked(1);
    staying.send(format!("CACHE.LOCKGET {second} BUDGET db 1 WAIT 600000"));
    loader.await_blocked(2);
    let _moving = cluster.begin_migration(slot_of("t"), cluster.other_primary(slot_of("t")));

    loader.ok(cmd!["CACHE.FILL", first, token, "v"]);
    crate::assert_told_to_ask_again(&leaving.receive());
    let token = staying.receive().read().token();
    assert_eq!(staying.int(cmd!["CACHE.FILL", second, token, "v"]), 1);
    assert_eq!(loader.int("DBSIZE"), 2);
}
