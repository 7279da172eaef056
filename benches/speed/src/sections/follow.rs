//! `cacheguard follow`, between MariaDB and one server.

use std::time::Instant;

use testkit::{Client, Mariadb, PATIENCE, Process, Server, TempDir, eventually_some, tempdir};

use super::Section;
use super::cli::cacheguard;
use crate::bench::{Bench, percentile};
use crate::row::Target::AtLeast;
use crate::row::{Row, Unit};

pub const SECTION: Section = Section {
    name: "follow",
    title: "Following a binlog",
    method: "MariaDB, the follower and the server share the machine. Rows have a 100-byte text; \
        each is inserted, which adds to a guard and invalidates a key, and later updated, which \
        invalidates it again. The rate is that of a new follower working off a backlog of 200,000 \
        changes, its start included. The lag runs from sending an `INSERT` until the guard has it.",
    in_quick_run: false,
    run,
};

const ROWS: u32 = 100_000;
const LAG_SAMPLES: u32 = 2000;
const CHECKPOINT: &str = "cacheguard:follow:shop";
const CONFIG: &str = r#"
    [[table]]
    name = "users"
    keys = ["user:{id}"]
    guards = [{ filter = "users", item = "{id}" }]"#;

struct Rig {
    database: Mariadb,
    server: Server,
    dir: TempDir,
}

fn run(bench: &mut Bench) {
    for (name, rows_a_transaction) in [("bulk", 1000), ("single", 1)] {
        if bench.wants(name) {
            let rate = Rig::new().rate(bench, rows_a_transaction);
            let work = format!("changes, {rows_a_transaction} a transaction");
            bench.record(Row::new(name, &work, Unit::PerSecond, rate).target(AtLeast(5e4)));
        }
    }
    if bench.wants("lag") {
        let lags = Rig::new().lags_ms();
        for percent in [50, 99] {
            let (name, work) = (format!("lag.p{percent}"), format!("lag, p{percent}"));
            let lag = percentile(percent, lags.iter().copied());
            bench.record(Row::new(&name, &work, Unit::Millis, lag));
        }
    }
}

impl Rig {
    fn new() -> Self {
        let (database, dir) = (Mariadb::start(), tempdir().expect("a temporary directory"));
        database
            .sql("CREATE TABLE users (id int PRIMARY KEY, n int DEFAULT 0, about varchar(200))");
        let config = format!("source = '{}'\n{CONFIG}", database.url());
        std::fs::write(dir.path().join("follow.toml"), config).expect("it is writable");
        Self {
            database,
            server: Server::start(),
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
    fn rate(&self, bench: &Bench, batch: u32) -> f64 {
        let follower = self.follow();
        let checkpoint = self.await_checkpoint();
        drop(follower);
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
        let last = "INSERT INTO users (id) VALUES (0)";
        self.database
            .sql(&format!("DELIMITER //\n{backlog}DELIMITER ;\n{last}"));
        let mut client = self.server.client();
        let [[rate]] = bench.medians(|_| {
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
