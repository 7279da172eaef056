//! Slots that move with keys in several databases, or with keys of one command on two nodes.

use testkit::{Cluster, Migration, Server, report_skip, slot_of};

#[test]
fn valkeys_import_of_a_slot_with_keys_in_two_databases_is_a_recovery() {
    let probe = Server::start();
    if !probe.is_valkey() || probe.version() < (9, 0) {
        return report_skip("only Valkey 9 has several databases in a cluster");
    }
    let cluster = Cluster::new(Cluster::options().args("--cluster-databases 2"), 0);
    let slot = slot_of("t");
    cluster
        .server_of("t")
        .client()
        .run_recipe("GUARD.ADD {t}users 1; GUARD.ARM {t}users");
    for (recoveries, answer) in [(0, "blocked"), (1, "unguarded")] {
        cluster.migrate(slot..=slot, cluster.other_primary(slot), Migration::Atomic);
        let mut client = cluster.server_of("t").client();
        assert_eq!(client.ok("GUARD.CHECK {t}users ghost"), answer);
        assert_eq!(client.stat("recoveries"), recoveries);
        client.run_recipe("SELECT 1; SET {t}other 1");
    }
}

#[test]
fn no_key_is_created_beside_one_that_has_already_moved() {
    let cluster = Cluster::start();
    let slot = slot_of("t");
    let mut source = cluster.server_of("t").client();
    source.run_recipe("LOCK.ACQUIRE {t}a first 1; LOCK.ACQUIRE {t}b first 600000; CACHE.SET {t}x v; CACHE.LOCKGET {t}y");
    source.ok("LOCK.MACQUIRE 1 {t}c second 600000");
    let mut half_done = cluster.begin_migration(slot, cluster.other_primary(slot));
    half_done.move_keys(&["{t}b", "{t}y"]);
    for line in [
        "LOCK.MACQUIRE 2 {t}c {t}b second 600000",
        "CACHE.MLOCKGET 2 {t}x {t}y",
    ] {
        let error = source.error(line);
        assert!(
            error.starts_with("TRYAGAIN") || error.starts_with("ASK"),
            "{line}: {error}"
        );
    }
}
