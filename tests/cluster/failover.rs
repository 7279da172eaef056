//! A shard's replica takes over.

use testkit::{Cluster, cmd, slot_of};

use crate::{assert_told_to_ask_again, park_waiters};

#[test]
fn a_planned_failover_is_free_and_any_other_is_a_recovery_of_that_shard_alone() {
    let mut cluster = Cluster::with_replicas();
    assert_ne!(cluster.owner(slot_of("t")), cluster.owner(slot_of("b")));
    let mut client = cluster.client();
    for line in [
        "SEQ.CREATE {t}serial",
        "GUARD.ADD {t}users 1",
        "GUARD.ADD {b}users 1",
        "GUARD.ARM {b}users",
        "GUARD.ARM {t}users",
    ] {
        client.ok(line);
    }
    let fence = client.ok("LOCK.ACQUIRE {t}job first 600000");
    for planned in [true, false] {
        client.ok("CACHE.INVALIDATE {t}row");
        let lease = client
            .ok("CACHE.LOCKGET {t}row LEASE 600000")
            .read()
            .token();
        let number = client.ok("SEQ.NEXT {t}serial").int();
        let old = cluster.owner(slot_of("t"));
        let waiters = park_waiters(&cluster.nodes[old]);
        cluster.settle();
        if planned {
            cluster.fail_over(old);
            waiters
                .map(|mut waiter| waiter.receive())
                .iter()
                .for_each(assert_told_to_ask_again);
        } else {
            cluster.kill(old);
            cluster.fail_over(old);
            cluster.restart(old);
        }
        let answer = if planned { "blocked" } else { "unguarded" };
        assert_eq!(client.ok("GUARD.CHECK {t}users ghost"), answer);
        assert_eq!(client.ok("GUARD.CHECK {b}users ghost"), "blocked");
        assert_eq!(
            client.ok(cmd!["CACHE.FILL", "{t}row", lease, "old"]),
            i64::from(planned)
        );
        let gap = client.ok("SEQ.NEXT {t}serial").int() - number - 1;
        assert_eq!(gap.signum(), i64::from(!planned));
        assert_eq!(client.ok("LOCK.ACQUIRE {t}job first 600000"), fence);
        cluster.assert_replicas_agree();
    }
}
