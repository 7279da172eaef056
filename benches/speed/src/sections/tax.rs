//! What the module costs commands that don't use it.

use testkit::{Client, Server};

use super::Section;
use super::jobs::{self, OK, ONE};
use crate::bench::{Bench, percentile};
use crate::row::Target::Within;
use crate::row::{Row, Unit};
use crate::work::{Dataset, Expect, Work};

pub const SECTION: Section = Section {
    name: "tax",
    title: "Plain commands, with the module loaded",
    method: "This takes two servers, and two processes differ by more than the module does. So \
        there are 9 pairs of servers; the row is the pair with the median ratio. Each holds 50,000 \
        strings, and the one with the module also an entry, a guard, a lock and a sequence.",
    in_quick_run: false,
    run,
};

const PAIRS: usize = 9;
const KEYS: u64 = 50_000;
const STEPS: [(&str, Expect); 3] = [
    ("SET peer:{stored} {value} EX 3600", OK),
    ("GET peer:{stored}", Expect::Value),
    ("DEL peer:{stored}", ONE),
];

fn run(bench: &mut Bench) {
    let pairs: Vec<_> = (0..PAIRS).map(|_| measure_pair(bench)).collect();
    for (step, name) in ["set", "get", "del"].into_iter().enumerate() {
        let ratio = |[with, without]: &[[f64; 3]; 2]| with[step] / without[step];
        let median = percentile(50, pairs.iter().map(ratio));
        let [with, without] = pairs
            .iter()
            .find(|pair| ratio(pair) == median)
            .expect("a median");
        let row = Row::new(
            name,
            &format!("`{}`", name.to_uppercase()),
            Unit::Nanos,
            with[step],
        );
        bench.record(
            row.beside("without the module", without[step])
                .target(Within(1.02)),
        );
    }
}

fn measure_pair(bench: &Bench) -> [[f64; 3]; 2] {
    let servers = [Server::start(), Server::builder().without_module().start()];
    let mut clients = servers.each_ref().map(Server::client);
    use_every_family(&mut clients[0]);
    // A round visits each key once, so `DEL` finds every key and `SET` none.
    let dataset = &Dataset::new(KEYS);
    assert_eq!(Work::items_in_round(dataset), KEYS);
    bench.medians(|side| STEPS.map(|step| Work::new(dataset, &[step]).cpu_ns(&mut clients[side])))
}

fn use_every_family(client: &mut Client) {
    jobs::store_entries(client, &Dataset::new(0), 1);
    client.ok("GUARD.ADD guard item");
    client.ok("LOCK.ACQUIRE lock owner 600000");
    client.ok("SEQ.CREATE serial");
}
