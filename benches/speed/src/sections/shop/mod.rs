//! The shop: a web application on each library, beside the same one on the usual packages.
//!
//! `traffic` makes and sends the requests, `judge` finds the wrong answers, and `database` slows
//! and counts the queries. The applications are in `benches/shop`.

mod database;
mod http;
mod judge;
mod traffic;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use testkit::{Port, Postgres, Process, Server, TempDir, cmd, tempdir, within, workspace_root};

use self::database::{Queries, SlowDatabase};
use self::http::Site;
use self::traffic::{CATEGORIES, PRODUCTS, rate};
use super::Section;
use crate::bench::{Bench, percentile};
use crate::row::Target::{AtMost, Within};
use crate::row::{Row, Unit};

pub const SECTION: Section = Section {
    name: "shop",
    title: "The shop",
    method: "Four processes serve 200,000 products in 500 categories from PostgreSQL, with lifetimes \
        of 60 s. Each variant gets a new database and a new Redis, then the same requests at a fixed \
        rate (`SHOP_RATE`): 25 s to warm up, and a minute that counts. 75% read a product (Zipf 0.99), 10% a \
        random id that doesn't exist and 10% a random category's page; 5% change a price (Zipf \
        too). The most wanted products are those on the pages. A relay adds 5 ms to each statement \
        on the table and counts it; the reads are those outside any transaction that writes. A \
        wrong answer is a read that began after a write returned, and shows an older price. \
        Latency runs from when a request was due. Each variant runs once, and everything shares the \
        machine. `benches/shop` has each peer's settings.",
    in_quick_run: false,
    run,
};

/// Each stack's peers: the variant's name, and the package's.
const STACKS: [(&str, &[(&str, &str)]); 3] = [
    (
        "spring",
        &[
            ("spring-data-redis", "Spring Data Redis"),
            ("redisson", "Redisson"),
        ],
    ),
    (
        "django",
        &[
            ("django-redis-cache", "Django's Redis cache"),
            ("cacheops", "django-cacheops"),
        ],
    ),
    ("go", &[("rueidisaside", "rueidisaside")]),
];
const OURS: &str = "cacheguard";
const PROCESSES: usize = 4;
const START_LIMIT: Duration = Duration::from_secs(300);

fn run(bench: &mut Bench) {
    for (name, peers) in STACKS {
        let Some(stack) = bench.wants(name).then(|| Stack::build(name)).flatten() else {
            continue;
        };
        let ours = measure(&stack, OURS, bench.quick);
        for (variant, package) in peers {
            let theirs = measure(&stack, variant, bench.quick);
            for mut row in rows(&ours, &theirs, package) {
                row.name = format!("{name}.{variant}.{}", row.name);
                bench.record(row);
            }
        }
    }
}

/// A directory of `benches/shop`, with a Makefile and a `run` script.
pub struct Stack(PathBuf);

impl Stack {
    /// Says why, if it can't be built here.
    pub fn build(name: &str) -> Option<Self> {
        let dir = workspace_root().join("benches/shop").join(name);
        let mut make = testkit::make();
        let output = make.arg("-C").arg(&dir).arg("build").output();
        let output = output.expect("make runs");
        if !output.status.success() {
            let errors = String::from_utf8_lossy(&output.stderr);
            println!("  {name}: skipped, as `make -C benches/shop/{name} build` failed:\n{errors}");
        }
        output.status.success().then_some(Self(dir))
    }

    pub fn command(&self, argument: &str, redis: &Server) -> Command {
        let mut command = Command::new(self.0.join("run"));
        command.arg(argument).env("REDIS_URL", redis.url());
        command
    }

    /// Builds the guard that the stack's `guard` file names, if it has one.
    fn load_guard(&self, postgres: &Postgres, redis: &Server) {
        if let Ok(name) = fs::read_to_string(self.0.join("guard")) {
            let (name, ids) = (name.trim(), postgres.sql("SELECT id FROM product"));
            let mut client = redis.client();
            let token = client.int(cmd!["GUARD.REBUILD", name, "CAPACITY", PRODUCTS]);
            client.ok(cmd!["GUARD.LOAD", name, token, ids]);
            client.ok(cmd!["GUARD.ARM", name, "TOKEN", token]);
        }
    }
}

struct Figures {
    queries: Queries,
    wrong: usize,
    failed: usize,
    p99_ms: f64,
}

fn measure(stack: &Stack, variant: &str, quick: bool) -> Figures {
    let (warm_up_seconds, seconds) = if quick { (3, 5) } else { (25, 60) };
    let postgres = seeded_postgres();
    let database = SlowDatabase::in_front_of(postgres.port());
    let redis = match variant {
        OURS => Server::start(),
        _ => Server::builder().without_module().start(),
    };
    if variant == OURS {
        stack.load_guard(&postgres, &redis);
    }
    let mut command = stack.command(variant, &redis);
    let app = App::start(command.env("DATABASE_URL", database.url()));

    let requests = traffic::requests((warm_up_seconds + seconds) * rate());
    let (warm_up, measured) = requests.split_at(warm_up_seconds * rate());
    let warm_up = traffic::play(warm_up, &app.sites);
    database.take_queries();
    let measured = traffic::play(measured, &app.sites);
    let queries = database.take_queries();

    let failures = measured.iter().filter_map(|e| e.reply.as_ref().err());
    if let Some(failure) = failures.clone().next() {
        println!("  {variant}: a request failed: {failure}\n{}", app.log());
    }
    assert!(queries.reads > 0, "{variant}: the relay saw no query");
    let latencies = measured
        .iter()
        .map(|exchange| exchange.ended - exchange.due);
    Figures {
        queries,
        wrong: judge::wrong_answers(&warm_up, &measured),
        failed: failures.count(),
        p99_ms: percentile(99, latencies.map(|latency| latency.as_secs_f64() * 1e3)),
    }
}

fn rows(ours: &Figures, theirs: &Figures, peer: &str) -> Vec<Row> {
    let count = |name, work: &str, figure: fn(&Figures) -> usize| {
        let row = |work| Row::new(name, work, Unit::Count, figure(ours) as f64);
        match figure(theirs) {
            // There is no ratio to zero.
            0 => row(&format!("{work}; {peer} has none")),
            count => row(work).beside(peer, count as f64),
        }
    };
    let work = format!("p99 at {} requests a second", rate());
    let p99 = Row::new("p99", &work, Unit::Millis, ours.p99_ms);
    let mut rows = vec![
        count("queries", "database queries", |f| f.queries.all).target(Within(0.5)),
        count("reads", "of those, the reads", |f| f.queries.reads),
        count("wrong", "wrong answers", |f| f.wrong).target(AtMost(0.0)),
        p99.beside(peer, theirs.p99_ms).target(Within(1.0)),
    ];
    // A variant that turns requests away would seem to spare the database.
    if ours.failed + theirs.failed > 0 {
        rows.push(count("failed", "failed requests", |f| f.failed).target(AtMost(0.0)));
    }
    rows
}

fn seeded_postgres() -> Postgres {
    // Four processes' pools outgrow the default of 100.
    let postgres = Postgres::with(&["max_connections=400", "autovacuum=off"]);
    let shop = workspace_root().join("examples/shop");
    postgres.run_file(&shop.join("schema.sql"), &[]);
    let sizes = [("products", PRODUCTS), ("categories", CATEGORIES)];
    postgres.run_file(&shop.join("seed.sql"), &sizes);
    postgres
}

/// The processes of one variant.
struct App {
    sites: Vec<Site>,
    processes: Vec<(Process, Port)>,
    dir: TempDir,
}

impl App {
    fn start(command: &mut Command) -> Self {
        let dir = tempdir().expect("a temporary directory");
        let spawn = |_| {
            let port = Port::reserve();
            command.env("PORT", port.number().to_string());
            (Process::spawn(command, &dir.path().join("log")), port)
        };
        let processes: Vec<_> = (0..PROCESSES).map(spawn).collect();
        let sites = processes.iter().map(|(_, port)| Site::new(port.number()));
        let mut app = Self {
            sites: sites.collect(),
            processes,
            dir,
        };
        for n in 0..PROCESSES {
            within(START_LIMIT, "the shop answers", || {
                assert_eq!(app.processes[n].0.exit_status(), None, "{}", app.log());
                let (status, _) = app.sites[n].request("/products/1", None).ok()?;
                assert_eq!(status, 200, "{}", app.log());
                Some(())
            });
        }
        app
    }

    fn log(&self) -> String {
        let log = fs::read(self.dir.path().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&log[log.len().saturating_sub(8000)..]).into_owned()
    }
}

impl Drop for App {
    /// A server with worker processes has to stop them itself, which a kill wouldn't let it do.
    fn drop(&mut self) {
        self.sites.clear();
        self.processes
            .retain_mut(|(p, _)| p.exit_status().is_none());
        self.processes.iter().for_each(|(p, _)| p.terminate());
        for (process, _) in &mut self.processes {
            process.wait();
        }
    }
}
