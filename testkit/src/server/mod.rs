//! One Redis or Valkey server, with its own port and directory.

mod builder;
mod io_threads;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

pub use builder::{ServerBuilder, server_binary};

use crate::{Client, Port, Process, TempDir, eventually, tempdir, within};

const LOG: &str = "server.log";
const READY: &str = "Ready to accept connections";
const PORT_TAKEN: &str = "Address already in use";
const CRASHED: &str = "BUG REPORT START";
const PANICKED: &str = "panicked";
const LAUNCH_ATTEMPTS: usize = 5;
/// Long enough to load gigabytes.
const STARTUP_LIMIT: Duration = Duration::from_secs(300);

/// Killed when dropped. The drop fails the test if the server died unasked or the module panicked.
#[derive(Debug)]
pub struct Server {
    process: Option<Process>,
    options: ServerBuilder,
    port: Port,
    dir: TempDir,
    panics_expected: bool,
}

impl Server {
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Starts with more options, such as `--maxmemory 8mb`.
    #[track_caller]
    pub fn with(args: &str) -> Self {
        Self::builder().args(args).start()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port()).expect("the server accepts a connection")
    }

    pub fn clients(&self, count: usize) -> Vec<Client> {
        (0..count).map(|_| self.client()).collect()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Everything it has logged, over all its runs.
    pub fn log(&self) -> String {
        self.log_from(0)
    }

    pub fn is_valkey(&self) -> bool {
        self.client().info("server").get("valkey_version").is_some()
    }

    /// Major and minor version, of Valkey if it is Valkey.
    pub fn version(&self) -> (u32, u32) {
        let info = self.client().info("server");
        let text = info.get("valkey_version").or(info.get("redis_version"));
        let mut parts = text.expect("a version").split('.').flat_map(str::parse);
        parts.next().zip(parts.next()).expect("major.minor")
    }

    /// Such as `Valkey 9.1`.
    pub fn name_and_version(&self) -> String {
        let name = if self.is_valkey() { "Valkey" } else { "Redis" };
        let (major, minor) = self.version();
        format!("{name} {major}.{minor}")
    }

    /// `DEBUG DIGEST`.
    pub fn digest(&self) -> String {
        self.client().text("DEBUG DIGEST")
    }

    /// Checks the digest of a copy. Tries again if this server changed meanwhile, as it does
    /// when something expires.
    #[track_caller]
    pub fn assert_agrees(&self, what: &str, digest: impl Fn() -> String) {
        let (mut ours, mut theirs) = (String::new(), String::new());
        eventually("the primary is at rest", || {
            ours = self.digest();
            theirs = digest();
            ours == self.digest()
        });
        assert_eq!(ours, theirs, "{what} differs from the primary");
    }

    /// Lets the module panic without failing the test.
    pub fn expect_panics(&mut self) {
        self.panics_expected = true;
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process().pid()
    }

    /// `SIGSTOP`.
    pub fn pause(&self) {
        self.process().pause();
    }

    /// `SIGCONT`.
    pub fn resume(&self) {
        self.process().resume();
    }

    /// `kill -9`. The port and the files stay.
    #[track_caller]
    pub fn kill(&mut self) {
        let ended = self.process.take().and_then(|mut p| p.exit_status());
        assert_eq!(ended, None, "the server had died:\n{}", self.log_tail());
    }

    /// `SHUTDOWN` with `options`, such as `SAVE`, and waits for the exit.
    #[track_caller]
    pub fn shutdown(&mut self, options: &str) {
        let reply = self.client().try_call(format!("SHUTDOWN {options}"));
        assert!(reply.is_err(), "SHUTDOWN was refused: {reply:?}");
        self.await_exit();
    }

    /// `SIGTERM`, and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.process().terminate();
        self.await_exit();
    }

    /// Waits for a clean exit that the test has brought about.
    #[track_caller]
    pub fn await_exit(&mut self) {
        let status = self.process.take().expect("a running server").wait();
        assert!(status.success(), "{status}:\n{}", self.log_tail());
    }

    /// Starts again on the same port and files, after a `kill -9` if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        if let Err(log) = self.try_restart_with(|options| options) {
            panic!("the server did not restart:\n{log}");
        }
    }

    /// As `restart`, with changed options from now on. The error is the log of a failed start.
    #[track_caller]
    pub fn try_restart_with(
        &mut self,
        change: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Result<(), String> {
        self.kill();
        self.options = change(self.options.clone());
        self.launch()
    }

    /// Starts a replica of this server, and waits until it has caught up.
    #[track_caller]
    pub fn start_replica(&self) -> Self {
        let replica = Self::start();
        replica.replica_of(self);
        replica
    }

    /// `REPLICAOF`, and waits until it has caught up.
    #[track_caller]
    pub fn replica_of(&self, primary: &Self) {
        let port = primary.port();
        self.client().ok(format!("REPLICAOF 127.0.0.1 {port}"));
        self.await_sync(primary);
        eventually("the primary can save again", || {
            primary
                .client()
                .info("persistence")
                .int("rdb_bgsave_in_progress")
                == 0
        });
    }

    /// Waits until this replica has applied all that `primary` has done so far.
    #[track_caller]
    pub fn await_sync(&self, primary: &Self) {
        let (mut ours, mut theirs) = (self.client(), primary.client());
        eventually("the replica is linked", || {
            ours.info("replication").get("master_link_status") == Some("up")
        });
        let goal = theirs.info("replication").int("master_repl_offset");
        eventually("the replica catches up", || {
            ours.info("replication").int("slave_repl_offset") >= goal
        });
    }

    /// `BGREWRITEAOF`, and waits for it to succeed.
    #[track_caller]
    pub fn rewrite_aof(&self) {
        let mut client = self.client();
        let settle = |client: &mut Client| {
            eventually("no AOF rewrite is pending", || {
                let info = client.info("persistence");
                info.int("aof_rewrite_in_progress") + info.int("aof_rewrite_scheduled") == 0
            });
        };
        settle(&mut client);
        client.ok("BGREWRITEAOF");
        settle(&mut client);
        let info = client.info("persistence");
        assert_eq!(info.text("aof_last_bgrewrite_status"), "ok");
    }

    fn create(options: ServerBuilder) -> Result<Self, String> {
        let dir = tempdir().expect("a temporary directory");
        if let Some(files) = &options.files {
            copy_files(files, dir.path()).expect("the files can be copied");
        }
        let mut server = Self {
            process: None,
            options,
            port: Port::reserve(),
            dir,
            panics_expected: false,
        };
        for _ in 1..LAUNCH_ATTEMPTS {
            match server.launch() {
                Err(log) if log.contains(PORT_TAKEN) => server.port = Port::reserve(),
                outcome => return outcome.map(|()| server),
            }
        }
        server.launch().map(|()| server)
    }

    /// Watches the log rather than the port, where a stranger might answer.
    fn launch(&mut self) -> Result<(), String> {
        let earlier = fs::metadata(self.log_path()).map_or(0, |log| log.len() as usize);
        let mut command = self.options.command(self.port(), self.dir());
        let mut process = Process::spawn(&mut command, &self.log_path());
        within(STARTUP_LIMIT, "the server starts", || {
            if process.exit_status().is_some() {
                return Some(Err(self.log_from(earlier)));
            }
            self.log_from(earlier).contains(READY).then_some(Ok(()))
        })?;
        self.process = Some(process);
        Ok(())
    }

    #[track_caller]
    fn process(&self) -> &Process {
        self.process.as_ref().expect("a running server")
    }

    fn log_path(&self) -> PathBuf {
        self.dir().join(LOG)
    }

    fn log_from(&self, offset: usize) -> String {
        let log = fs::read(self.log_path()).expect("the log is readable");
        String::from_utf8_lossy(&log[offset..]).into_owned()
    }

    /// The start of a crash report, or else the last lines.
    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let trouble = |line: &&str| line.contains(CRASHED) || line.contains(PANICKED);
        let focus = lines.iter().position(trouble).unwrap_or(lines.len());
        lines[focus.saturating_sub(20)..lines.len().min(focus + 50)].join("\n")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- server on port {}\n{}", self.port(), self.log_tail());
            return;
        }
        // Valgrind looks for leaks only at an orderly exit.
        if self.is_running() && std::env::var_os("MEMCHECK_REPORTS").is_some() {
            self.resume();
            self.shutdown("NOSAVE NOW FORCE");
        }
        self.kill();
        let log = self.log();
        let failed = log.contains(CRASHED) || (log.contains(PANICKED) && !self.panics_expected);
        assert!(!failed, "a crash or a panic:\n{}", self.log_tail());
    }
}

/// Copies a server's files, but for its log.
fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_files(&entry.path(), &copy)?;
        } else if entry.file_name() != LOG {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
