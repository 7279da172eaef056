//! Memory for a filter's item and for a cached value.

use testkit::{Client, Server};

use super::Section;
use super::filters::{BLOOM, CUCKOO, GROWN, Kind};
use super::jobs;
use crate::bench::Bench;
use crate::row::Target::{AtMost, Within};
use crate::row::{Row, Unit};
use crate::work::{Dataset, Expect, Work};

pub const SECTION: Section = Section {
    name: "space",
    title: "Space",
    method: "A filter holds 1 M items; its size is `MEMORY USAGE`, and its error rate is measured \
        on 4 M items that were never added. A cached value's size is the growth of `used_memory` \
        over 1 M keys with a lifetime, key and tables included.",
    in_quick_run: true,
    run,
};

const ITEMS: u64 = 1_000_000;
const STRANGERS: u64 = 4_000_000;

fn run(bench: &mut Bench) {
    filter(bench, "bloom", "Bloom, reserved", &BLOOM, 11.0);
    filter(
        bench,
        "grown",
        "Bloom, grown from the defaults",
        &GROWN,
        23.0,
    );
    filter(bench, "cuckoo", "cuckoo, reserved", &CUCKOO, 12.0);
    if bench.wants("value") {
        let [ours, theirs] = [jobs::store_entries, jobs::store_strings].map(bytes_a_key);
        let row = Row::new("value", "a cached 100-byte value", Unit::Bytes, ours);
        bench.record(row.beside("plain string", theirs).target(Within(1.3)));
    }
}

fn filter(bench: &mut Bench, name: &str, work: &str, kind: &Kind, most_bits: f64) {
    if !bench.wants(name) {
        return;
    }
    let server = bench.server_with_redisbloom();
    let client = &mut server.client();
    kind.fill(client, ITEMS);
    let bits = bits_an_item(client, "ours", ITEMS);
    let mut size = Row::new(name, &format!("{work}: an item"), Unit::Bits, bits);
    let percent = error_percent(client, "GUARD.MEXISTS ours", ITEMS);
    let (name, work) = (format!("{name}-error"), format!("{work}: false positives"));
    let mut error = Row::new(&name, &work, Unit::Percent, percent);
    if bench.redisbloom.is_some() {
        kind.fill_peer(client, ITEMS, ITEMS);
        size = size.beside("RedisBloom", bits_an_item(client, "peer", ITEMS));
        error = error.beside("RedisBloom", error_percent(client, kind.peer_lookup, ITEMS));
    }
    bench.record(size.target(AtMost(most_bits)));
    bench.record(error.target(AtMost(1.0)));
}

pub fn bits_an_item(client: &mut Client, filter: &str, items: u64) -> f64 {
    8.0 * client.int(["MEMORY", "USAGE", filter]) as f64 / items as f64
}

pub fn error_percent(client: &mut Client, lookup: &str, items: u64) -> f64 {
    const ABSENT: Expect = Expect::Each(&Expect::Mostly(&Expect::Int(0), &Expect::Int(1)));
    let line = format!("{lookup} user:{{new}}");
    let mut strangers = Work::new(&Dataset::new(items).batch(1000), &[(&line, ABSENT)]);
    strangers.run(client, STRANGERS);
    100.0 * strangers.false_positive_rate()
}

fn bytes_a_key(store: fn(&mut Client, &Dataset, u64)) -> f64 {
    let server = Server::start();
    let client = &mut server.client();
    let before = client.info("memory").float("used_memory");
    store(client, &Dataset::new(0), ITEMS);
    (client.info("memory").float("used_memory") - before) / ITEMS as f64
}
