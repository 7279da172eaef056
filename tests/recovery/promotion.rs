//! Replicas that become primaries.

use testkit::{Port, Server, Trio, eventually};

use crate::scene::{Scene, connect};

/// Leaves the replica with what it has so far.
fn cut_off(replica: &Server, primary: &Server) -> Port {
    replica.await_sync(primary);
    let nobody = Port::reserve();
    let follow_nobody = format!("REPLICAOF 127.0.0.1 {}", nobody.number());
    replica.client().ok(follow_nobody);
    nobody
}

#[test]
fn a_promotion_with_writes_lost_breaks_no_promise() {
    let Trio { primary, replica } = Trio::start();
    let mut scene = Scene::set(&primary);
    let _nobody = cut_off(&replica, &primary);
    scene.write_more(&primary);
    assert_eq!(connect(&replica).ok("GUARD.CHECK users late"), "unguarded");
    replica.client().ok("REPLICAOF NO ONE");
    scene.assert_recovered_from_loss(&replica);

    primary.replica_of(&replica);
    assert_eq!(primary.digest(), replica.digest());
}

/// Sentinel promotes inside a transaction, and other clients' commands follow at once.
#[test]
fn a_promotion_takes_effect_before_the_next_command() {
    let primary = Server::start();
    Scene::set(&primary);
    let replica = primary.start_replica();
    let replies = connect(&replica).pipeline([
        "MULTI",
        "REPLICAOF NO ONE",
        "GUARD.CHECK users ghost",
        "EXEC",
        "SEQ.NEXT serial",
    ]);
    assert_eq!(replies[3].array()[1], "unguarded");
    assert!(replies[4].int() > 1_000_000);
}

#[test]
fn the_command_that_promotes_is_not_replicated() {
    let primary = Server::start();
    Scene::set(&primary);
    let replica = primary.start_replica();
    let last = replica.start_replica();
    replica.client().ok("REPLICAOF NO ONE");
    replica.client().ok("SET after 1");
    eventually("the write arrives", || {
        last.client().call("EXISTS after") == 1
    });
    assert_eq!(last.client().info("replication").text("role"), "slave");
    assert_eq!(last.digest(), replica.digest());
}

#[test]
fn an_old_primary_that_still_answers_repeats_no_number() {
    let primary = Server::start();
    let replica = primary.start_replica();
    let mut scene = Scene::set(&primary);
    replica.await_sync(&primary);
    replica.client().ok("REPLICAOF NO ONE");
    scene.write_more(&primary);
    scene.assert_recovered_from_loss(&replica);
}

#[test]
fn a_promotion_reaches_chained_replicas_and_the_aof() {
    let primary = Server::start();
    let middle = Trio::start();
    middle.primary.replica_of(&primary);
    let last = middle.replica.start_replica();
    let mut scene = Scene::set(&primary);
    let _nobody = cut_off(&middle.primary, &primary);
    scene.write_more(&primary);
    middle.client().ok("REPLICAOF NO ONE");
    scene.assert_recovered_from_loss(&middle.primary);

    // A full sync starts the AOF anew.
    eventually("the AOF is written", || {
        let info = middle.client().info("persistence");
        info.int("aof_rewrite_in_progress") + info.int("aof_rewrite_scheduled") == 0
    });
    middle.assert_same_digest();
    last.await_sync(&middle.replica);
    assert_eq!(last.digest(), middle.primary.digest());
    last.client().ok("REPLICAOF NO ONE");
    scene.assert_recovered_from_loss(&last);
}

#[test]
fn a_planned_failover_costs_nothing_there_and_back() {
    let Trio { primary, replica } = Trio::start();
    let mut scene = Scene::set(&primary);
    for (old, new) in [(&primary, &replica), (&replica, &primary)] {
        eventually("the replica is online", || {
            !old.client().call("FAILOVER").is_error()
        });
        eventually("the roles are swapped", || {
            new.client().info("replication").text("role") == "master"
        });
        scene.assert_untouched(new);
        old.await_sync(new);
        assert_eq!(old.digest(), new.digest());
    }
}

#[test]
fn a_replica_that_restarts_cleanly_as_a_primary_recovers() {
    let primary = Server::start();
    let mut replica = primary.start_replica();
    let mut scene = Scene::set(&primary);
    replica.await_sync(&primary);
    replica.shutdown("SAVE");
    scene.write_more(&primary);
    replica.restart();
    scene.assert_recovered_from_loss(&replica);
}

#[test]
fn a_replica_that_crashes_changes_nothing_for_its_primary_or_itself() {
    let primary = Server::start();
    let mut replica = Server::with(&format!("--replicaof 127.0.0.1 {}", primary.port()));
    let mut scene = Scene::set(&primary);
    replica.await_sync(&primary);
    replica.client().ok("SAVE");
    replica.restart();
    scene.assert_untouched(&primary);
    replica.await_sync(&primary);
    assert_eq!(replica.digest(), primary.digest());
}

/// As under Sentinel: the node starts as a primary, and is then told whom to follow.
#[test]
fn a_crashed_node_that_rejoins_as_a_replica_keeps_nothing_of_its_own_recovery() {
    let primary = Server::start();
    let mut replica = primary.start_replica();
    let mut scene = Scene::set(&primary);
    replica.await_sync(&primary);
    replica.client().ok("SAVE");
    replica.restart();
    replica.replica_of(&primary);
    scene.assert_untouched(&primary);
    replica.await_sync(&primary);
    assert_eq!(replica.digest(), primary.digest());
}

#[test]
fn a_lost_lock_is_withheld_and_the_next_fence_is_higher() {
    let primary = Server::start();
    let replica = primary.start_replica();
    let _nobody = cut_off(&replica, &primary);
    let first = primary.client().int("LOCK.ACQUIRE job first 600000");
    let mut client = replica.client();
    client.ok("REPLICAOF NO ONE");
    let careful = client.ok("LOCK.ACQUIRE job second 600000 QUARANTINE 600000");
    assert!(careful.is_nil());
    assert!(
        client
            .error("LOCK.ACQUIRE job second 600000")
            .starts_with("TRYAGAIN")
    );
    assert!(client.int("LOCK.ACQUIRE job second 600000 QUARANTINE 0") > first);
    assert_eq!(client.int("LOCK.RENEW job first 600000"), 0);
}

#[test]
fn a_lost_invalidation_leaves_no_hit() {
    let primary = Server::start();
    let replica = primary.start_replica();
    let mut writer = primary.client();
    writer.ok("CACHE.SET awaited old EX 600");
    writer.ok("CACHE.SET hasty old EX 600");
    writer.ok("CACHE.INVALIDATE awaited");
    assert_eq!(writer.int("WAIT 1 0"), 1);
    let _nobody = cut_off(&replica, &primary);
    writer.ok("CACHE.INVALIDATE hasty");

    let mut reader = replica.client();
    reader.ok("REPLICAOF NO ONE");
    assert_eq!(reader.read("CACHE.GET awaited").status, "miss");
    assert_eq!(
        reader.read("CACHE.GET hasty").pair(),
        ("stale", Some("old"))
    );
    assert_eq!(reader.read("CACHE.LOCKGET hasty NOSTALE").status, "load");
}
