//! Queues of waiters, and a lock that many want at once.

use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use testkit::{Client, Server};

use super::Section;
use crate::bench::{Bench, server_cpu_ns};
use crate::lua;
use crate::row::Target::Within;
use crate::row::{Row, Unit};

pub const SECTION: Section = Section {
    name: "waiting",
    title: "Waiters and contended locks",
    method: "In the `contended` rows 50 threads take and release one lock as fast as they can, for \
        half a second a round. The peer retries `SET NX` every millisecond, so a thread that has \
        just released usually takes the lock again: that is a grant, but no hand-off. The other \
        rows give the server's CPU time for one waiter.",
    in_quick_run: false,
    run,
};

const CONTENDERS: usize = 50;
const CONTEST: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(1);
const SHORT_QUEUE: usize = 1_000;
const LONG_QUEUE: usize = 10_000;

fn run(bench: &mut Bench) {
    let server = Server::start();
    if bench.wants("contended") {
        contended(bench, &server);
    }
    let (control, waiters) = (&mut server.client(), &mut server.clients(LONG_QUEUE));
    if bench.wants("drain") {
        let lengths = [LONG_QUEUE, SHORT_QUEUE];
        let [[long], [short]] =
            bench.medians(|side| [drain(control, &mut waiters[..lengths[side]])]);
        let row = Row::new(
            "drain",
            "a lock passes down 10,000 waiters",
            Unit::Nanos,
            long,
        );
        bench.record(row.beside("1,000 waiters", short).target(Within(2.0)));
    }
    if bench.wants("wake") {
        let sides = [wake_readers, wake_stream_readers];
        let [[ours], [theirs]] = bench.medians(|side| [sides[side](control, waiters)]);
        let row = Row::new("wake", "a fill wakes 10,000 readers", Unit::Nanos, ours);
        bench.record(row.beside("`XREAD BLOCK`, `XADD`", theirs));
    }
}

fn drain(control: &mut Client, waiters: &mut [Client]) -> f64 {
    control.int("LOCK.ACQUIRE queue first 60000");
    for (owner, waiter) in waiters.iter_mut().enumerate() {
        waiter.send(format!("LOCK.ACQUIRE queue {owner} 60000 WAIT 60000"));
        waiter.send(format!("LOCK.RELEASE queue {owner}"));
    }
    wake(control, "LOCK.RELEASE queue first", waiters, |waiter| {
        assert!(waiter.receive().int() > 0);
        assert_eq!(waiter.receive(), 1);
    })
}

fn wake_readers(control: &mut Client, waiters: &mut [Client]) -> f64 {
    control.ok("DEL hot");
    let token = control.read("CACHE.LOCKGET hot LEASE 60000").token();
    for waiter in waiters.iter_mut() {
        waiter.send("CACHE.LOCKGET hot WAIT 60000");
    }
    wake(
        control,
        &format!("CACHE.FILL hot {token} row"),
        waiters,
        |waiter| {
            assert_eq!(waiter.receive().read().pair(), ("hit", Some("row")));
        },
    )
}

fn wake_stream_readers(control: &mut Client, waiters: &mut [Client]) -> f64 {
    for waiter in waiters.iter_mut() {
        waiter.send("XREAD BLOCK 60000 STREAMS stream $");
    }
    wake(control, "XADD stream * value row", waiters, |waiter| {
        assert_eq!(waiter.receive().array().len(), 1);
    })
}

/// Sends `command` once all are blocked, and gives the CPU time for each until all are served.
fn wake(
    control: &mut Client,
    command: &str,
    waiters: &mut [Client],
    check: fn(&mut Client),
) -> f64 {
    control.await_blocked(waiters.len());
    let total = server_cpu_ns(control, |control| {
        control.ok(command);
        waiters.iter_mut().for_each(check);
    });
    total / waiters.len() as f64
}

fn contended(bench: &mut Bench, server: &Server) {
    let unlock = lua::load(&mut server.client(), lua::UNLOCK);
    let locks = [Lock::Queued, Lock::Polled { unlock: &unlock }];
    let clients = &mut server.clients(CONTENDERS);
    let [ours, theirs] = bench.medians(|side| contest(locks[side], clients));
    let rows = [
        (
            "contended-handoffs",
            "hand-offs to another thread",
            Unit::PerSecond,
        ),
        ("contended-grants", "grants", Unit::PerSecond),
        ("contended-wait", "longest wait for the lock", Unit::Millis),
    ];
    for (figure, (name, work, unit)) in rows.into_iter().enumerate() {
        let row = Row::new(name, work, unit, ours[figure]);
        bench.record(row.beside("`SET NX`, polling", theirs[figure]));
    }
}

#[derive(Clone, Copy)]
enum Lock<'a> {
    Queued,
    Polled { unlock: &'a str },
}

impl Lock<'_> {
    fn acquire(self, client: &mut Client, owner: usize) {
        match self {
            Self::Queued => {
                assert!(client.int(format!("LOCK.ACQUIRE one {owner} 9000 WAIT 9000")) > 0)
            }
            Self::Polled { .. } => {
                while client.ok(format!("SET one {owner} NX PX 9000")).is_nil() {
                    sleep(RETRY);
                }
            }
        }
    }

    fn release(self, client: &mut Client, owner: usize) {
        let command = match self {
            Self::Queued => "LOCK.RELEASE",
            Self::Polled { unlock } => unlock,
        };
        assert_eq!(client.int(format!("{command} one {owner}")), 1);
    }
}

/// Gives hand-offs a second, grants a second, and the longest wait in ms.
fn contest(lock: Lock, clients: &mut [Client]) -> [f64; 3] {
    let grants = Mutex::new(Vec::new());
    let start = Instant::now();
    let contend = |owner, client: &mut Client| {
        while start.elapsed() < CONTEST {
            let asked = Instant::now();
            lock.acquire(client, owner);
            grants
                .try_lock()
                .expect("one holder")
                .push((owner, asked.elapsed()));
            lock.release(client, owner);
        }
    };
    thread::scope(|scope| {
        for (owner, client) in clients.iter_mut().enumerate() {
            scope.spawn(move || contend(owner, client));
        }
    });

    let seconds = start.elapsed().as_secs_f64();
    let grants = grants.into_inner().expect("no holder failed");
    let handoffs = grants.windows(2).filter(|two| two[0].0 != two[1].0).count();
    let longest = grants.iter().map(|(_, wait)| *wait).max().expect("a grant");
    [
        handoffs as f64 / seconds,
        grants.len() as f64 / seconds,
        longest.as_secs_f64() * 1e3,
    ]
}
