//! One run: which rows it wants, how it takes their medians, and what it has measured.

use std::env;
use std::path::PathBuf;

use testkit::{Client, Server};

use crate::row::{Row, Target, Unit};
use crate::sections::Section;
use crate::work::Work;

pub const ROUNDS: usize = 7;
const QUICK_ROUNDS: usize = 5;

pub struct Bench {
    /// Fewer sections, fewer rounds and smaller filters.
    pub quick: bool,
    pub rows: Vec<Row>,
    /// Rows that need RedisBloom, when there is none.
    pub skipped: Vec<String>,
    pub redisbloom: Option<PathBuf>,
    selection: Vec<String>,
    section: &'static str,
}

impl Bench {
    pub fn new(quick: bool, selection: Vec<String>) -> Self {
        let redisbloom = env::var_os("REDISBLOOM").filter(|path| !path.is_empty());
        Self {
            quick,
            rows: Vec::new(),
            skipped: Vec::new(),
            redisbloom: redisbloom.map(|path| testkit::workspace_root().join(path)),
            selection,
            section: "",
        }
    }

    /// Makes row names relative to `section`, and tells whether to run it.
    pub fn enter(&mut self, section: &Section) -> bool {
        self.section = section.name;
        match self.selection[..] {
            [] => section.in_quick_run || !self.quick,
            _ => self.wants(""),
        }
    }

    /// Whether any row whose name starts so was asked for. Check it before a costly set-up.
    pub fn wants(&self, start: &str) -> bool {
        let name = self.full_name(start);
        let overlaps = |asked: &String| name.starts_with(asked) || asked.starts_with(&name);
        self.selection.is_empty() || self.selection.iter().any(overlaps)
    }

    pub fn is_partial(&self) -> bool {
        !self.selection.is_empty()
    }

    pub fn record(&mut self, mut row: Row) {
        row.name = self.full_name(&row.name);
        println!("  {row}");
        self.rows.push(row);
    }

    pub fn skip(&mut self, name: &str) {
        if self.wants(name) {
            println!("  {:<28}skipped: set REDISBLOOM", self.full_name(name));
            self.skipped.push(self.full_name(name));
        }
    }

    /// A server with the module, and RedisBloom if there is one.
    pub fn server_with_redisbloom(&self) -> Server {
        match &self.redisbloom {
            Some(path) => Server::builder().arg("--loadmodule").arg(path).start(),
            None => Server::start(),
        }
    }

    pub fn rounds(&self) -> usize {
        if self.quick { QUICK_ROUNDS } else { ROUNDS }
    }

    /// Measures sides `0..SIDES` in turn, round after round, and gives the medians of each side's
    /// figures. One round comes first to warm up, and a different side opens each round.
    pub fn medians<const SIDES: usize, const FIGURES: usize>(
        &self,
        mut measure: impl FnMut(usize) -> [f64; FIGURES],
    ) -> [[f64; FIGURES]; SIDES] {
        let mut samples = [const { Vec::new() }; SIDES];
        for round in 0..=self.rounds() {
            for side in (0..SIDES).map(|turn| (round + turn) % SIDES) {
                samples[side].push(measure(side));
            }
        }
        samples.map(|rounds| {
            std::array::from_fn(|figure| {
                percentile(50, rounds[1..].iter().map(|figures| figures[figure]))
            })
        })
    }

    /// Records the server's CPU time for a key or an item of `ours`, beside that of `peer`.
    pub fn compare(&mut self, client: &mut Client, case: Case, ours: Work, peer: Work) {
        if self.wants(&case.name) {
            self.compare_always(client, case, ours, peer);
        }
    }

    /// As `compare`, asked for or not: for work that leaves data which later rows need.
    pub fn compare_always(&mut self, client: &mut Client, case: Case, ours: Work, peer: Work) {
        let mut sides = [ours, peer];
        let [[ours], [theirs]] = self.medians(|side| [sides[side].cpu_ns(client)]);
        let work = case.work.unwrap_or_else(|| sides[0].label());
        let row = Row::new(&case.name, &work, Unit::Nanos, ours);
        self.record(row.beside(&sides[1].label(), theirs).target(case.target));
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}.{name}", self.section)
    }
}

/// A row that is yet to be measured.
pub struct Case {
    name: String,
    work: Option<String>,
    target: Option<Target>,
}

impl Case {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            work: None,
            target: None,
        }
    }

    /// Describes the work, where the names of its commands don't.
    pub fn work(mut self, work: &str) -> Self {
        self.work = Some(work.into());
        self
    }

    pub fn target(mut self, target: impl Into<Option<Target>>) -> Self {
        self.target = target.into();
        self
    }
}

pub fn percentile(percent: usize, samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// The CPU time that the server, with all its threads, spends during `work`.
pub fn server_cpu_ns(client: &mut Client, work: impl FnOnce(&mut Client)) -> f64 {
    let used_seconds = |client: &mut Client| {
        let info = client.info("cpu");
        info.float("used_cpu_user") + info.float("used_cpu_sys")
    };
    let before = used_seconds(client);
    work(client);
    (used_seconds(client) - before) * 1e9
}
