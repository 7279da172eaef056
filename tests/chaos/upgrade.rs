//! A rolling upgrade under load, from the module in `RELEASED_MODULE`. `make test-upgrade` builds it.

use fastrand::Rng;
use testkit::{Server, cmd, eventually, module_path, setting};

use crate::check::assert_contract_kept;
use crate::world::{Safety, World, clients, connect};

fn released() -> Server {
    let module = std::env::var("RELEASED_MODULE").expect("RELEASED_MODULE is set");
    Server::builder().module(module).start()
}

fn upgrade(server: &mut Server, primary: &Server, save: &str) {
    server.shutdown(save);
    let replicaof = format!("--replicaof 127.0.0.1 {}", primary.port());
    let restart = server.try_restart_with(|it| it.module(module_path()).args(&replicaof));
    restart.expect("the files load");
    server.await_sync(primary);
}

/// Returns how many recoveries that made.
fn fail_over(primary: &Server, replica: &Server) -> i64 {
    let recoveries = || {
        replica
            .client()
            .info("cacheguard")
            .int("cacheguard_recoveries")
    };
    let before = recoveries();
    let order = format!("FAILOVER TO 127.0.0.1 {}", replica.port());
    primary.client().ok(order);
    primary.await_sync(replica);
    recoveries() - before
}

fn full_syncs(primary: &Server) -> i64 {
    primary.client().info("stats").int("sync_full")
}

#[test]
#[ignore = "needs the released module"]
fn files_stream_and_dumps_of_the_release_load_whole_and_the_failover_is_free() {
    let rng = &mut Rng::with_seed(setting("CHAOS_SEED", 1));
    let (old, mut new) = (released(), released());
    new.replica_of(&old);
    let mut world = World::create(connect(&old), Safety::Default);
    world.is_upgrading = true;
    world.work_during(clients(&old), rng, || {
        world.await_progress();
        upgrade(&mut new, &old, "SAVE");
        world.await_progress();
    });
    assert_eq!(full_syncs(&old), 1, "it resumed from its own RDB");

    let mut source = old.client();
    let synced = old.start_replica();
    new.assert_agrees("a full sync and the stream", || synced.digest());
    assert_eq!(new.client().info("errorstats").0, [].into());
    let restored = Server::start();
    for key in source.ok("KEYS *").array() {
        let dump = source.ok(cmd!["DUMP", key.bytes()]);
        if !dump.is_nil() {
            restored
                .client()
                .ok(cmd!["RESTORE", key.bytes(), 0, dump.bytes()]);
        }
    }

    assert_eq!(fail_over(&old, &new), 0);
    world.work_during(clients(&new), rng, || world.await_progress());
    let mut old = old;
    upgrade(&mut old, &new, "SAVE");
    eventually("the gap is noticed", || old.log().contains("older release"));
    assert_eq!(fail_over(&new, &old), 1, "0.1.0 skipped the new records");
    world.work_during(clients(&old), rng, || world.await_progress());
    world.check_every_row(connect(&old));
    assert_contract_kept(&world.into_history());
}
