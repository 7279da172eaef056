//! Hits with tags, and purges.

use std::time::Instant;

use testkit::{Cluster, Server};

use super::Section;
use super::jobs::{self, HIT, KEYS, OK, ONE};
use crate::bench::{Bench, Case};
use crate::row::Target::Within;
use crate::row::{Row, Unit};
use crate::work::{Dataset, Expect, Work};

pub const SECTION: Section = Section {
    name: "tags",
    title: "Tags",
    method: "Each tagged entry has a tag of its own and two that all share. Before the \
        hits, 100,000 other tags are purged, so that every hit has to look its tags up. The purge of a \
        million entries is repeated, and is set beside an `INVALIDATE` that finds no key.",
    in_quick_run: true,
    run,
};

const MILLION: u64 = 1_000_000;
const CLUSTER_PURGES: u32 = 500;

fn run(bench: &mut Bench) {
    let server = Server::start();
    let client = &mut server.client();
    let dataset = &jobs::warm_cache(client);
    let run = |client: &mut _, line: &str, expect, count| {
        Work::new(&Dataset::new(0), &[(line, expect)]).run(client, count);
    };
    let store = |prefix: &str, tags: &str| {
        format!("CACHE.SET {prefix}:{{new}} {{value}} EX 3600 TAGS {tags}")
    };
    let many: String = (1..64).map(|tag| format!(" tag{tag}")).collect();
    run(
        client,
        &store("wide", &format!("64 own:{{new}}{many}")),
        ONE,
        KEYS / 2,
    );
    run(client, &store("page", "3 own:{new} all odd"), ONE, KEYS);
    run(client, "CACHE.PURGE other:{new}", OK, 100_000);

    let plain = || jobs::hit(dataset).named("a hit with no tags");
    let tagged = Work::new(dataset, &[("CACHE.LOCKGET page:{stored}", HIT)]);
    let case = Case::new("hit")
        .work("a hit with three tags")
        .target(Within(1.15));
    bench.compare(client, case, tagged, plain());

    let wide = Work::new(
        &dataset.stored(KEYS / 2),
        &[("CACHE.LOCKGET wide:{stored}", HIT)],
    );
    bench.compare(
        client,
        Case::new("hit-64").work("a hit with 64 tags"),
        wide,
        plain(),
    );

    let [tagged, bare] = [" TAGS 3 own:{stored} all odd", ""].map(|tags| {
        Work::new(
            dataset,
            &[(&format!("CACHE.SET page:{{stored}} {{value}}{tags}"), ONE)],
        )
    });
    let case = Case::new("set").work("a store with three tags");
    bench.compare(client, case, tagged, bare.named("with none"));

    let invalidate = || Work::new(dataset, &[("CACHE.INVALIDATE none:{new}", Expect::Int(0))]);
    if bench.wants("purge") {
        run(client, &store("list", "1 million"), ONE, MILLION);
        let purge = Work::new(dataset, &[("CACHE.PURGE million", OK)]);
        let case = Case::new("purge")
            .work("purge a tag of a million entries")
            .target(Within(3.0));
        bench.compare(client, case, purge, invalidate());
    }
    let purge = Work::new(dataset, &[("CACHE.PURGE distinct:{new}", OK)]);
    bench.compare(
        client,
        Case::new("distinct").work("purge a new tag each time"),
        purge,
        invalidate(),
    );

    if bench.wants("cluster") {
        let cluster = Cluster::start();
        let mut client = cluster.nodes[0].client();
        let [[purge], [ping]] = bench.medians(|side| {
            let start = Instant::now();
            (0..CLUSTER_PURGES).for_each(|_| drop(client.ok(["CACHE.PURGE t", "PING"][side])));
            [start.elapsed().as_secs_f64() * 1e6 / f64::from(CLUSTER_PURGES)]
        });
        let row = Row::new(
            "cluster",
            "a purge on three idle primaries, by the wall clock",
            Unit::Micros,
            purge,
        );
        bench.record(row.beside("`PING`", ping));
    }
}
