//! Runs one example against its own Redis and its own table, a directory with a file a row.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use testkit::{Cluster, Process, Reply, Server, TempDir, eventually, tempdir, workspace_root};

/// A stalled load keeps its lease for as long as the test needs.
const OPTIONS: &str = "--cacheguard.lease-ms 600000";

pub struct App {
    program: &'static str,
    deployment: Deployment,
    table: TempDir,
}

enum Deployment {
    One(Box<Server>),
    Cluster(Cluster),
}

impl App {
    pub fn on_one_server(program: &'static str) -> Self {
        Self::new(program, Deployment::One(Server::with(OPTIONS).into()))
    }

    pub fn on_a_cluster(program: &'static str) -> Self {
        let cluster = Cluster::new(Cluster::options().args(OPTIONS), 0);
        Self::new(program, Deployment::Cluster(cluster))
    }

    fn new(program: &'static str, deployment: Deployment) -> Self {
        Self {
            program,
            deployment,
            table: tempdir().expect("a temporary directory"),
        }
    }

    pub fn row(&self, id: u32) -> PathBuf {
        self.table.path().join(id.to_string())
    }

    pub fn get(&self, id: u32) -> Run {
        self.run(&["get", &id.to_string()])
    }

    #[track_caller]
    pub fn put(&self, id: u32, name: &str) {
        let mut run = self.run(&["put", &id.to_string(), name]);
        assert!(run.process.wait().success(), "{}", run.output("stderr"));
    }

    /// Starts a reader whose load can't end yet, because the row is a named pipe.
    pub fn stall_load(&self, id: u32) -> StalledLoad {
        let made = Command::new("mkfifo").arg(self.row(id)).status();
        assert!(made.expect("mkfifo runs").success());
        let reader = self.get(id);
        let row = self.row(id);
        // This returns once the reader has opened the other end.
        let opening = thread::spawn(|| File::create(row).expect("the pipe opens"));
        eventually("the reader starts its load", || opening.is_finished());
        let pipe = opening.join().expect("an open pipe");
        StalledLoad { pipe, reader }
    }

    /// Sends a command, whose first argument is its key, past the example.
    #[track_caller]
    pub fn redis(&self, command: &str) -> Reply {
        let key = command.split(' ').nth(1).expect("a key");
        self.server_of(key).client().ok(command)
    }

    /// How many open connections last tried to read this row.
    pub fn readers_of(&self, id: u32) -> usize {
        let mut client = self.server_of(&format!("app:user:{id}")).client();
        let list = client.text("CLIENT LIST").to_lowercase();
        list.matches("cmd=cache.lockget").count() + list.matches("cmd=guard.check").count()
    }

    /// A client that doesn't know a module's keys still works, but with a detour for each command.
    #[track_caller]
    pub fn assert_no_command_was_redirected(&self) {
        if let Deployment::Cluster(cluster) = &self.deployment {
            for node in &cluster.nodes {
                assert_eq!(
                    node.client().info("errorstats").get("errorstat_MOVED"),
                    None
                );
            }
        }
    }

    fn server_of(&self, key: &str) -> &Server {
        match &self.deployment {
            Deployment::One(server) => server,
            Deployment::Cluster(cluster) => cluster.server_of(key),
        }
    }

    fn run(&self, args: &[&str]) -> Run {
        let outputs = tempdir().expect("a temporary directory");
        let output = |name| File::create(outputs.path().join(name)).expect("a writable directory");
        let on_cluster = matches!(self.deployment, Deployment::Cluster(_));
        let process = Process::spawn_as_is(
            Command::new("env")
                .args(self.program.split(' '))
                .args(args)
                .current_dir(workspace_root().join("examples/clients"))
                .env("REDIS_HOST", "127.0.0.1")
                .env("REDIS_PORT", self.server_of("any").port().to_string())
                .env("REDIS_CLUSTER", if on_cluster { "1" } else { "" })
                .env("USERS_DIR", self.table.path())
                .stdout(output("stdout"))
                .stderr(output("stderr")),
        );
        Run { process, outputs }
    }
}

/// One run of an example.
pub struct Run {
    process: Process,
    outputs: TempDir,
}

impl Run {
    #[track_caller]
    pub fn assert_loads(self, answer: &str) {
        assert_eq!(self.loads_to_answer(answer), 1, "loads for {answer:?}");
    }

    /// Checks the answer, and that the table was left alone.
    #[track_caller]
    pub fn assert_knows(self, answer: &str) {
        assert_eq!(self.loads_to_answer(answer), 0, "loads for {answer:?}");
    }

    #[track_caller]
    pub fn assert_fails(mut self, sign: &str) {
        assert!(!self.process.wait().success());
        let printed = self.output("stdout") + &self.output("stderr");
        assert!(printed.contains(sign), "{printed}");
    }

    #[track_caller]
    fn loads_to_answer(mut self, answer: &str) -> usize {
        assert!(self.process.wait().success(), "{}", self.output("stderr"));
        assert_eq!(self.output("stdout"), format!("{answer}\n"));
        self.output("stderr").matches("loading").count()
    }

    fn output(&self, name: &str) -> String {
        fs::read_to_string(self.outputs.path().join(name)).expect("text")
    }
}

pub struct StalledLoad {
    pipe: File,
    reader: Run,
}

impl StalledLoad {
    #[track_caller]
    pub fn finish_with(mut self, row: &str) {
        self.pipe.write_all(row.as_bytes()).expect("an open pipe");
        drop(self.pipe);
        self.reader.assert_loads(row);
    }
}
