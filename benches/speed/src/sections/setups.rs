//! The everyday jobs under other conditions: a replica, I/O threads, RESP3, an AOF, no pipeline.

use testkit::{Client, Server, Trio};

use super::Section;
use super::jobs::{self, LuaLease};
use crate::bench::{Bench, Case, percentile};
use crate::row::Target::{self, Faster, Within};
use crate::row::{Row, Unit};
use crate::work::{Expect, Work};

pub const APPLICATION: Section = Section {
    name: "app",
    title: "A hit as applications send it",
    method: "`CACHE.LOCKGET key WAIT 2000 GUARD filter item`, on a primary with a replica attached. \
        With I/O threads the figure is the CPU time of all threads.",
    in_quick_run: true,
    run: application,
};

pub const RESP3: Section = Section {
    name: "resp3",
    title: "RESP3",
    method: "All other rows use RESP2.",
    in_quick_run: false,
    run: resp3,
};

pub const DURABLE: Section = Section {
    name: "durable",
    title: "With a replica and an AOF",
    method: "The primary's CPU time, with one replica and `appendfsync everysec`. Other \
        rows run with neither, unless they say so.",
    in_quick_run: false,
    run: durable,
};

pub const LATENCY: Section = Section {
    name: "latency",
    title: "Without a pipeline",
    method: "One client waits for each reply, over loopback: 3,000 operations a round, by the wall \
        clock. Most of this time is the kernel's.",
    in_quick_run: false,
    run: latency,
};

const UNPIPELINED_OPERATIONS: usize = 3_000;

struct Job {
    name: &'static str,
    work: &'static str,
    sides: [Work; 2],
}

fn everyday_jobs(client: &mut Client) -> [Job; 6] {
    let dataset = &jobs::warm_cache(client);
    jobs::store_members(client, dataset.stored);
    let lookups = ["GUARD.EXISTS guard", "SISMEMBER exact"].map(|line| jobs::lookup(dataset, line));
    let adds = ["GUARD.ADD grows user:{new}", "SADD swells user:{new}"];
    let adds = adds.map(|line| Work::new(dataset, &[(line, Expect::Count)]));
    let reloads = [
        jobs::reload(dataset),
        LuaLease::load(client).reload(dataset),
    ];
    let locks = [jobs::lock(dataset), jobs::lua_lock(client, dataset)];
    let serials = [jobs::next_serial(client, dataset), jobs::incr(dataset)];
    [
        ("hit", "cache hit", [jobs::hit(dataset), jobs::get(dataset)]),
        ("reload", "miss, fill, delete", reloads),
        ("lookup", "filter lookup", lookups),
        ("add", "filter add", adds),
        ("lock", "lock and release", locks),
        ("serial", "next serial number", serials),
    ]
    .map(|(name, work, sides)| Job { name, work, sides })
}

fn application(bench: &mut Bench) {
    for (name, work, threads, target) in [
        (
            "hit",
            "cache hit with `WAIT` and `GUARD`",
            1,
            Some(Within(1.9)),
        ),
        ("io-threads", "the same with `io-threads 2`", 2, None),
    ] {
        if !bench.wants(name) {
            continue;
        }
        let server = Server::builder().io_threads(threads).start();
        let (_replica, client) = (server.start_replica(), &mut server.client());
        let dataset = &jobs::warm_cache(client);
        jobs::store_members(client, dataset.stored);
        let line = "CACHE.LOCKGET ours:{stored} WAIT 2000 GUARD guard user:{stored}";
        let case = Case::new(name).work(work).target(target);
        bench.compare(
            client,
            case,
            Work::new(dataset, &[(line, jobs::HIT)]),
            jobs::get(dataset),
        );
    }
}

fn compare_jobs(bench: &mut Bench, client: &mut Client, targets: &[(&str, Target)]) {
    for Job {
        name,
        work,
        sides: [ours, peer],
    } in everyday_jobs(client)
    {
        let target = targets.iter().find(|(job, _)| *job == name).map(|it| it.1);
        bench.compare(
            client,
            Case::new(name).work(work).target(target),
            ours,
            peer,
        );
    }
}

fn resp3(bench: &mut Bench) {
    let server = Server::start();
    compare_jobs(bench, &mut server.client().resp3(), &[]);
}

fn durable(bench: &mut Bench) {
    let trio = Trio::start();
    let client = &mut trio.client();
    client.ok("CONFIG SET appendfsync everysec");
    compare_jobs(
        bench,
        client,
        &[
            ("reload", Faster(2.6)),
            ("lock", Faster(1.7)),
            ("serial", Within(1.5)),
        ],
    );
    trio.assert_replica_agrees();
}

fn latency(bench: &mut Bench) {
    let server = Server::start();
    let client = &mut server.client();
    for Job {
        name,
        work,
        mut sides,
    } in everyday_jobs(client)
    {
        if !bench.wants(name) {
            continue;
        }
        let [ours, theirs] = bench.medians(|side| {
            let times = (0..UNPIPELINED_OPERATIONS).map(|_| sides[side].latency_us(client));
            let times: Vec<_> = times.collect();
            [50, 99].map(|percent| percentile(percent, times.iter().copied()))
        });
        for (figure, rank) in ["p50", "p99"].into_iter().enumerate() {
            let (name, work) = (format!("{name}-{rank}"), format!("{work}, {rank}"));
            let row = Row::new(&name, &work, Unit::Micros, ours[figure]);
            bench.record(row.beside(&sides[1].label(), theirs[figure]));
        }
    }
}
