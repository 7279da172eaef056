//! The `cacheguard` command, from its start to its exit.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use testkit::{Server, tempdir};

use super::Section;
use crate::bench::{Bench, percentile};
use crate::row::Target::Faster;
use crate::row::{Row, Unit};

pub const SECTION: Section = Section {
    name: "cli",
    title: "The command",
    method: "Wall time of whole processes. The ids are 15 bytes long. `redis-cli --pipe` gets them \
        already encoded, 1,000 to a `GUARD.ADD`, for a filter created with room for them; \
        `cacheguard load` reads the plain file, checks each id, and sizes and arms the filter.",
    in_quick_run: false,
    run,
};

const IDS: u64 = 10_000_000;
const IDS_PER_COMMAND: u64 = 1000;
const RUNS_PER_ROUND: usize = 20;

/// The release build of the command, which sits beside this program.
pub fn cacheguard(server: &Server) -> Command {
    static BUILT: LazyLock<bool> = LazyLock::new(|| {
        let build = "build --quiet --release --package cacheguard-client --bin cacheguard";
        let status = testkit::cargo().args(build.split(' ')).status();
        status.expect("cargo runs").success()
    });
    assert!(*BUILT, "cannot build the command");
    let this_program = std::env::current_exe().expect("this program has a path");
    let mut command = Command::new(this_program.with_file_name("cacheguard"));
    command.args(["--url", &server.url()]);
    command
}

fn redis_cli(server: &Server) -> Command {
    let mut command = Command::new("redis-cli");
    command.args(["-p", &server.port().to_string()]);
    command
}

fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    let output = command.stdout(Stdio::piped()).output().expect("it runs");
    assert!(output.status.success(), "{command:?}: {output:?}");
    start.elapsed().as_secs_f64()
}

fn run(bench: &mut Bench) {
    let server = Server::start();
    if bench.wants("load") {
        load(bench, &server);
    }
    server.client().ok("FLUSHALL");
    server.client().ok("GUARD.ADD users 1");
    server.client().ok("GUARD.ARM users");
    for (name, ours, peer) in [
        ("lock", "lock job -- true", "PING"),
        ("status", "status", "INFO"),
    ] {
        let [[our_ms], [peer_ms]] = bench.medians(|side| {
            let mut command = [cacheguard, redis_cli][side](&server);
            command.args([ours, peer][side].split(' '));
            [1e3 * percentile(50, (0..RUNS_PER_ROUND).map(|_| seconds(&mut command)))]
        });
        let row = Row::new(name, &format!("`cacheguard {ours}`"), Unit::Millis, our_ms);
        bench.record(row.beside(&format!("`redis-cli {peer}`"), peer_ms));
    }
}

fn load(bench: &mut Bench, server: &Server) {
    let dir = tempdir().expect("a temporary directory");
    write_ids(dir.path()).expect("the files are writable");
    let mut client = server.client();
    let [[list], [table], [piped]] = bench.medians(|side| {
        client.ok("FLUSHALL");
        let mut command = [cacheguard, cacheguard, redis_cli][side](server);
        match side {
            0 => command.args(["load", "users", "ids.txt"]),
            1 => command.args(["load", "users", "ids.csv", "--column", "id"]),
            _ => {
                client.ok(format!("GUARD.CREATE users CAPACITY {}", IDS + IDS / 10));
                let commands = File::open(dir.path().join("ids.resp")).expect("it was written");
                command.arg("--pipe").stdin(commands)
            }
        };
        let took = seconds(command.current_dir(&dir));
        let items = client.map("GUARD.INFO users")["items"].int() as u64;
        assert!(items > IDS - IDS / 100, "only {items} ids arrived");
        [took]
    });
    let peer = "`redis-cli --pipe`";
    let row = Row::new("load", "`cacheguard load`, 10 M ids", Unit::Seconds, list);
    bench.record(row.beside(peer, piped).target(Faster(2.0)));
    let row = Row::new(
        "load.csv",
        "the same from a CSV column",
        Unit::Seconds,
        table,
    );
    bench.record(row.beside(peer, piped));
}

fn write_ids(dir: &Path) -> std::io::Result<()> {
    let create = |name| File::create(dir.join(name)).map(BufWriter::new);
    let (mut list, mut table) = (create("ids.txt")?, create("ids.csv")?);
    let mut commands = create("ids.resp")?;
    writeln!(table, "id,name,country")?;
    for number in 0..IDS {
        if number % IDS_PER_COMMAND == 0 {
            let words = IDS_PER_COMMAND + 2;
            write!(commands, "*{words}\r\n$9\r\nGUARD.ADD\r\n$5\r\nusers\r\n")?;
        }
        let id = 100_000_000_000_000 + number;
        writeln!(list, "{id}")?;
        writeln!(table, "{id},\"Doe, Jane\",NO")?;
        write!(commands, "$15\r\n{id}\r\n")?;
    }
    [list, table, commands]
        .iter_mut()
        .try_for_each(Write::flush)
}
