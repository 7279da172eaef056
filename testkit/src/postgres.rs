//! A private PostgreSQL on loopback: the system's, or the one in the directory `POSTGRES_BIN`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::geteuid;

use crate::{Port, Process, TempDir, eventually};

/// Debian keeps the server's programs off the `PATH`, under `VERSION/bin` here.
const DEBIAN_HOME: &str = "/usr/lib/postgresql";
/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;
const LOG: &str = "server.log";
const READY: &str = "database system is ready to accept";
const DEFAULTS: [&str; 5] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "dynamic_shared_memory_type=mmap",
    "fsync=off",
    "lc_messages=C",
];

/// Its user and its database are both `postgres`, with no password. Stopped when dropped.
#[derive(Debug)]
pub struct Postgres {
    process: Option<Process>,
    settings: Vec<String>,
    port: Port,
    dir: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Starts with more settings, such as `wal_level=logical`.
    pub fn with(settings: &[&str]) -> Self {
        let settings = DEFAULTS.iter().chain(settings);
        let mut postgres = Self::without_files(settings.map(|s| format!("--{s}")).collect());
        let mut initdb = postgres.program("initdb");
        initdb.args(["--username=postgres", "--auth=trust", "--no-sync"]);
        output_of(initdb.args(["--encoding=UTF8", "--no-locale"]));
        postgres.restart();
        postgres
    }

    fn without_files(settings: Vec<String>) -> Self {
        Self {
            process: None,
            settings,
            port: Port::reserve(),
            dir: directory(),
        }
    }

    /// A copy that streams from this server.
    pub fn start_standby(&self) -> Self {
        let mut standby = Self::without_files(self.settings.clone());
        let mut copy = standby.program("pg_basebackup");
        copy.args([
            "--pgdata=data",
            "--checkpoint=fast",
            "--no-sync",
            "--write-recovery-conf",
        ]);
        output_of(copy.args(["--dbname", &self.url()]));
        standby.restart();
        standby
    }

    /// Crashes, and has the standby take over at the same address.
    pub fn fail_over_to(&mut self, mut standby: Self) {
        self.stop();
        standby.sql("SELECT pg_promote()");
        standby.stop();
        std::mem::swap(&mut self.dir, &mut standby.dir);
        self.restart();
    }

    /// Stops as an administrator would, which waits for replication connections.
    pub fn shut_down(&mut self) {
        output_of(self.program("pg_ctl").args(["stop", "--mode=fast"]));
        self.process = None;
    }

    /// Writes a file in the data directory that only the server's user can read.
    pub fn write_file(&self, name: &str, contents: &[u8]) {
        let path = self.dir.path().join("data").join(name);
        fs::write(&path, contents).expect("the directory is writable");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("it is ours");
        if geteuid().is_root() {
            chown(&path, Some(NOBODY), Some(NOBODY)).expect("root can give a file away");
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port())
    }

    /// Runs statements that must succeed. Returns their rows, one a line, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let mut psql = self.program("psql");
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]);
        output_of(psql.args(["--command", statements, &self.url()]))
    }

    /// Runs a psql script that must succeed, with its variables set.
    #[track_caller]
    pub fn run_file(&self, script: &Path, variables: &[(&str, u64)]) {
        let mut psql = self.program("psql");
        psql.args([
            "--no-psqlrc",
            "--set=ON_ERROR_STOP=1",
            "--dbname",
            &self.url(),
        ]);
        for (name, value) in variables {
            psql.arg(format!("--set={name}={value}"));
        }
        // As input, since the server's user may not be allowed to open it.
        output_of(psql.stdin(fs::File::open(script).expect("the script is readable")));
    }

    /// Everything it has logged, over all its runs.
    pub fn log(&self) -> String {
        let log = fs::read(self.dir.path().join(LOG)).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// Stops as in a crash, but for giving back shared memory. The port and the files stay.
    fn stop(&mut self) {
        if let Some(_killed_if_need_be) = self.process.take() {
            let _ = (self.program("pg_ctl").args(["stop", "--mode=immediate"])).output();
        }
    }

    /// Starts on the same port and files, after a `stop` if it still runs.
    pub fn restart(&mut self) {
        self.stop();
        let earlier_runs = self.log().matches(READY).count();
        let mut command = self.program("postgres");
        command.arg(format!("--port={}", self.port()));
        let mut process = Process::spawn(command.args(&self.settings), &self.dir.path().join(LOG));
        eventually("PostgreSQL starts", || {
            assert_eq!(process.exit_status(), None, "{}", self.log());
            self.log().matches(READY).count() > earlier_runs
        });
        self.process = Some(process);
    }

    fn program(&self, name: &str) -> Command {
        let programs = std::env::var_os("POSTGRES_BIN")
            .map(PathBuf::from)
            .or_else(debian_programs);
        let mut command = Command::new(programs.unwrap_or_default().join(name));
        command.current_dir(&self.dir);
        command.env("PGDATA", self.dir.path().join("data"));
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", self.dir.path());
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

fn directory() -> TempDir {
    if !geteuid().is_root() {
        return tempfile::tempdir().expect("a temporary directory");
    }
    // Root's own TMPDIR may be closed to other users.
    let dir = tempfile::tempdir_in("/tmp").expect("a temporary directory");
    chown(&dir, Some(NOBODY), Some(NOBODY)).expect("root can give a directory away");
    dir
}

/// Those of the newest version.
fn debian_programs() -> Option<PathBuf> {
    let programs = |version: &u32| Path::new(DEBIAN_HOME).join(format!("{version}/bin"));
    let entries = fs::read_dir(DEBIAN_HOME).ok()?.flatten();
    let versions = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let servers = versions.filter(|version| programs(version).join("initdb").exists());
    servers.max().as_ref().map(programs)
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("is PostgreSQL installed? Cannot run {command:?}: {error}"),
    };
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_apply_and_rows_survive_a_restart() {
        let mut postgres = Postgres::with(&["wal_level=logical"]);
        assert_eq!(postgres.sql("SHOW wal_level"), "logical");
        postgres.sql("CREATE TABLE t (n int, s text); INSERT INTO t VALUES (1, 'a'), (2, 'b')");
        postgres.restart();
        assert_eq!(postgres.sql("SELECT * FROM t ORDER BY n"), "1|a\n2|b");
    }
}
