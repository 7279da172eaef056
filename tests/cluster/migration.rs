//! Slots that move while their keys are in use.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use testkit::{Clock, Cluster, Migration, Reply, Specimen, cmd, eventually, report_skip, slot_of};

use crate::{assert_told_to_ask_again, park_waiters};

/// Moves the slot of the keys tagged `{t}`, and returns the node that it left.
fn move_slot(cluster: &Cluster, how: Migration) -> usize {
    let slot = slot_of("t");
    let from = cluster.owner(slot);
    cluster.migrate(slot..=slot, cluster.other_primary(slot), how);
    from
}

fn await_empty(cluster: &Cluster, node: usize) {
    let mut client = cluster.nodes[node].client();
    eventually("the old owner keeps nothing", || {
        let info = client.info("cacheguard");
        let gauges = ["waiters", "queues", "locks", "bound_locks"];
        let left = gauges.map(|gauge| info.int(&format!("cacheguard_{gauge}")));
        left == [0; 4] && client.int("DBSIZE") == 0
    });
}

#[test]
fn every_type_and_state_arrives_unchanged() {
    let cluster = Cluster::with_replicas();
    let specimens = Specimen::create_all(&mut cluster.server_of("t").client(), "{t}");
    let mut client = cluster.server_of("t").client();
    client.ok("GUARD.CREATE {t}large CAPACITY 5000000");
    client.pipeline((0..5000).map(|item| format!("GUARD.ADD {{t}}large {item}")));
    let state = || {
        let mut client = cluster.server_of("t").client();
        let keys = specimens.iter().map(|specimen| specimen.key.as_str());
        let of = |key| {
            [
                client.ok(["DEBUG", "DIGEST-VALUE", key]),
                client.ok(["TYPE", key]),
            ]
        };
        keys.chain(["{t}large"]).map(of).collect::<Vec<_>>()
    };
    let before = state();
    for how in cluster.migrations() {
        let from = move_slot(&cluster, how);
        assert_eq!(state(), before, "{how:?}");
        await_empty(&cluster, from);
        cluster.assert_replicas_agree();
    }
}

#[test]
fn leases_locks_and_marks_move_with_their_slot_and_waiters_ask_again() {
    let cluster = Cluster::with_replicas();
    let mut client = cluster.client();
    client.ok("SEQ.CREATE {t}serial");
    for how in cluster.migrations() {
        let lease = client
            .ok("CACHE.LOCKGET {t}row LEASE 600000")
            .read()
            .token();
        let voided = client
            .ok("CACHE.LOCKGET {t}changed LEASE 600000")
            .read()
            .token();
        client.ok("CACHE.INVALIDATE {t}changed");
        let mark = client.ok("CACHE.BEGINWRITE {t}marked 600000").int();
        let fence = client.ok("LOCK.ACQUIRE {t}job first 600000").int();
        client.ok("CACHE.SET {t}outdated old");
        client.ok("CACHE.INVALIDATE {t}outdated VERSION 5");
        let number = client.ok("SEQ.NEXT {t}serial").int();
        let waiters = park_waiters(cluster.server_of("t"));

        let from = move_slot(&cluster, how);
        for mut waiter in waiters {
            assert_told_to_ask_again(&waiter.receive());
        }
        assert_eq!(client.ok("SEQ.NEXT {t}serial"), number + 1);
        assert_eq!(client.ok("CACHE.SET {t}outdated old VERSION 4"), 0);
        assert_eq!(client.ok("CACHE.GET {t}outdated").read().status, "miss");
        assert_eq!(
            client.ok(cmd!["CACHE.FILL", "{t}changed", voided, "old"]),
            0
        );
        assert_eq!(client.ok("CACHE.LOCKGET {t}marked").read().status, "busy");
        assert_eq!(client.ok(cmd!["CACHE.ENDWRITE", "{t}marked", mark]), 1);

        let [mut reader, mut second] = park_waiters(cluster.server_of("t"));
        assert_eq!(client.ok(cmd!["CACHE.FILL", "{t}row", lease, "v"]), 1);
        assert_eq!(reader.receive().read().pair(), ("hit", Some("v")));
        assert_eq!(client.ok("LOCK.RELEASE {t}job first"), 1);
        assert!(second.receive().int() > fence);
        client.ok("DEL {t}row {t}job {t}outdated");
        await_empty(&cluster, from);
        cluster.assert_replicas_agree();
    }
}

#[test]
fn a_key_that_has_left_is_never_granted_on_the_old_node() {
    let cluster = Cluster::start();
    let (slot, source) = (slot_of("t"), cluster.server_of("t"));
    let mut holder = source.client();
    holder.ok("CACHE.LOCKGET {t}row LEASE 600000");
    holder.ok("LOCK.ACQUIRE {t}job first 600000 BOUND");
    let waiters = park_waiters(source);

    let from = cluster.owner(slot);
    let mut half_done = cluster.begin_migration(slot, cluster.other_primary(slot));
    half_done.move_keys(&["{t}row", "{t}job"]);
    drop(holder);
    for mut waiter in waiters {
        assert_told_to_ask_again(&waiter.receive());
    }
    await_empty(&cluster, from);
    // The bond was with a connection to the old node, so only the ttl ends this lock now.
    let mut client = cluster.client();
    assert!(client.ok("LOCK.ACQUIRE {t}job second 1000").is_nil());
    assert_eq!(client.ok("CACHE.LOCKGET {t}row").read().status, "busy");
    half_done.finish();
}

#[test]
fn a_lock_that_has_moved_is_cleared_away_when_it_ends() {
    let clock = Clock::running();
    let cluster = Cluster::new(Cluster::options().clock(&clock), 0);
    for how in cluster.migrations() {
        cluster.client().ok("LOCK.ACQUIRE {t}job first 600000");
        move_slot(&cluster, how);
        let owner = cluster.owner(slot_of("t"));
        clock.step(600_000);
        await_empty(&cluster, owner);
        cluster.settle();
    }
}

#[test]
fn a_recovery_holds_for_objects_that_move_before_they_are_read() {
    let mut cluster = Cluster::new(
        Cluster::options().args("--appendonly yes --appendfsync always"),
        0,
    );
    let mut client = cluster.client();
    client.ok("GUARD.ADD {t}users 1");
    client.ok("SEQ.CREATE {t}serial");
    for how in cluster.migrations() {
        client.ok("GUARD.ARM {t}users");
        let number = client.ok("SEQ.NEXT {t}serial").int();
        cluster.restart(cluster.owner(slot_of("t")));
        move_slot(&cluster, how);
        assert_eq!(client.ok("GUARD.CHECK {t}users ghost"), "unguarded");
        assert!(client.ok("SEQ.NEXT {t}serial").int() > number + 1);

        // What arrives at a node is not touched by a recovery that the node went through before.
        client.ok("GUARD.ARM {t}users");
        cluster.restart(cluster.other_primary(slot_of("t")));
        move_slot(&cluster, how);
        assert_eq!(client.ok("GUARD.CHECK {t}users ghost"), "blocked");
    }
}

/// Takes the lock, draws a number and adds it to the guard. Returns the fence and the number.
fn work_under_the_lock(cluster: &Cluster, owner: usize, busy: &AtomicBool) -> Option<(i64, i64)> {
    let mut client = cluster.client();
    let fence = match client.call(format!("LOCK.ACQUIRE {{t}}job {owner} 600000 WAIT 600000")) {
        Reply::Int(fence) => fence,
        other => {
            assert_told_to_ask_again(&other);
            return None;
        }
    };
    assert!(!busy.swap(true, SeqCst), "two holders");
    let number = client.ok("SEQ.NEXT {t}serial").int();
    client.ok(cmd!["GUARD.ADD", "{t}users", number]);
    busy.store(false, SeqCst);
    assert_eq!(client.ok(format!("LOCK.RELEASE {{t}}job {owner}")), 1);
    Some((fence, number))
}

#[test]
fn a_slot_moves_under_load_with_one_holder_no_gap_and_no_lost_item() {
    let cluster = Cluster::with_replicas();
    let mut client = cluster.client();
    for line in [
        "SEQ.CREATE {t}serial",
        "GUARD.ADD {t}users 0",
        "GUARD.ARM {t}users",
    ] {
        client.ok(line);
    }
    let (busy, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    let done: BTreeSet<(i64, i64)> = thread::scope(|scope| {
        let mover = scope.spawn(|| {
            for how in cluster.migrations().into_iter().cycle().take(6) {
                let goal = rounds.load(SeqCst) + 30;
                eventually("the workers are at work", || rounds.load(SeqCst) >= goal);
                move_slot(&cluster, how);
            }
        });
        let mover = std::sync::Arc::new(mover);
        let workers = [1, 2, 3, 4].map(|owner| {
            let (cluster, busy, rounds, mover) = (&cluster, &busy, &rounds, mover.clone());
            scope.spawn(move || {
                let turns = (0..100_000).take_while(|_| !mover.is_finished());
                let done = turns.filter_map(|_| work_under_the_lock(cluster, owner, busy));
                done.inspect(|_| _ = rounds.fetch_add(1, SeqCst))
                    .collect::<Vec<_>>()
            })
        });
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    });

    // In the order of their fences, the holders drew 1, 2, 3 and so on.
    for ((_, number), expected) in done.into_iter().zip(1..) {
        assert_eq!(number, expected);
        assert_eq!(client.ok(cmd!["GUARD.CHECK", "{t}users", number]), "pass");
    }
    cluster.assert_replicas_agree();
}

/// The sleep makes the server's check for redirections fall due in the loop turn of the release.
#[test]
fn a_waiter_woken_as_its_slot_leaves_gets_one_reply_and_no_unseen_grant() {
    let cluster = Cluster::start();
    let (slot, server) = (slot_of("t"), cluster.server_of("t"));
    let mut admin = server.client();
    admin.ok("CONFIG SET hz 100");
    admin.ok("CACHE.LOCKGET {t}row LEASE 600000");
    admin.ok("LOCK.ACQUIRE {t}job first 600000");
    let [mut reader, mut second] = park_waiters(server);
    admin.pipeline([
        "CACHE.SET {t}row v",
        "LOCK.RELEASE {t}job first",
        &format!("CLUSTER DELSLOTS {slot}"),
        "DEBUG SLEEP 0.15",
    ]);
    let was_granted = !second.receive().is_error();
    reader.receive();
    assert_eq!([reader.call("PING"), second.call("PING")], ["PONG"; 2]);
    admin.call(format!("CLUSTER ADDSLOTS {slot}"));
    eventually("the lock is held only if its holder was told", || {
        admin.call("LOCK.INFO {t}job").is_nil() != was_granted
    });
}

#[test]
fn a_grant_by_a_timer_during_an_atomic_migration_moves_too() {
    let cluster = Cluster::start();
    if !cluster.migrations().contains(&Migration::Atomic) {
        return report_skip("this server has no atomic slot migration");
    }
    let mut admin = cluster.server_of("t").client();
    let lease = admin.read("CACHE.LOCKGET {t}row LEASE 600000").token();
    admin.ok("LOCK.ACQUIRE {t}job first 600000");
    let [mut reader, mut second] = park_waiters(cluster.server_of("t"));
    admin.ok("CONFIG SET rdb-key-save-delay 900000");
    let (lease, fence) = thread::scope(|scope| {
        scope.spawn(|| move_slot(&cluster, Migration::Atomic));
        eventually("the snapshot has begun", || {
            admin.info("stats").int("total_forks") > 0
        });
        admin.ok(cmd!["CACHE.RENEW", "{t}row", lease, 1]);
        admin.ok("LOCK.RENEW {t}job first 1");
        (reader.receive().read().token(), second.receive())
    });
    let mut client = cluster.client();
    assert_eq!(client.ok("LOCK.INFO {t}job").map()["token"], fence);
    assert_eq!(client.ok(cmd!["CACHE.FILL", "{t}row", lease, "v"]), 1);
}
