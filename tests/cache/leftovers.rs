//! Placeholders, budget names and queues leave nothing behind.

use testkit::{Client, Clock, Server, eventually};

const KEYS: usize = 20_000;

fn await_nothing_left(client: &mut Client) {
    eventually("no key is left", || client.int("DBSIZE") == 0);
    for gauge in ["waiters", "queues", "leases", "budgets"] {
        eventually(&format!("no {gauge} are left"), || {
            client
                .info("cacheguard")
                .int(&format!("cacheguard_{gauge}"))
                == 0
        });
    }
}

#[test]
fn whatever_is_abandoned_ends_by_itself_and_frees_its_memory() {
    let clock = Clock::running();
    let server = Server::builder().clock(&clock).args("--hz 100").start();
    let used = || server.client().info("memory").int("used_memory");
    let before = used();
    let mut client = server.client();
    let lockget = |key| format!("CACHE.LOCKGET lease:{key} LEASE 600000 BUDGET name:{key} 1");
    let leases = client.pipeline((0..KEYS).map(lockget));
    client.pipeline(leases.iter().enumerate().map(|(key, lease)| {
        let token = lease.read().token();
        match key % 6 {
            0 => format!("CACHE.ABORT lease:{key} {token} BACKOFF 1000"),
            1 => format!("CACHE.ABSENT lease:{key} {token}"),
            2 => format!("CACHE.INVALIDATE lease:{key} SETTLE 1000 VERSION 1"),
            3 => format!("CACHE.BEGINWRITE lease:{key} 1000"),
            4 => format!("DEL lease:{key}"),
            _ => format!("CACHE.RENEW lease:{key} {token} 1000"),
        }
    }));
    assert!(used() - before > 2_000_000);
    clock.step(700_000);
    await_nothing_left(&mut client);
    drop(client);
    eventually("the memory is back", || used() - before < 500_000);
}

#[test]
fn a_burst_of_loads_frees_its_memory_while_another_load_goes_on() {
    let server = Server::with("--hz 100");
    let used = || server.client().info("memory").int("used_memory");
    server
        .client()
        .read("CACHE.LOCKGET slow LEASE 600000 BUDGET slow 1");
    let before = used();
    let mut client = server.client();
    let lockget = |key| format!("CACHE.LOCKGET {key} LEASE 600000 BUDGET {key} 1");
    let leases = client.pipeline((0..KEYS).map(lockget));
    let tokens = leases.iter().map(|lease| lease.read().token()).enumerate();
    client.pipeline(tokens.map(|(key, token)| format!("CACHE.ABORT {key} {token}")));
    drop(client);
    eventually("the memory is back", || used() - before < 500_000);
}

#[test]
fn waiters_that_time_out_or_disconnect_leave_no_queue() {
    let server = Server::start();
    let mut loader = server.client();
    let mut leavers = server.clients(100);
    let mut aborts = Vec::new();
    for (key, leaver) in leavers.iter_mut().enumerate() {
        let lease = loader.read(format!("CACHE.LOCKGET {key} LEASE 600000"));
        aborts.push(format!("CACHE.ABORT {key} {}", lease.token()));
        let brief = leaver.read(format!("CACHE.LOCKGET {key} WAIT 1"));
        assert_eq!(brief.status, "busy");
        leaver.send(format!("CACHE.LOCKGET {key} WAIT 600000"));
    }
    loader.await_blocked(leavers.len());
    assert_eq!(loader.info("cacheguard").int("cacheguard_queues"), 100);
    drop(leavers);
    loader.await_blocked(0);
    loader.pipeline(aborts);
    await_nothing_left(&mut loader);
}
