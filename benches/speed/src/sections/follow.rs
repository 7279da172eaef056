//! `cacheguard follow`, between MariaDB or PostgreSQL and one server.

use std::time::{Duration, Instant};

use testkit::{
    Client, Mariadb, PATIENCE, Postgres, Process, Server, TempDir, eventually, eventually_some,
    tempdir, within,
};

use super::Section;
use super::cli::cacheguard;
use crate::bench::{Bench, percentile};
use crate::row::Target::{AtLeast, AtMost};
use crate::row::{Row, Unit};

pub const SECTION: Section = Section {
    name: "follow",
    title: "Following a database",
    method: "The database, the follower and the server share the machine. Rows have a 100-byte text; \
        each is inserted, which adds to a guard and invalidates a key, and later updated, which \
        invalidates it again. The rate is that of a new follower working off a backlog of 200,000 \
        changes, its start included. The lag runs from sending an `INSERT` until the guard has it. \
        The database is MariaDB unless the row says PostgreSQL.",
    in_quick_run: false,
    run,
};

const ROWS: u32 = 100_000;
const ROWS_IN_HUGE_TRANSACTION: u32 = 10_000_000;
const LAG_SAMPLES: u32 = 2000;
const CHECKPOINT: &str = "cacheguard:follow:shop";
const TABLE: &str = "CREATE TABLE users (id int PRIMARY KEY, n int DEFAULT 0, about varchar(200))";
const LAST_ROW: &str = "INSERT INTO users (id) VALUES (0)";
const CONFIG: &str = r#"
    name = "shop"
    [[table]]
    name = "users"
    keys = ["user:{id}"]
    guards = [{ filter = "users", item = "{id}", build = false }]"#;

struct Rig<D> {
    database: D,
    server: Server,
    dir: TempDir,
}

fn run(bench: &mut Bench) {
    for (name, rows_a_transaction) in [("bulk", 1000), ("single", 1)] {
        if bench.wants(name) {
            let rate = Rig::mariadb().rate(bench, rows_a_transaction);
            let work = format!("changes, {rows_a_transaction} a transaction");
            bench.record(Row::new(name, &work, Unit::PerSecond, rate).target(AtLeast(5e4)));
        }
    }
    if bench.wants("lag") {
        let lags = Rig::mariadb().lags_ms();
        for percent in [50, 99] {
            let (name, work) = (format!("lag.p{percent}"), format!("lag, p{percent}"));
            let lag = percentile(percent, lags.iter().copied());
            bench.record(Row::new(&name, &work, Unit::Millis, lag));
        }
    }
    if bench.wants("postgres.bulk") {
        let (rate, work) = (
            Rig::postgres().rate(bench),
            "PostgreSQL: changes, 1000 a transaction",
        );
        bench.record(Row::new("postgres.bulk", work, Unit::PerSecond, rate).target(AtLeast(2e5)));
    }
    if bench.wants("postgres.memory") {
        let work = "PostgreSQL: the follower's peak memory for one transaction of 10 M rows";
        let peak = Rig::postgres().peak_bytes();
        bench.record(Row::new("postgres.memory", work, Unit::Bytes, peak).target(AtMost(1e8)));
    }
}

impl<D> Rig<D> {
    fn new(database: D, settings: &str) -> Self {
        let (server, dir) = (Server::start(), tempdir().expect("a temporary directory"));
        let config = format!("{settings}\n{CONFIG}");
        std::fs::write(dir.path().join("follow.toml"), config).expect("it is writable");
        Self {
            database,
            server,
            dir,
        }
    }

    fn follow(&self) -> Process {
        let mut command = cacheguard(&self.server);
        command.args(["follow", "follow.toml", "--from-now"]);
        Process::spawn(command.current_dir(&self.dir), &self.dir.path().join("log"))
    }

    fn await_checkpoint(&self) -> String {
        let mut client = self.server.client();
        eventually_some("the follower starts", || {
            let checkpoint = client.ok(["GET", CHECKPOINT]);
            (!checkpoint.is_nil()).then(|| checkpoint.text())
        })
    }

    /// Each round rewinds the checkpoint to before the same backlog.
    fn backlog_rate(&self, bench: &Bench, write: impl FnOnce(), await_quiet: impl Fn()) -> f64 {
        let follower = self.follow();
        let checkpoint = self.await_checkpoint();
        drop(follower);
        write();
        let mut client = self.server.client();
        let [[rate]] = bench.medians(|_| {
            await_quiet();
            client.ok("FLUSHALL");
            client.ok(format!("GUARD.CREATE users CAPACITY {ROWS} ERROR 1e-9"));
            client.ok(["SET", CHECKPOINT, &checkpoint]);
            let start = Instant::now();
            let _follower = self.follow();
            await_item(&mut client, 0, 1000);
            [f64::from(2 * ROWS) / start.elapsed().as_secs_f64()]
        });
        assert_eq!(
            client.map("GUARD.INFO users")["items"].int(),
            i64::from(ROWS) + 1
        );
        rate
    }
}

impl Rig<Postgres> {
    fn postgres() -> Self {
        let database = Postgres::with(&["wal_level=logical"]);
        database.sql(&format!(
            "{TABLE}; CREATE PUBLICATION cacheguard_shop FOR TABLE users"
        ));
        let settings = format!("source = '{}'\nrewind = '1h'", database.url());
        Self::new(database, &settings)
    }

    fn rate(&self, bench: &Bench) -> f64 {
        let write = || {
            for statement in [
                "INSERT INTO users SELECT generate_series(i, i + 999), 0, repeat('x', 100)",
                "UPDATE users SET n = 1 WHERE id BETWEEN i AND i + 999",
            ] {
                let each = format!("FOR i IN 1..{ROWS} BY 1000 LOOP {statement}; COMMIT; END LOOP");
                self.database.sql(&format!("DO $$ BEGIN {each}; END $$"));
            }
            self.database.sql(LAST_ROW);
        };
        let is_free = || self.database.sql("SELECT active FROM pg_replication_slots") == "f";
        self.backlog_rate(bench, write, || eventually("the slot is free", is_free))
    }

    fn peak_bytes(&self) -> f64 {
        let (mut client, rows) = (self.server.client(), ROWS_IN_HUGE_TRANSACTION);
        client.ok(format!("GUARD.CREATE users CAPACITY {rows} ERROR 1e-6"));
        let follower = self.follow();
        self.await_checkpoint();
        self.database.sql(&format!(
            "INSERT INTO users SELECT generate_series(1, {rows}); {LAST_ROW}"
        ));
        within(Duration::from_secs(1800), "the last row is read", || {
            (client.int("GUARD.EXISTS users 0") == 1).then_some(())
        });
        let status = std::fs::read_to_string(format!("/proc/{}/status", follower.pid()));
        let status = status.expect("this row needs Linux");
        let mut peak = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:");
        let kilobytes = peak.nth(1).and_then(|number| number.parse::<f64>().ok());
        kilobytes.expect("the kernel shows a peak") * 1024.0
    }
}

impl Rig<Mariadb> {
    fn mariadb() -> Self {
        let database = Mariadb::start();
        database.sql(TABLE);
        let settings = format!("source = '{}'", database.url());
        Self::new(database, &settings)
    }

    fn rate(&self, bench: &Bench, batch: u32) -> f64 {
        let each_batch = |statement: &str| {
            let last = ROWS / batch - 1;
            format!("FOR i IN 0..{last} DO {statement}; END FOR//\n")
        };
        let insert = format!(
            "INSERT INTO users SELECT i * {batch} + seq, 0, repeat('x', 100) FROM seq_1_to_{batch}"
        );
        let update = format!(
            "UPDATE users SET n = 1 WHERE id BETWEEN i * {batch} + 1 AND (i + 1) * {batch}"
        );
        let backlog = each_batch(&insert) + &each_batch(&update);
        let script = format!("DELIMITER //\n{backlog}DELIMITER ;\n{LAST_ROW}");
        self.backlog_rate(bench, || drop(self.database.sql(&script)), || ())
    }

    fn lags_ms(&self) -> Vec<f64> {
        let (mut client, mut session) = (self.server.client(), self.database.session());
        client.ok("GUARD.CREATE users ERROR 1e-9");
        let _follower = self.follow();
        self.await_checkpoint();
        let lag = |id| {
            let start = Instant::now();
            session.run(&format!(
                "INSERT INTO users VALUES ({id}, 0, repeat('x', 100))"
            ));
            await_item(&mut client, id, 20);
            start.elapsed().as_secs_f64() * 1e3
        };
        (0..LAG_SAMPLES).map(lag).collect()
    }
}

/// Polls at a steady pace, where `eventually` would back off.
fn await_item(client: &mut Client, id: u32, pause_micros: u64) {
    let start = Instant::now();
    while client.int(format!("GUARD.EXISTS users {id}")) == 0 {
        assert!(
            start.elapsed() < PATIENCE,
            "row {id} never reached the guard"
        );
        std::thread::sleep(std::time::Duration::from_micros(pause_micros));
    }
}
