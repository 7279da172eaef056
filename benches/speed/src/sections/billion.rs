//! One filter of a billion items, from its first byte to its deletion.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use testkit::{Client, Server, within};

use super::{Section, filters, jobs, space};
use crate::bench::Bench;
use crate::row::Target::AtMost;
use crate::row::{Row, Unit};
use crate::work::Dataset;

pub const SECTION: Section = Section {
    name: "billion",
    title: "A billion items",
    method: "One Bloom filter at an error rate of 0.01, under the default limits, measured once by \
        the wall clock. It is loaded 1,000 items a command, saved with `BGSAVE`, and read back by a \
        restart. Then 2 M of its items, spread over all of it, must be found. A pause is the \
        longest that another client, sending `PING` every millisecond, waits for a reply.",
    in_quick_run: false,
    run,
};

const ITEMS: u64 = 1_000_000_000;
const PROBES: u64 = 4_000_000;
const PING_EVERY: Duration = Duration::from_millis(1);
const LONGEST_PAUSE_MS: f64 = 10.0;
const SAVE_LIMIT: Duration = Duration::from_secs(600);

fn run(bench: &mut Bench) {
    let mut server = Server::start();
    phase(bench, &server, "load", "create and load", load);
    phase(bench, &server, "save", "save", save);
    let fork_ms = server.client().info("stats").float("latest_fork_usec") / 1e3;
    bench.record(Row::new(
        "save-fork",
        "of that, the server's `fork`",
        Unit::Millis,
        fork_ms,
    ));

    server.kill();
    let start = Instant::now();
    server.restart();
    let seconds = start.elapsed().as_secs_f64();
    bench.record(Row::new(
        "reload",
        "restart from the file",
        Unit::Seconds,
        seconds,
    ));

    let client = &mut server.client();
    jobs::lookup(&Dataset::new(ITEMS).batch(1000), "GUARD.MEXISTS ours").run(client, PROBES);
    let percent = space::error_percent(client, "GUARD.MEXISTS ours", ITEMS);
    bench.record(Row::new("error", "false positives", Unit::Percent, percent).target(AtMost(1.0)));
    let bits = space::bits_an_item(client, "ours", ITEMS);
    bench.record(Row::new("size", "an item", Unit::Bits, bits));
    phase(
        bench,
        &server,
        "delete",
        "`DEL`, until the memory is free",
        delete,
    );
}

fn load(client: &mut Client) {
    let token = client.int(format!("GUARD.REBUILD ours CAPACITY {ITEMS} ERROR 0.01"));
    filters::load(&Dataset::new(0).batch(1000), token).run(client, ITEMS);
    client.ok(format!(
        "GUARD.ARM ours TOKEN {token} MINITEMS {}",
        ITEMS / 100 * 99
    ));
}

fn save(client: &mut Client) {
    client.ok("BGSAVE");
    let info = within(SAVE_LIMIT, "the save ends", || {
        Some(client.info("persistence")).filter(|info| info.int("rdb_bgsave_in_progress") == 0)
    });
    assert_eq!(info.text("rdb_last_bgsave_status"), "ok");
}

fn delete(client: &mut Client) {
    assert_eq!(client.int("DEL ours"), 1);
    testkit::eventually("the memory is free", || {
        client.info("memory").int("used_memory") < 50_000_000
    });
}

/// Records how long `action` takes, and the longest pause that it causes.
fn phase(bench: &mut Bench, server: &Server, name: &str, work: &str, action: fn(&mut Client)) {
    let (mut client, mut bystander) = (server.client(), server.client());
    let start = Instant::now();
    let mut longest = Duration::ZERO;
    let acting = thread::spawn(move || action(&mut client));
    while !acting.is_finished() {
        let sent = Instant::now();
        assert_eq!(bystander.call("PING"), "PONG");
        longest = longest.max(sent.elapsed());
        sleep(PING_EVERY);
    }
    acting.join().expect("the phase succeeds");

    bench.record(Row::new(
        name,
        work,
        Unit::Seconds,
        start.elapsed().as_secs_f64(),
    ));
    let ms = longest.as_secs_f64() * 1e3;
    let pause = Row::new(
        &format!("{name}-pause"),
        "longest pause meanwhile",
        Unit::Millis,
        ms,
    );
    // A save's pause is the server's `fork`.
    bench.record(pause.target((name != "save").then_some(AtMost(LONGEST_PAUSE_MS))));
}
