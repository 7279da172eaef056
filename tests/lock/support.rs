//! What the lock tests share.

use testkit::{Client, Command, Reply, Server};

/// A ttl or a wait, in milliseconds, that no test outlasts.
pub const LONG: i64 = 600_000;

/// A new connection that has sent `command` and is parked behind all earlier ones.
#[track_caller]
pub fn park(server: &Server, command: impl Command) -> Client {
    let mut client = server.client();
    let parked = client.info("clients").int("blocked_clients");
    client.send(command);
    server.client().await_blocked(parked as usize + 1);
    client
}

/// Parks `owner` in the queue of the lock `door`.
#[track_caller]
pub fn line_up(server: &Server, owner: &str, options: &str) -> Client {
    let command = format!("LOCK.ACQUIRE door {owner} {LONG} WAIT {LONG} {options}");
    park(server, command)
}

/// Asks for the lock `door` without waiting.
#[track_caller]
pub fn take(client: &mut Client, owner: &str, options: &str) -> Reply {
    client.call(format!("LOCK.ACQUIRE door {owner} {LONG} {options}"))
}

#[track_caller]
pub fn release(client: &mut Client, owner: &str) {
    assert_eq!(client.int(["LOCK.RELEASE", "door", owner]), 1, "{owner}");
}

/// One field of `LOCK.INFO door`.
#[track_caller]
pub fn door(client: &mut Client, field: &str) -> Reply {
    client.map("LOCK.INFO door")[field].clone()
}

/// The holders and the waiters of `door`.
#[track_caller]
pub fn crowd(client: &mut Client) -> (i64, i64) {
    let info = client.map("LOCK.INFO door");
    (info["holders"].int(), info["waiters"].int())
}

/// Closes a connection, and waits until the server has noticed.
#[track_caller]
pub fn hang_up(client: Client, observer: &mut Client) {
    let address = client.stream().local_addr().expect("an open socket");
    drop(client);
    testkit::eventually("the server drops the connection", || {
        let list = observer.text("CLIENT LIST");
        !list.contains(&format!(" addr={address} "))
    });
}

/// Waits until the module keeps no record of any lock or waiter.
#[track_caller]
pub fn await_nothing_tracked(client: &mut Client) {
    testkit::eventually("the module tracks no lock", || {
        ["locks", "bound_locks", "waiters", "queues"]
            .iter()
            .all(|field| client.stat(field) == 0)
    });
}
