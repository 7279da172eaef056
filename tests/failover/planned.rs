//! Failovers that only look planned are recoveries.

use testkit::{Client, Cluster, Server, Trio, eventually, slot_of};

const SCENE: &str = "GUARD.ADD {t}users 1; GUARD.ARM {t}users";

fn await_promotion(replica: &Server) -> Client {
    let mut client = replica.client();
    eventually("it is promoted", || {
        client.info("replication").text("role") == "master"
    });
    client
}

#[track_caller]
fn assert_recovered(client: &mut Client, recovered: bool) {
    assert_eq!(client.stat("recoveries"), i64::from(recovered));
    assert_eq!(
        client.ok("GUARD.CHECK {t}users ghost"),
        if recovered { "unguarded" } else { "blocked" }
    );
}

#[test]
fn a_forced_failover_to_a_replica_that_lacks_writes_is_a_recovery() {
    let trio = Trio::start();
    let mut client = trio.client();
    client.run_recipe(SCENE);
    trio.sync();
    // The replica stays linked, but applies nothing.
    trio.replica.client().ok("CLIENT PAUSE 60000 WRITE");
    trio.replica.pause();
    client.ok(testkit::cmd!["SET", "large", vec![b'x'; 30 << 20]]);
    client.ok("GUARD.ADD {t}users 2");
    client.ok(format!(
        "FAILOVER TO 127.0.0.1 {} TIMEOUT 1 FORCE",
        trio.replica.port()
    ));
    eventually("the primary steps down", || {
        client.info("replication").text("role") == "slave"
    });
    trio.replica.resume();
    trio.replica.client().ok("CLIENT UNPAUSE");
    let mut heir = await_promotion(&trio.replica);
    let lost_the_add = heir.int("GUARD.EXISTS {t}users 2") == 0;
    assert!(lost_the_add, "the test has lost nothing");
    assert_recovered(&mut heir, true);
}

#[test]
fn a_forced_cluster_failover_is_a_recovery_even_after_a_plain_request() {
    for orders in [
        &["CLUSTER FAILOVER TAKEOVER"][..],
        &["CLUSTER FAILOVER", "CLUSTER FAILOVER FORCE"],
    ] {
        let cluster = Cluster::with_replicas();
        cluster.server_of("t").client().run_recipe(SCENE);
        cluster.settle();
        let heir = &cluster.nodes[cluster.replica_of(cluster.owner(slot_of("t")))];
        heir.client().pipeline(orders);
        await_promotion(heir);
        cluster.settle();
        assert_recovered(&mut heir.client(), true);
    }
}

#[test]
fn a_handover_is_free_only_if_it_is_confirmed_in_time() {
    for (steps, recovered) in [
        (
            "CACHEGUARD.HANDOVER BEGIN 60000; REPLICAOF NO ONE; CACHEGUARD.HANDOVER END",
            false,
        ),
        (
            "CACHEGUARD.HANDOVER BEGIN 60000; CACHEGUARD.HANDOVER END; REPLICAOF NO ONE",
            true,
        ),
        (
            "CACHEGUARD.HANDOVER BEGIN 1; DEBUG SLEEP 0.01; REPLICAOF NO ONE",
            true,
        ),
        (
            "CACHEGUARD.HANDOVER BEGIN 300; REPLICAOF NO ONE; DEBUG SLEEP 0.31; CACHEGUARD.HANDOVER END",
            true,
        ),
    ] {
        let trio = Trio::start();
        trio.client().run_recipe(SCENE);
        trio.sync();
        let mut heir = trio.replica.client();
        heir.run_recipe(steps);
        assert_recovered(&mut heir, recovered);
        assert!(
            heir.error("CACHEGUARD.HANDOVER BEGIN 1000")
                .contains("only a replica")
        );
    }
}

#[test]
fn a_handover_that_nobody_confirms_ends_in_a_recovery() {
    let trio = Trio::start();
    trio.client().run_recipe(SCENE);
    trio.sync();
    let mut heir = trio.replica.client();
    heir.pipeline(["CACHEGUARD.HANDOVER BEGIN 300", "REPLICAOF NO ONE"]);
    eventually("the time is up", || heir.stat("recoveries") == 1);
    assert_recovered(&mut heir, true);
}

#[test]
fn a_cluster_failover_is_a_recovery_once_the_old_primary_may_write_again() {
    let cluster = Cluster::with_replicas();
    cluster.server_of("t").client().run_recipe(SCENE);
    cluster.settle();
    let owner = cluster.owner(slot_of("t"));
    let heir = &cluster.nodes[cluster.replica_of(owner)];
    let voters = cluster
        .primaries()
        .into_iter()
        .filter(|&node| node != owner);
    let voters: Vec<_> = voters.map(|node| &cluster.nodes[node]).collect();
    voters.iter().for_each(|node| node.pause());
    heir.client().ok("CLUSTER FAILOVER");
    eventually("it has the paused primary's writes", || {
        heir.log().contains("manual failover can start")
    });
    cluster.nodes[owner].pause();
    voters.iter().for_each(|node| node.resume());
    let mut client = await_promotion(heir);
    // The old primary lifts its pause after five seconds.
    client.run_recipe("DEBUG SLEEP 4.6; CACHEGUARD.HANDOVER END");
    cluster.nodes[owner].resume();
    assert_recovered(&mut client, true);
}
