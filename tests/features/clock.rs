//! A clock that jumps ahead and is set right again leaves the tokens ahead of the time.

use testkit::{Clock, Server, cmd};

const DAY_MS: i64 = 86_400_000;

/// Returns the fence of a lock that was taken and released while the clock was ahead.
fn after_a_jump(clock: &Clock) -> (Server, i64) {
    let server = Server::builder().clock(clock).start();
    let mut client = server.client();
    clock.step(DAY_MS);
    let fence = client.int("LOCK.ACQUIRE job me 1000");
    client.ok("LOCK.RELEASE job me");
    clock.step(-DAY_MS);
    (server, fence)
}

#[test]
fn its_locks_and_leases_still_migrate() {
    let clock = Clock::running();
    let ((source, _), target) = (after_a_jump(&clock), Server::start());
    let mut client = source.client();
    let fence = client.int("LOCK.ACQUIRE job me 600000");
    client.read("CACHE.LOCKGET row").token();
    client.ok(cmd![
        "MIGRATE",
        "127.0.0.1",
        target.port(),
        "",
        0,
        60_000,
        "KEYS",
        "job",
        "row"
    ]);
    assert_eq!(target.client().int("LOCK.RELEASE job me"), 1);
    assert!(target.client().int("LOCK.ACQUIRE job next 1000") > fence);
}

#[test]
fn its_fences_still_rise_after_a_crash() {
    let clock = Clock::running();
    let (mut server, fence) = after_a_jump(&clock);
    server.client().ok("SAVE");
    server.restart();
    assert!(server.client().int("LOCK.ACQUIRE job me 1000 QUARANTINE 0") > fence);
}

#[test]
fn its_fences_still_rise_on_a_later_replica_that_missed_some() {
    let clock = Clock::running();
    let (primary, _) = after_a_jump(&clock);
    let replica = primary.start_replica();
    primary.client().ok("SET synced 1");
    replica.await_sync(&primary);
    replica.client().ok("REPLICAOF NO ONE");
    let lost = primary.client().int("LOCK.ACQUIRE job me 1000");
    assert!(
        replica
            .client()
            .int("LOCK.ACQUIRE job me 1000 QUARANTINE 0")
            > lost
    );
}
