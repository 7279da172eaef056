//! `cacheguard failover`, while a client writes.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use testkit::{Client, Cluster, Sentinels, Server, eventually};

use super::{cacheguard, expect};

/// Makes one of each object, all in the slot of `t`.
fn populate(server: &Server) {
    let mut redis = server.client();
    for command in [
        "SEQ.CREATE {t}orders",
        "GUARD.ADD {t}users 0",
        "GUARD.ARM {t}users",
        "CACHE.SET {t}price 5 PERSIST",
        "LOCK.ACQUIRE {t}job holder 600000",
    ] {
        redis.ok(command);
    }
}

/// Offers each write to the old primary first, for as long as it runs.
struct Writer {
    ports: [u16; 2],
    clients: [Option<Client>; 2],
}

impl Writer {
    /// The reply of the first server that takes the command.
    fn write(&mut self, command: &str) -> testkit::Reply {
        testkit::eventually_some("a server takes the write", || {
            (0..2).find_map(|server| {
                let client = &mut self.clients[server];
                let connected = client
                    .take()
                    .or_else(|| Client::connect(self.ports[server]).ok());
                let mut connected = connected?;
                let reply = connected.try_call(command).ok()?;
                *client = Some(connected);
                (!reply.is_error()).then_some(reply)
            })
        })
    }
}

/// Stops the writer even if the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn assert_costs_nothing(url: &str, old: &Server, new: &Server) {
    let (done, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    let mut writer = Writer {
        ports: [old.port(), new.port()],
        clients: [None, None],
    };
    let await_writes = || {
        let goal = count.load(SeqCst) + 100;
        eventually("the client writes", || count.load(SeqCst) >= goal);
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for expected in (1..).take_while(|_| !done.load(SeqCst)) {
                assert_eq!(writer.write("SEQ.NEXT {t}orders"), expected);
                writer.write(&format!("GUARD.ADD {{t}}users {expected}"));
                count.fetch_add(1, SeqCst);
            }
        });
        let _stop = Stop(&done);
        await_writes();
        let said = expect(0, &mut cacheguard(url, "failover --wait 60s")).stdout;
        let promoted = format!("{} is the primary", new.port());
        assert!(
            said.contains(&promoted) && said.contains("no recovery"),
            "{said}"
        );
        await_writes();
    });

    let mut redis = new.client();
    assert_eq!(redis.info("cacheguard").int("cacheguard_recoveries"), 0);
    assert_eq!(redis.int("CACHEGUARD.HANDOVER END"), 0);
    let checks = (0..=count.load(SeqCst)).map(|id| format!("GUARD.CHECK {{t}}users {id}"));
    assert!(
        redis
            .pipeline(checks)
            .iter()
            .all(|verdict| *verdict == "pass")
    );
    assert_eq!(
        redis.read("CACHE.LOCKGET {t}price").pair(),
        ("hit", Some("5"))
    );
    assert_eq!(redis.int("LOCK.RENEW {t}job holder 600000"), 1);
    assert!(redis.ok("LOCK.ACQUIRE {t}free other 600000").int() > 0);
    old.await_sync(new);
}

#[track_caller]
fn assert_fails(status: i32, url: &str, options: &str, text: &str) {
    let said = expect(status, &mut cacheguard(url, &format!("failover {options}"))).stderr;
    assert!(said.contains(text), "{said}");
}

/// Applies no more of the primary's writes, but answers.
fn make_lag(replica: &Server, primary: &Server) {
    replica.client().ok("CLIENT PAUSE 600000 WRITE");
    primary.client().ok("SET lost 1");
}

#[test]
fn a_primary_and_its_replica_swap_unless_the_replica_lags() {
    let primary = Server::start();
    let url = primary.url();
    assert_fails(1, &url, "", "no replica");
    let replica = primary.start_replica();
    populate(&primary);
    assert_fails(2, &replica.url(), "", "is a replica of");
    assert_fails(2, &url, "--to elsewhere:1", &replica.port().to_string());
    assert_fails(2, &url, "--wait 1h", "at most 10m");

    make_lag(&replica, &primary);
    assert_fails(1, &url, "--wait 1s", "is still the primary");
    primary.client().ok("SET writable 1");
    replica.client().ok("CLIENT UNPAUSE");
    assert_costs_nothing(&url, &primary, &replica);
}

#[test]
fn a_replica_without_the_module_is_not_promoted() {
    let [primary, replica] = [(); 2].map(|()| Server::builder().without_module().start());
    replica.replica_of(&primary);
    assert_fails(1, &primary.url(), "", "no cacheguard module");
    primary.client().ok("SET writable 1");
}

#[test]
fn the_named_primary_of_a_cluster_swaps_with_its_replica() {
    let cluster = Cluster::with_replicas();
    let owner = cluster.owner(testkit::slot_of("t"));
    let (old, new) = (
        &cluster.nodes[owner],
        &cluster.nodes[cluster.replica_of(owner)],
    );
    populate(old);
    assert_fails(
        2,
        &format!("{},127.0.0.1:{}", old.url(), new.port()),
        "",
        "one server",
    );
    assert_costs_nothing(&old.url(), old, new);
}

/// No stall of a busy machine makes these Sentinels act by themselves.
const PATIENT: &str = "sentinel down-after-milliseconds main 600000\n\
    sentinel failover-timeout main 600000\n\
    user watcher on >secret +@all -sentinel|failover";

#[test]
fn under_sentinel_a_failed_attempt_changes_nothing_and_the_next_is_free() {
    let sentinels = Sentinels::with(Server::builder(), PATIENT);
    let (url, primary, replica) = (sentinels.url(), &sentinels.primary, &sentinels.replica);
    populate(primary);
    assert_fails(2, &url, "--to replica:1", "replica-priority");

    // Sentinel may promote a replica that it doesn't list.
    let unlisted = Server::with("--replica-announced no --replica-priority 200");
    unlisted.replica_of(primary);
    for lagging in [replica, &unlisted] {
        make_lag(lagging, primary);
        assert_fails(1, &url, "--wait 300ms", "did not catch up");
        lagging.client().ok("CLIENT UNPAUSE");
        lagging.await_sync(primary);
    }

    let refused = "--wait 10m --sentinel-user watcher --sentinel-pass secret";
    assert_fails(77, &url, refused, "is still the primary");
    primary.client().ok("SET writable 1");
    assert_eq!(replica.client().int("CACHEGUARD.HANDOVER END"), 0);

    assert_costs_nothing(&url, primary, replica);
    assert_eq!(unlisted.client().int("CACHEGUARD.HANDOVER END"), 0);
}

#[test]
fn a_replaced_primary_that_cannot_be_demoted_stays_paused() {
    let servers = Server::builder().args("--user operator on >secret ~* +@all -replicaof");
    let sentinels = Sentinels::with(servers, PATIENT);
    populate(&sentinels.primary);
    let options = "--wait 10m --user operator --pass secret";
    assert_fails(77, &sentinels.url(), options, "stay paused");

    let (mut writer, mut observer) = (sentinels.primary.client(), sentinels.primary.client());
    writer.send("SET late 1");
    eventually("the write is held", || {
        let clients = observer.text("CLIENT LIST");
        clients
            .lines()
            .any(|line| line.contains(" flags=b ") && line.contains(" cmd=set "))
    });
    // The handover is left to run out, and become a recovery.
    let mut promoted = sentinels.replica.client();
    assert_eq!(promoted.info("replication").text("role"), "master");
    assert_eq!(promoted.int("CACHEGUARD.HANDOVER END"), 1);
}
