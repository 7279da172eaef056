//! `cacheguard follow`, between real databases and real servers.
#![cfg(feature = "cli")]

mod changes;
mod chaos;
mod guards;
mod outages;
mod postgres;
mod refusals;
mod resyncs;
mod tags;
mod values;

use std::fs;
use std::process::Command;

use testkit::{
    Client, Mariadb, Postgres, Process, Server, TempDir, eventually, eventually_some, tempdir,
};

const USERS: &str = "CREATE TABLE users (id int PRIMARY KEY, email varchar(300), n int DEFAULT 0)";
/// The tests arm this guard themselves, so that they can see what disarms it.
const CONFIG: &str = r#"
    [[table]]
    name = "users"
    keys = ["user:{id}", "email:{email}"]
    guards = [{ filter = "users", item = "{id}", build = false }]"#;
/// The follower builds this one.
const KEPT: &str = r#"
    [[table]]
    name = "users"
    keys = ["user:{id}"]
    guards = [{ filter = "users", item = "{id}", error = 1e-9 }]"#;
const FOLLOWER_BEHIND: &str = "its follower is down or behind";

/// What the tests need from either kind of database.
trait Database {
    /// With `USERS`, and ready to be followed.
    fn with_users() -> Self;
    fn source(&self) -> String;
    fn rows(&self, statements: &str) -> Vec<Vec<String>>;
    /// As in a checkpoint.
    fn log_end(&self) -> (Option<String>, u64);
}

impl Database for Mariadb {
    fn with_users() -> Self {
        let database = Self::start();
        database.sql(USERS);
        database
    }

    fn source(&self) -> String {
        self.url()
    }

    fn rows(&self, statements: &str) -> Vec<Vec<String>> {
        self.sql(statements)
    }

    fn log_end(&self) -> (Option<String>, u64) {
        let (file, offset) = self.binlog_end();
        (Some(file), offset)
    }
}

impl Database for Postgres {
    fn with_users() -> Self {
        let database = Self::with(&["wal_level=logical"]);
        database.sql(&format!(
            "{USERS}; CREATE PUBLICATION cacheguard_postgres FOR TABLE users"
        ));
        database
    }

    fn source(&self) -> String {
        self.url()
    }

    fn rows(&self, statements: &str) -> Vec<Vec<String>> {
        let cells = |line: &str| line.split('|').map(String::from).collect();
        self.sql(statements).lines().map(cells).collect()
    }

    fn log_end(&self) -> (Option<String>, u64) {
        // Without a commit, the flushed log may end within a record for 15 s.
        let end = self.sql("SELECT pg_logical_emit_message(true, '', '') - '0/0'");
        (None, end.parse().unwrap())
    }
}

struct Follower {
    process: Process,
    dir: TempDir,
}

impl Follower {
    fn spawn(source: &str, redis_url: &str, config: &str, arguments: &[&str]) -> Self {
        Self::spawn_with(source, redis_url, config, |command| command.args(arguments))
    }

    fn spawn_with(
        source: &str,
        redis_url: &str,
        config: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let dir = tempdir().unwrap();
        let settle = if config.contains("settle") {
            ""
        } else {
            "settle = '0ms'"
        };
        let config = format!("source = '{source}'\n{settle}\n{config}");
        fs::write(dir.path().join("follow.toml"), config).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_cacheguard"));
        command.args([
            "follow",
            "follow.toml",
            "--url",
            redis_url,
            "--timeout",
            "60s",
        ]);
        let process = Process::spawn(
            adjust(&mut command).current_dir(&dir),
            &dir.path().join("log"),
        );
        Self { process, dir }
    }

    fn start(database: &impl Database, redis_url: &str, config: &str) -> Self {
        let mut follower = Self::spawn(&database.source(), redis_url, config, &[]);
        follower.await_log("following from");
        follower
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    #[track_caller]
    fn await_log(&mut self, text: &str) {
        eventually(text, || {
            let has_ended = self.process.exit_status().is_some();
            self.log().contains(text) || has_ended && panic!("the follower ended")
        });
    }

    #[track_caller]
    fn assert_stops(&mut self, status: i32, text: &str) {
        assert_eq!(self.process.wait().code(), Some(status));
        assert!(self.log().contains(text), "wanted {text:?}");
    }

    fn sweeps(&self) -> usize {
        self.log().matches("sweeping").count()
    }

    fn builds(&self) -> usize {
        self.log().matches("building the guard").count()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The follower's log:\n{}", self.log());
        }
    }
}

/// Waits until the checkpoint on this server is at the end of the log.
#[track_caller]
fn await_checkpoint(database: &impl Database, redis: &mut Client) {
    let (file, offset) = database.log_end();
    eventually("the follower catches up", || {
        let keys = redis.ok("KEYS cacheguard:follow:*");
        keys.array().iter().any(|key| {
            let text = redis.call(["GET", &key.text()]);
            !text.is_nil() && !text.is_error() && {
                let at: serde_json::Value = serde_json::from_slice(text.bytes()).unwrap();
                (at["file"].as_str(), at["offset"].as_u64()) >= (file.as_deref(), Some(offset))
            }
        })
    });
}

/// A database, a server and a follower between them.
struct Rig<D = Mariadb> {
    follower: Follower,
    redis: Client,
    server: Server,
    database: D,
}

impl Rig {
    /// Users 1 to 3, in the table and in an armed guard.
    fn users(options: &str) -> Self {
        let rows = "INSERT INTO users (id, email) VALUES (1, 'a'), (2, 'b'), (3, 'c')";
        let mut rig = Self::new(Mariadb::with(options), &format!("{USERS}; {rows}"), CONFIG);
        rig.redis.ok("GUARD.CREATE users ERROR 1e-9");
        rig.redis.ok("GUARD.ADD users 1 2 3");
        rig.redis.ok("GUARD.ARM users");
        rig
    }
}

impl<D: Database> Rig<D> {
    fn new(database: D, schema: &str, config: &str) -> Self {
        database.rows(schema);
        let server = Server::start();
        Self {
            follower: Follower::start(&database, &server.url(), config),
            redis: server.client(),
            server,
            database,
        }
    }

    fn restart_follower(&mut self, config: &str) {
        self.follower.process.kill();
        self.follower = Follower::start(&self.database, &self.server.url(), config);
    }

    fn catch_up(&mut self) {
        await_checkpoint(&self.database, &mut self.redis);
    }

    /// `keys` are separated by spaces.
    fn cache(&mut self, keys: &str) {
        for key in keys.split(' ') {
            assert_eq!(self.redis.int(["CACHE.SET", key, "old"]), 1);
        }
    }

    fn cached(&mut self, keys: &str) -> String {
        // After a recovery a value is stale, but still there.
        let is_kept = |key: &&str| self.redis.read(["CACHE.GET", key]).value.is_some();
        keys.split(' ')
            .filter(is_kept)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Caches the keys, runs the statements, and says which keys are left.
    #[track_caller]
    fn survivors(&mut self, keys: &str, statements: &str) -> String {
        self.catch_up();
        self.cache(keys);
        self.database.rows(statements);
        self.catch_up();
        self.cached(keys)
    }

    /// The guard's answer while its follower is caught up, which a busy machine can interrupt.
    fn guard(&mut self, id: impl std::fmt::Display) -> String {
        eventually_some("the follower is caught up", || {
            let answer = self.redis.text(["GUARD.CHECK", "users", &id.to_string()]);
            let is_open_for_good = self.reason().is_some_and(|why| why != FOLLOWER_BEHIND);
            (answer != "unguarded" || is_open_for_good).then_some(answer)
        })
    }

    /// Why the guard is not blocking.
    fn reason(&mut self) -> Option<String> {
        if self.redis.ok("GUARD.INFO users").is_nil() {
            return Some("missing".into());
        }
        let info = self.redis.map("GUARD.INFO users");
        (!info["reason"].is_nil()).then(|| info["reason"].text())
    }

    /// Waits until the guard is armed and gives this answer.
    #[track_caller]
    fn await_guard(&mut self, id: impl std::fmt::Display, answer: &str) {
        eventually(&format!("{id} is {answer}"), || self.guard(&id) == answer);
    }

    /// Runs `cacheguard follow` with the option, beside the rig's own follower.
    fn run(&self, config: &str, option: &str) -> Follower {
        Follower::spawn(
            &self.database.source(),
            &self.server.url(),
            config,
            &[option],
        )
    }
}

/// The statement that inserts these users.
fn insert(ids: std::ops::Range<u32>) -> String {
    let rows: Vec<_> = ids.map(|id| format!("({id})")).collect();
    format!("INSERT INTO users (id) VALUES {}", rows.join(","))
}
