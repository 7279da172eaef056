//! The libraries, each beside the client that it wraps. Programs in `benches/shop` do the timing.

use std::process::Stdio;

use testkit::Server;

use super::Section;
use super::shop::Stack;
use crate::bench::Bench;
use crate::row::Target::{AtMost, Faster, Within};
use crate::row::{Row, Unit};

pub const SECTION: Section = Section {
    name: "sdk",
    title: "The libraries",
    method: "Wall time a call over loopback, as the median of rounds that take turns. A hit's peer is \
        the `GET` of the client that the library wraps, and the same JSON decoding. In the stampede, \
        500 callers in 4 processes miss one key; its time runs from the fill to the last reply.",
    in_quick_run: false,
    run,
};

const STACKS: [(&str, &str); 4] = [
    ("spring", "Java"),
    ("django", "Python"),
    ("node", "Node"),
    ("go", "Go"),
];

fn run(bench: &mut Bench) {
    for (name, language) in STACKS {
        let Some(stack) = bench.wants(name).then(|| Stack::build(name)).flatten() else {
            continue;
        };
        if bench.wants(&format!("{name}.hit")) {
            for [callers, ours, plain] in figures(&stack, "hits") {
                let (work, limit) = match callers {
                    1.0 => (format!("{language}: a hit"), 1.15),
                    _ => (format!("{language}: a hit, {callers} callers"), 1.3),
                };
                let row = Row::new(&format!("{name}.hit.{callers}"), &work, Unit::Nanos, ours);
                bench.record(row.beside("`GET`", plain).target(Within(limit)));
            }
        }
        if name == "node" && bench.wants("node.stampede") {
            stampede(bench, &stack);
        }
    }
}

fn stampede(bench: &mut Bench, node: &Stack) {
    const PEER: &str = "a lock that is polled";
    for [our_loads, our_us, peer_loads, peer_us] in figures(node, "stampede") {
        let work = "Node: loads in a stampede";
        let row = Row::new("node.stampede.loads", work, Unit::Count, our_loads);
        bench.record(row.beside(PEER, peer_loads).target(AtMost(1.0)));
        let work = "Node: its last reply";
        let row = Row::new("node.stampede.last", work, Unit::Micros, our_us);
        bench.record(row.beside(PEER, peer_us).target(Faster(5.0)));
    }
}

/// Runs a program on a new server. Each line that it prints is `N` numbers.
fn figures<const N: usize>(stack: &Stack, program: &str) -> Vec<[f64; N]> {
    let redis = Server::start();
    let mut command = stack.command(program, &redis);
    let output = command.stderr(Stdio::inherit()).output().expect("it runs");
    let numbers = |line: &str| {
        let numbers = line.split_whitespace().map(|word| word.parse().ok());
        numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    let text = String::from_utf8_lossy(&output.stdout);
    let lines: Option<Vec<_>> = text.lines().map(numbers).collect();
    let lines = lines.filter(|lines| output.status.success() && !lines.is_empty());
    lines.unwrap_or_else(|| panic!("{command:?}: {}, and printed:\n{text}", output.status))
}
