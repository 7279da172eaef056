//! A MariaDB server of the test's own, with a row binlog and an empty database `shop`.
//! If `MYSQL_SERVER` names a `mysqld`, that runs in its place.

use std::fs;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{Port, Process, TempDir, eventually, tempdir};

/// Small, and with no waits for the disk: `kill -9` loses nothing that the kernel has.
const OPTIONS: &str = "--no-defaults --skip-name-resolve \
    --innodb-use-native-aio=0 --innodb-flush-method=fsync \
    --innodb-flush-log-at-trx-commit=2 --character-set-server=utf8mb4";
const MARIADB_OPTIONS: &str = "--debug-no-sync --innodb-log-file-size=16M";
/// The last is MariaDB's default.
const MYSQL_OPTIONS: &str = "--innodb-redo-log-capacity=16M --sync-binlog=0 --mysqlx=OFF \
    --innodb-doublewrite=OFF --gtid-mode=ON --enforce-gtid-consistency --log-replica-updates=OFF";
const MYSQL_ROOT: &str = "CREATE USER root@'%'; GRANT ALL ON *.* TO root@'%' WITH GRANT OPTION;";
const END_OF_REPLY: &str = "end of reply";

/// The files of a new installation, which takes seconds to make.
static INSTALLATION: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let dir = tempdir().expect("a temporary directory");
    let data = dir.path().join("data");
    let mut command = Command::new(mysql().unwrap_or("mariadb-install-db".into()));
    command
        .args(common_options())
        .args(directory_options(dir.path()));
    if Mariadb::is_mysql() {
        let script = dir.path().join("root.sql");
        fs::write(&script, MYSQL_ROOT.replace("; ", ";\n")).expect("the directory is writable");
        command
            .args(["--initialize-insecure", "--init-file"])
            .arg(script);
    } else {
        command.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
    }
    let output = command
        .output()
        .expect("the installer runs; Debian has it in mariadb-server");
    assert!(output.status.success(), "{output:?}");
    let mut files = files_under(&data, Path::new(""));
    // Each MySQL must make up a UUID of its own.
    files.retain(|(path, _)| path != Path::new("auto.cnf"));
    files
});

fn mysql() -> Option<PathBuf> {
    std::env::var_os("MYSQL_SERVER").map(PathBuf::from)
}

fn common_options() -> impl Iterator<Item = &'static str> {
    let own = mysql().map_or(MARIADB_OPTIONS, |_| MYSQL_OPTIONS);
    OPTIONS.split(' ').chain(own.split(' '))
}

fn directory_options(dir: &Path) -> [String; 2] {
    let dir = dir.display();
    [format!("--datadir={dir}/data"), format!("--tmpdir={dir}")]
}

fn files_under(root: &Path, dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = fs::read_dir(root.join(dir)).expect("the directory is readable");
    let paths = entries.map(|entry| dir.join(entry.expect("an entry").file_name()));
    let files = paths.flat_map(|path| match fs::read(root.join(&path)) {
        Ok(contents) => vec![(path, contents)],
        Err(_) => files_under(root, &path),
    });
    files.collect()
}

pub struct Mariadb {
    process: Process,
    port: Port,
    options: String,
    dir: TempDir,
}

impl Mariadb {
    pub fn start() -> Self {
        Self::with("")
    }

    /// Starts with more options, such as `--binlog-row-image=MINIMAL`.
    pub fn with(options: &str) -> Self {
        let dir = tempdir().expect("a temporary directory");
        for (path, contents) in INSTALLATION.iter() {
            let path = dir.path().join("data").join(path);
            fs::create_dir_all(path.parent().expect("a parent")).expect("a directory");
            fs::write(path, contents).expect("the directory is writable");
        }
        let port = Port::reserve();
        let this = Self {
            process: launch(dir.path(), port.number(), options),
            options: options.into(),
            port,
            dir,
        };
        Session::open(this.port(), "mysql").run("CREATE DATABASE shop");
        this
    }

    /// Whether MySQL runs in MariaDB's place.
    pub fn is_mysql() -> bool {
        mysql().is_some()
    }

    /// Sets this server up to replicate what `primary` logs from now on, after a `START REPLICA`.
    pub fn point_at(&self, primary: &Self) {
        let (port, (file, offset)) = (primary.port(), primary.binlog_end());
        let (change, source) = match Self::is_mysql() {
            true => ("REPLICATION SOURCE", "SOURCE"),
            false => ("MASTER", "MASTER"),
        };
        self.sql(&format!(
            "CHANGE {change} TO {source}_HOST = '127.0.0.1', {source}_PORT = {port}, \
             {source}_USER = 'root', {source}_LOG_FILE = '{file}', {source}_LOG_POS = {offset}"
        ));
    }

    /// Crashes, and has the replica take over at the same address.
    pub fn fail_over_to(&mut self, mut replica: Self) {
        self.kill();
        replica.sql("STOP REPLICA; RESET REPLICA ALL");
        replica.kill();
        std::mem::swap(&mut self.dir, &mut replica.dir);
        self.options = replica.options;
        self.restart();
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/shop", self.port())
    }

    pub fn session(&self) -> Session {
        Session::open(self.port(), "shop")
    }

    /// Runs statements in a session of their own.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<Vec<String>> {
        self.session().run(statements)
    }

    /// The binlog's file, and the offset of its end.
    pub fn binlog_end(&self) -> (String, u64) {
        let show = mysql().map_or("SHOW MASTER STATUS", |_| "SHOW BINARY LOG STATUS");
        let status = self.sql(show).remove(0);
        (status[0].clone(), status[1].parse().expect("an offset"))
    }

    /// `kill -9`. The port and the files stay.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts again on the same port and files, after a `kill -9` if it still runs.
    pub fn restart(&mut self) {
        self.kill();
        self.process = launch(self.dir.path(), self.port(), &self.options);
    }
}

fn launch(dir: &Path, port: u16, options: &str) -> Process {
    // Debian keeps it off an ordinary user's path.
    let debian = Path::new("/usr/sbin/mariadbd");
    let mariadb = if debian.exists() {
        debian
    } else {
        Path::new("mariadbd")
    };
    let mut command = Command::new(mysql().unwrap_or(mariadb.into()));
    command
        .args(common_options())
        .args(directory_options(dir))
        .args([
            "--bind-address=127.0.0.1",
            &format!("--port={port}"),
            "--socket=socket",
        ])
        .args(["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"])
        .args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--user=root"),
        )
        .args(options.split_whitespace());
    let log = dir.join("log");
    let mut process = Process::spawn(&mut command, &log);
    eventually("MariaDB listens", || {
        let log = || fs::read_to_string(&log).unwrap_or_default();
        assert!(process.exit_status().is_none(), "MariaDB ended:\n{}", log());
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
    });
    process
}

/// One connection, through the `mariadb` program. An error ends it.
pub struct Session {
    input: PipeWriter,
    output: BufReader<PipeReader>,
    _client: Process,
}

impl Session {
    fn open(port: u16, database: &str) -> Self {
        let pipe = || io::pipe().expect("a pipe");
        let ((stdin, input), (output, stdout)) = (pipe(), pipe());
        let client = Process::spawn_as_is(
            Command::new("mariadb")
                .args([
                    "--no-defaults",
                    "--user=root",
                    "--protocol=tcp",
                    "--host=127.0.0.1",
                ])
                .args([&format!("--port={port}"), "--skip-ssl", "--skip-reconnect"])
                .args(["--batch", "--raw", "--unbuffered", "--skip-column-names"])
                .args(["--default-character-set=utf8mb4", database])
                .stdin(stdin)
                .stderr(stdout.try_clone().expect("a pipe"))
                .stdout(stdout),
        );
        Self {
            input,
            output: BufReader::new(output),
            _client: client,
        }
    }

    /// The rows of all the statements, which must succeed.
    #[track_caller]
    pub fn run(&mut self, statements: &str) -> Vec<Vec<String>> {
        // If the program has ended, its output says why.
        let _ = writeln!(self.input, "{statements};\nSELECT '{END_OF_REPLY}';");
        let mut lines = Vec::new();
        for line in (&mut self.output).lines().map_while(Result::ok) {
            if line == END_OF_REPLY {
                let cells = |line: &String| line.split('\t').map(String::from).collect();
                return lines.iter().map(cells).collect();
            }
            lines.push(line);
        }
        let error = lines.pop().unwrap_or_default();
        panic!("{statements:.300} failed: {error}")
    }
}
