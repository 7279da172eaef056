//! `cacheguard follow`, between a real MariaDB and real servers.
#![cfg(feature = "cli")]

mod changes;
mod outages;
mod refusals;
mod resyncs;
mod values;

use std::fs;
use std::process::Command;

use testkit::{Client, Mariadb, Process, Server, TempDir, eventually, tempdir};

const USERS: &str = "CREATE TABLE users (id int PRIMARY KEY, email varchar(300), n int DEFAULT 0)";
const CONFIG: &str = r#"
    [[table]]
    name = "users"
    keys = ["user:{id}", "email:{email}"]
    guards = [{ filter = "users", item = "{id}" }]"#;

struct Follower {
    process: Process,
    dir: TempDir,
}

impl Follower {
    fn spawn(source: &str, redis_url: &str, config: &str, arguments: &[&str]) -> Self {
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
            command.args(arguments).current_dir(&dir),
            &dir.path().join("log"),
        );
        Self { process, dir }
    }

    fn start(database: &Mariadb, redis_url: &str, config: &str) -> Self {
        let mut follower = Self::spawn(&database.url(), redis_url, config, &[]);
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
}

impl Drop for Follower {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The follower's log:\n{}", self.log());
        }
    }
}

/// Waits until the checkpoint on this server is at the end of the binlog.
#[track_caller]
fn await_checkpoint(database: &Mariadb, redis: &mut Client) {
    let (file, offset) = database.binlog_end();
    eventually("the follower catches up", || {
        let keys = redis.ok("KEYS cacheguard:follow:shop*");
        keys.array().iter().any(|key| {
            let text = redis.call(["GET", &key.text()]);
            !text.is_nil() && !text.is_error() && {
                let at: serde_json::Value = serde_json::from_slice(text.bytes()).unwrap();
                (at["file"].as_str(), at["offset"].as_u64()) >= (Some(&file), Some(offset))
            }
        })
    });
}

/// A database, a server and a follower between them.
struct Rig {
    follower: Follower,
    redis: Client,
    server: Server,
    database: Mariadb,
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

    fn new(database: Mariadb, schema: &str, config: &str) -> Self {
        database.sql(schema);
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
        let is_hit = |key: &&str| self.redis.read(["CACHE.GET", key]).status == "hit";
        keys.split(' ').filter(is_hit).collect::<Vec<_>>().join(" ")
    }

    /// Caches the keys, runs the statements, and says which keys are left.
    #[track_caller]
    fn survivors(&mut self, keys: &str, statements: &str) -> String {
        self.catch_up();
        self.cache(keys);
        self.database.sql(statements);
        self.catch_up();
        self.cached(keys)
    }

    fn guard(&mut self, id: u32) -> String {
        self.redis.text(format!("GUARD.CHECK users {id}"))
    }
}
