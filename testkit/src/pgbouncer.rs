//! A PgBouncer in transaction mode, in front of a test's PostgreSQL.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use crate::{Port, Postgres, Process, TempDir, eventually, tempdir};

/// All its clients share one session, so each sees whatever another has left there.
pub struct Pgbouncer {
    _process: Process,
    port: Port,
    _dir: TempDir,
}

impl Pgbouncer {
    pub fn start(database: &Postgres) -> Self {
        let (port, dir) = (Port::reserve(), tempdir().expect("a temporary directory"));
        let (config, log) = (dir.path().join("pgbouncer.ini"), dir.path().join("log"));
        let text = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n",
            database.port(),
            port.number(),
        );
        fs::write(&config, text).expect("the directory is writable");
        // Debian keeps it off an ordinary user's path.
        let debian = Some("/usr/sbin/pgbouncer").filter(|path| Path::new(path).exists());
        let mut command = Command::new(debian.unwrap_or("pgbouncer"));
        // It refuses to run as root.
        let is_root = rustix::process::geteuid().is_root();
        command.args(is_root.then_some("--user=nobody")).arg(config);
        let mut process = Process::spawn(&mut command, &log);
        eventually("PgBouncer listens", || {
            let log = || fs::read_to_string(&log).unwrap_or_default();
            assert_eq!(process.exit_status(), None, "{}", log());
            TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).is_ok()
        });
        Self {
            _process: process,
            port,
            _dir: dir,
        }
    }

    pub fn url(&self) -> String {
        let port = self.port.number();
        format!("postgres://postgres@127.0.0.1:{port}/postgres")
    }
}
