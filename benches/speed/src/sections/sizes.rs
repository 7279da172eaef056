//! How the cost moves with the size of a value, the number of keys and the size of a batch.

use testkit::Server;

use super::Section;
use super::jobs::{self, HIT, KEYS as USUAL_KEYS, OK, ONE};
use crate::bench::{Bench, Case};
use crate::row::thousands;
use crate::work::{Dataset, Expect, Work};

pub const VALUES: Section = Section {
    name: "value",
    title: "Size of the value",
    method: "Up to 50,000 keys or 200 MB a side.",
    in_quick_run: false,
    run: values,
};

pub const KEYS: Section = Section {
    name: "keys",
    title: "Number of keys",
    method: "Cache hits, with keys of 52 bytes and values of 37. The count is for each side.",
    in_quick_run: false,
    run: keys,
};

pub const BATCHES: Section = Section {
    name: "batch",
    title: "Size of the batch",
    method: "The figures are for one key or item, out of 200,000.",
    in_quick_run: false,
    run: batches,
};

fn values(bench: &mut Bench) {
    for (name, bytes) in [
        ("10b", 10),
        ("1kb", 1_000),
        ("100kb", 100_000),
        ("1mb", 1_000_000),
    ] {
        if !bench.wants(name) {
            continue;
        }
        let server = Server::start();
        let client = &mut server.client();
        let empty = Dataset::new(0).value_bytes(bytes as usize);
        let dataset = &empty.stored((200_000_000 / bytes).min(50_000));
        jobs::store(client, &empty, dataset.stored);

        let case = |job: &str, work: &str| {
            Case::new(&format!("{name}-{job}")).work(&format!("{work}, {} bytes", thousands(bytes)))
        };
        bench.compare(
            client,
            case("hit", "cache hit"),
            jobs::hit(dataset),
            jobs::get(dataset),
        );
        let reload = case("reload", "miss, fill, delete");
        bench.compare(
            client,
            reload,
            jobs::reload(dataset),
            jobs::plain_reload(dataset),
        );
    }
}

fn keys(bench: &mut Bench) {
    const OURS: &str = "tenant:eu-west-1:catalogue:product:entry:#";
    const PEER: &str = "tenant:eu-west-1:catalogue:product:plain:#";
    let server = Server::start();
    let client = &mut server.client();
    let mut dataset = Dataset::new(0).value_bytes(37);
    for (name, count) in [
        ("one", 1),
        ("1k", 1_000),
        ("100k", 100_000),
        ("1m", 1_000_000),
        ("10m", 10_000_000),
    ] {
        if !bench.wants(name) {
            continue;
        }
        for (command, key, reply) in [("CACHE.SET", OURS, ONE), ("SET", PEER, OK)] {
            let line = format!("{command} {key}{{new}} {{value}} EX 3600");
            Work::new(&dataset, &[(&line, reply)]).run(client, count - dataset.stored);
        }
        dataset = dataset.stored(count);
        let ours = Work::new(
            &dataset,
            &[(&format!("CACHE.LOCKGET {OURS}{{stored}}"), HIT)],
        );
        let peer = Work::new(
            &dataset,
            &[(&format!("GET {PEER}{{stored}}"), Expect::Value)],
        );
        bench.compare(client, Case::new(name).work(&thousands(count)), ours, peer);
    }
}

fn batches(bench: &mut Bench) {
    let server = Server::start();
    let client = &mut server.client();
    let dataset = jobs::warm_cache(client);
    jobs::store_members(client, USUAL_KEYS);
    let case = |job: &str, command: &str, size| {
        Case::new(&format!("{job}-{size}")).work(&format!("`{command}` of {}", thousands(size)))
    };
    let datasets = [1, 10, 100, 1000].map(|size| dataset.batch(size));
    for dataset in &datasets {
        let case = case("hits", "CACHE.MLOCKGET", dataset.batch);
        bench.compare(client, case, jobs::hits(dataset), jobs::mget(dataset));
    }
    for dataset in &datasets {
        let [ours, peer] =
            ["GUARD.MEXISTS guard", "SMISMEMBER exact"].map(|c| jobs::lookup(dataset, c));
        bench.compare(
            client,
            case("lookup", "GUARD.MEXISTS", dataset.batch),
            ours,
            peer,
        );
    }
}
