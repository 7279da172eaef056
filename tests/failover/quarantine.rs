//! Free locks after a recovery.

use testkit::Server;

use crate::{MARGIN_MS, pair, promote};

#[test]
fn a_free_lock_is_withheld_for_its_ttl_or_the_margin() {
    let (clock, primary, replica) = pair();
    let fence = primary.client().int("LOCK.ACQUIRE held first 600000");
    let mut client = promote(&replica, &primary);
    for line in [
        "LOCK.ACQUIRE a me 5000",
        "LOCK.ACQUIRE a me 5000 SHARED",
        "LOCK.MACQUIRE 2 a b me 5000",
    ] {
        let error = client.error(line);
        assert!(
            error.starts_with("TRYAGAIN") && error.contains("5000 ms"),
            "{error}"
        );
    }
    assert!(client.ok("LOCK.ACQUIRE held rival 5000").is_nil());
    assert_eq!(client.int("LOCK.ACQUIRE held first 600000"), fence);
    client.int("LOCK.MACQUIRE 2 c d me 5000 QUARANTINE 0");

    clock.step(5_000);
    client.int("LOCK.ACQUIRE a me 5000");
    assert!(
        client
            .error("LOCK.ACQUIRE b me 600000")
            .contains("55000 ms")
    );
    clock.step(MARGIN_MS - 5_000);
    client.int("LOCK.ACQUIRE b me 600000");
}

#[test]
fn wait_waits_it_out_in_order_and_never_ends_in_nil() {
    let (clock, primary, replica) = pair();
    let mut client = promote(&replica, &primary);
    primary.replica_of(&replica);
    let mut waiters = replica.clients(3);
    for (index, (waiter, wait_ms)) in waiters
        .iter_mut()
        .zip([1_000, 600_000, 600_000])
        .enumerate()
    {
        waiter.send(format!("LOCK.ACQUIRE job {index} 5000 WAIT {wait_ms}"));
        client.await_blocked(index + 1);
    }
    clock.step(1_000);
    assert!(waiters[0].receive().error().starts_with("TRYAGAIN"));
    clock.step(4_000);
    let fence = waiters[1].receive().int();
    assert_eq!(client.int("LOCK.RELEASE job 1"), 1);
    assert!(waiters[2].receive().int() > fence);
    primary.await_sync(&replica);
    assert_eq!(primary.digest(), replica.digest());
}

#[test]
fn a_crash_withholds_locks_though_the_snapshot_had_none() {
    let mut server = Server::start();
    server.client().run_recipe(
        "LOCK.ACQUIRE job me 600000; LOCK.RELEASE job me; SAVE; LOCK.ACQUIRE job lost 600000",
    );
    server.restart();
    assert!(
        server
            .client()
            .error("LOCK.ACQUIRE job rival 600000")
            .starts_with("TRYAGAIN")
    );
    server.shutdown("SAVE");
}

#[test]
fn a_server_that_never_used_the_module_starts_without_a_quarantine() {
    let mut server = Server::start();
    server.client().run_recipe("SET plain 1; SAVE");
    server.restart();
    server.client().int("LOCK.ACQUIRE job me 600000");
}
