//! Filters beside RedisBloom's.

use testkit::Client;

use super::Section;
use super::jobs::{ONE, lookup};
use crate::bench::{Bench, Case};
use crate::row::Target::Faster;
use crate::work::{Dataset, Expect, Work};

pub const SECTION: Section = Section {
    name: "filter",
    title: "Filters",
    method: "The figures are for one item of 15 bytes, sent 100 a command unless the row says \
        otherwise. Filters are filled to their capacity, and adds are timed on the last items that \
        go in. Half of the items looked up are present. Both Bloom filters and our cuckoo filter \
        are asked for an error rate of 0.01; RedisBloom's cuckoo filter has its defaults.",
    in_quick_run: true,
    run,
};

const MILLION: u64 = 1_000_000;
const BATCH: u64 = 100;

/// A kind of filter, as each side makes and fills it. `{n}` is the capacity.
pub struct Kind {
    create: &'static str,
    peer_create: &'static str,
    peer_add: (&'static str, Expect),
    pub peer_lookup: &'static str,
}

const BF_MADD: (&str, Expect) = ("BF.MADD peer user:{new}", Expect::Each(&Expect::Count));
const GUARD_ADD: (&str, Expect) = ("GUARD.ADD ours user:{new}", Expect::Count);

pub const BLOOM: Kind = Kind {
    create: "CAPACITY {n} ERROR 0.01",
    peer_create: "BF.RESERVE peer 0.01 {n}",
    peer_add: BF_MADD,
    peer_lookup: "BF.MEXISTS peer",
};
/// The first add creates RedisBloom's.
pub const GROWN: Kind = Kind {
    create: "",
    peer_create: "DEL peer",
    ..BLOOM
};
pub const CUCKOO: Kind = Kind {
    create: "CUCKOO CAPACITY {n} ERROR 0.01",
    peer_create: "CF.RESERVE peer {n}",
    peer_add: ("CF.INSERT peer ITEMS user:{new}", Expect::Each(&ONE)),
    peer_lookup: "CF.MEXISTS peer",
};

impl Kind {
    /// Makes the filter `ours` by adding to it, as an application does.
    pub fn fill(&self, client: &mut Client, items: u64) {
        client.ok(sized(&format!("GUARD.CREATE ours {}", self.create), items));
        Work::new(&Dataset::new(0).batch(1000), &[GUARD_ADD]).run(client, items);
    }

    /// Makes the filter `peer`.
    pub fn fill_peer(&self, client: &mut Client, capacity: u64, items: u64) {
        client.ok(sized(self.peer_create, capacity));
        Work::new(&Dataset::new(0).batch(1000), &[self.peer_add]).run(client, items);
    }
}

fn sized(line: &str, capacity: u64) -> String {
    line.replace("{n}", &capacity.to_string())
}

/// Loads new items into the rebuild of `ours` that has this token.
pub fn load(dataset: &Dataset, token: i64) -> Work {
    let line = format!("GUARD.LOAD ours {token} user:{{lines}}");
    Work::new(dataset, &[(&line, Expect::Int(dataset.batch as i64))])
}

fn run(bench: &mut Bench) {
    if bench.redisbloom.is_none() {
        let large = ["bloom-load", "bloom-add", "bloom-lookup", "bloom-single"];
        let others = ["small-lookup", "grown-lookup", "cuckoo-lookup"];
        return large
            .iter()
            .chain(&others)
            .for_each(|name| bench.skip(name));
    }
    let large = Size::large(bench);
    if bench.wants("bloom") {
        large_bloom(bench, large);
    }
    let small = Size {
        items: MILLION,
        judged: true,
    };
    lookups(bench, "small-lookup", "Bloom lookup", &BLOOM, small, 1.4);
    lookups(
        bench,
        "grown-lookup",
        "Bloom lookup, grown from the defaults",
        &GROWN,
        small,
        2.0,
    );
    lookups(bench, "cuckoo-lookup", "cuckoo lookup", &CUCKOO, large, 2.0);
}

#[derive(Clone, Copy)]
struct Size {
    items: u64,
    /// The targets of large filters don't apply to ones that fit in the processor's cache.
    judged: bool,
}

impl Size {
    fn large(bench: &Bench) -> Self {
        let items = if bench.quick { 10 } else { 100 } * MILLION;
        Self {
            items,
            judged: !bench.quick,
        }
    }

    fn case(self, name: &str, work: &str, times_faster: f64) -> Case {
        let target = self.judged.then_some(Faster(times_faster));
        let work = format!("{work}, {} M items", self.items / MILLION);
        Case::new(name).work(&work).target(target)
    }
}

fn lookups(bench: &mut Bench, name: &str, work: &str, kind: &Kind, size: Size, faster: f64) {
    if !bench.wants(name) {
        return;
    }
    let server = bench.server_with_redisbloom();
    let client = &mut server.client();
    kind.fill(client, size.items);
    kind.fill_peer(client, size.items, size.items);
    let dataset = &Dataset::new(size.items).batch(BATCH);
    let (ours, peer) = (
        lookup(dataset, "GUARD.MEXISTS ours"),
        lookup(dataset, kind.peer_lookup),
    );
    bench.compare(client, size.case(name, work, faster), ours, peer);
}

/// Filling takes most of the time, so one pair of filters serves four rows.
fn large_bloom(bench: &mut Bench, size: Size) {
    let server = bench.server_with_redisbloom();
    let client = &mut server.client();
    let batch = Dataset::new(0).batch(BATCH);
    let timed = Work::items_in_round(&batch) * (bench.rounds() as u64 + 1);
    let dataset = &batch.stored(size.items - 2 * timed);

    let token = client.int(sized(
        &format!("GUARD.REBUILD ours {}", BLOOM.create),
        size.items,
    ));
    load(&batch.batch(1000), token).run(client, dataset.stored);
    BLOOM.fill_peer(client, size.items, dataset.stored);

    let case = size.case("bloom-load", "Bloom bulk load", 8.0);
    bench.compare_always(
        client,
        case,
        load(dataset, token),
        Work::new(dataset, &[BF_MADD]),
    );
    client.ok(format!("GUARD.ARM ours TOKEN {token}"));

    let dataset = &dataset.stored(size.items - timed);
    let [ours, peer] = [GUARD_ADD, BF_MADD].map(|add| Work::new(dataset, &[add]));
    bench.compare_always(client, size.case("bloom-add", "Bloom add", 3.0), ours, peer);

    let dataset = &dataset.stored(size.items);
    let [ours, peer] = ["GUARD.MEXISTS ours", BLOOM.peer_lookup].map(|line| lookup(dataset, line));
    bench.compare(
        client,
        size.case("bloom-lookup", "Bloom lookup", 2.5),
        ours,
        peer,
    );

    let dataset = &dataset.batch(1);
    let [ours, peer] = ["GUARD.EXISTS ours", "BF.EXISTS peer"].map(|line| lookup(dataset, line));
    let case = size.case("bloom-single", "Bloom lookup, one a command", 1.1);
    bench.compare(client, case, ours, peer);
}
