//! The cluster harness, on servers without the module.

use testkit::{Cluster, slot_of};

fn cluster(replicas_each: usize) -> Cluster {
    Cluster::new(Cluster::options().without_module(), replicas_each)
}

#[test]
fn the_client_follows_a_key_through_every_kind_of_migration() {
    let cluster = cluster(0);
    let mut client = cluster.client();
    let slot = slot_of("a{tag}");
    let server_says = client.ok("CLUSTER KEYSLOT a{tag}");
    assert_eq!(server_says, i64::from(slot));
    client.ok("SET a{tag} v");

    let mut half_done = cluster.begin_migration(slot, cluster.other_primary(slot));
    half_done.move_keys(&["a{tag}"]);
    assert_eq!(client.ok("GET a{tag}"), "v");
    half_done.finish();

    for how in cluster.migrations() {
        let to = cluster.other_primary(slot);
        cluster.migrate(slot..=slot, to, how);
        assert_eq!(cluster.nodes[to].client().ok("GET a{tag}"), "v");
        assert_eq!(client.ok("GET a{tag}"), "v");
    }
}

#[test]
fn a_replica_takes_over_by_agreement_and_after_a_kill() {
    let mut cluster = cluster(1);
    let mut client = cluster.client();
    client.ok("SET k v");
    let first = cluster.owner(slot_of("k"));
    let second = cluster.fail_over(first);
    assert_eq!(cluster.owner(slot_of("k")), second);

    cluster.kill(second);
    assert_eq!(cluster.fail_over(second), first);
    assert_eq!(client.ok("GET k"), "v");
    cluster.restart(second);
    assert_eq!(cluster.primary_of(second), Some(first));
    cluster.assert_replicas_agree();
}
