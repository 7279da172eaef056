//! Many readers miss one key at once.

use std::sync::OnceLock;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use testkit::{Client, Reply, Server};

use super::Section;
use crate::bench::{Bench, percentile};
use crate::row::Target::{AtMost, Within};
use crate::row::{Row, Unit};

pub const SECTION: Section = Section {
    name: "stampede",
    title: "A stampede",
    method: "500 readers, each a thread with its own connection, miss one key within 100 ms. The \
        load takes 300 ms. A poller tries `GET`, then `SET NX`, then sleeps. The floor is the \
        server waking as many `XREAD BLOCK` clients with one `XADD`.",
    in_quick_run: true,
    run,
};

const READERS: u32 = 500;
const ARRIVAL: Duration = Duration::from_millis(100);
const LOAD_TIME: Duration = Duration::from_millis(300);
/// Ending a thread takes CPU time from the readers that are still waiting.
const LINGER: Duration = Duration::from_millis(30);
const ROW: &str = "the-row";

#[derive(Clone, Copy)]
enum Protocol {
    Lease,
    Floor,
    Poll(Duration),
}

const PROTOCOLS: [Protocol; 4] = [
    Protocol::Lease,
    Protocol::Floor,
    Protocol::Poll(Duration::from_millis(50)),
    Protocol::Poll(Duration::from_millis(100)),
];

fn run(bench: &mut Bench) {
    let server = Server::start();
    let mut clients = server.clients(READERS as usize);
    let [ours, floor, poll_50, poll_100] = bench.medians(|side| {
        clients[0].ok("FLUSHALL");
        stampede(PROTOCOLS[side], &mut clients)
    });
    let [loads, commands, p99_ms] = ours;

    let row = Row::new("loads", "database loads", Unit::Count, loads);
    bench.record(row.beside("polling", poll_50[0]).target(AtMost(1.0)));
    let delay = |name: &str| Row::new(name, "from fill to reply, p99", Unit::Millis, p99_ms);
    bench.record(
        delay("wake")
            .beside("the floor", floor[2])
            .target(Within(1.5)),
    );
    for (ms, [_, polls, poll_p99_ms]) in [(50, poll_50), (100, poll_100)] {
        let peer = format!("polling every {ms} ms");
        bench.record(delay(&format!("wake-{ms}")).beside(&peer, poll_p99_ms));
        let name = format!("commands-{ms}");
        let row = Row::new(&name, "commands a waiting reader", Unit::Count, commands);
        bench.record(row.beside(&peer, polls).target(AtMost(1.0)));
    }
}

/// Gives the loads, the commands of a reader that didn't load, and p99 from fill to reply in ms.
fn stampede(protocol: Protocol, clients: &mut [Client]) -> [f64; 3] {
    let filled = &OnceLock::new();
    let start = Instant::now() + ARRIVAL;
    let visit = |client: &mut Client, place| {
        let arrival = start + ARRIVAL * place / READERS;
        sleep(arrival.saturating_duration_since(Instant::now()));
        let visit = StampedeClient {
            client,
            filled,
            commands: 0,
        }
        .visit(protocol, place);
        sleep(LINGER);
        visit
    };
    let visits: Vec<Visit> = thread::scope(|scope| {
        let spawn = |(client, place)| scope.spawn(move || visit(client, place));
        let readers: Vec<_> = clients.iter_mut().zip(0..).map(spawn).collect();
        readers
            .into_iter()
            .map(|reader| reader.join().expect("a reader"))
            .collect()
    });

    let filled = *filled.get().expect("someone loads");
    let waiters: Vec<_> = visits.iter().filter(|visit| !visit.loaded).collect();
    let commands: u32 = waiters.iter().map(|visit| visit.commands).sum();
    let delays = waiters
        .iter()
        .map(|visit| (visit.answered - filled).as_secs_f64() * 1e3);
    [
        (visits.len() - waiters.len()) as f64,
        f64::from(commands) / waiters.len() as f64,
        percentile(99, delays),
    ]
}

struct Visit {
    loaded: bool,
    commands: u32,
    answered: Instant,
}

struct StampedeClient<'a> {
    client: &'a mut Client,
    filled: &'a OnceLock<Instant>,
    commands: u32,
}

impl StampedeClient<'_> {
    fn visit(mut self, protocol: Protocol, place: u32) -> Visit {
        let loaded = self.read(protocol, place);
        Visit {
            loaded,
            commands: self.commands,
            answered: Instant::now(),
        }
    }

    /// Gets the row, and tells whether it had to load it.
    fn read(&mut self, protocol: Protocol, place: u32) -> bool {
        match protocol {
            Protocol::Lease => self.lease(),
            Protocol::Poll(pause) => self.poll(pause),
            Protocol::Floor if place == 0 => self.load(&format!("XADD hot * value {ROW}")),
            Protocol::Floor => {
                assert!(!self.call("XREAD BLOCK 5000 STREAMS hot 0").is_nil());
                false
            }
        }
    }

    fn lease(&mut self) -> bool {
        let read = self.call("CACHE.LOCKGET hot WAIT 5000").read();
        if read.status == "load" {
            return self.load(&format!("CACHE.FILL hot {} {ROW}", read.token()));
        }
        assert_eq!(read.pair(), ("hit", Some(ROW)));
        false
    }

    fn poll(&mut self, pause: Duration) -> bool {
        while self.call("GET hot") != ROW {
            if self.call("SET hot:lock 1 NX PX 3000") == "OK" {
                return self.load(&format!("SET hot {ROW} EX 300"));
            }
            sleep(pause);
        }
        false
    }

    fn load(&mut self, fill: &str) -> bool {
        sleep(LOAD_TIME);
        self.filled.get_or_init(Instant::now);
        assert_ne!(self.call(fill), 0);
        true
    }

    fn call(&mut self, line: &str) -> Reply {
        self.commands += 1;
        self.client.ok(line)
    }
}
