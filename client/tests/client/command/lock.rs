//! `cacheguard lock`, and the processes under it.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use testkit::{Process, Server, TempDir, eventually, eventually_some, tempdir};

use super::*;

/// A child, a grandchild that ignores `SIGTERM`, and an orphan in a session of its own.
const FAMILY: &str = r#"
    sh -c 'trap "" TERM; echo $$ >stubborn; exec sleep 300' &
    (setsid sh -c 'echo $$ >orphan; exec sleep 300' &)
    echo $$ >child; wait"#;

/// A shell script that runs under the lock `job`, in a directory of its own.
struct Locked {
    process: Process,
    dir: TempDir,
}

impl Locked {
    fn start(url: &str, options: &str, script: &str) -> Self {
        let mut command = cacheguard(url, &format!("lock job {options} -- sh -c"));
        Self::run(command.arg(script))
    }

    fn run(command: &mut Command) -> Self {
        let dir = tempdir().unwrap();
        // Out of the terminal's foreground, if the tests have a terminal.
        command.current_dir(&dir).process_group(0);
        let process = Process::spawn(command, &dir.path().join("log"));
        Self { process, dir }
    }

    /// Waits for the script to write a line to a file.
    fn line(&self, file: &str) -> String {
        eventually_some(file, || {
            let text = fs::read_to_string(self.dir.path().join(file)).ok()?;
            Some(text.strip_suffix('\n')?.to_owned())
        })
    }

    fn family(&self) -> [String; 3] {
        ["child", "stubborn", "orphan"].map(|file| self.line(file))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.pid() as i32).unwrap(), signal).unwrap();
    }

    fn status(&mut self) -> i32 {
        self.process.wait().code().unwrap()
    }
}

fn is_running(pid: &String) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn is_held(server: &Server) -> bool {
    server.client().int("EXISTS job") == 1
}

#[test]
fn the_command_gets_its_arguments_input_and_fence_and_gives_its_status() {
    let server = Server::start();
    let sh = |script| {
        let mut command = cacheguard(&server.url(), "lock job -- sh -c");
        command.args([script, "sh", "--json $HOME *"]);
        command
    };
    let input = fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap();
    let echoed = expect(
        3,
        sh(r#"echo "$1"; head -n 1; exit 3"#).stdin(Stdio::from(input)),
    );
    assert_eq!(
        (&*echoed.stdout, &*echoed.stderr),
        ("--json $HOME *\n[package]\n", "")
    );
    let fence = || {
        expect(0, &mut sh("echo $CACHEGUARD_FENCE"))
            .stdout
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    assert!(fence() < fence());
    expect(128 + 9, &mut sh("kill -9 $$"));
    expect(
        127,
        &mut cacheguard(&server.url(), "lock job -- no-such-program"),
    );
    expect(126, &mut cacheguard(&server.url(), "lock job -- /dev/null"));
    assert!(!is_held(&server));
}

#[test]
fn a_held_lock_is_refused_or_waited_for() {
    let server = Server::start();
    server.client().ok("LOCK.ACQUIRE job other 600000 SHARED");
    for words in ["lock job -- echo ran", "lock job --wait 50ms -- echo ran"] {
        assert_eq!(expect(75, &mut cacheguard(&server.url(), words)).stdout, "");
    }
    expect(
        0,
        &mut cacheguard(&server.url(), "lock job --shared -- true"),
    );
    let mut waiting = Locked::start(&server.url(), "--wait forever", "exit 5");
    server.client().await_blocked(1);
    server.client().ok("LOCK.RELEASE job other");
    assert_eq!(waiting.status(), 5);
}

#[test]
fn losing_the_lock_stops_the_child_and_all_its_descendants() {
    let server = Server::start();
    let mut locked = Locked::start(&server.url(), "--ttl 3s", FAMILY);
    let family = locked.family();
    assert!(family.iter().all(is_running));
    server.client().ok("DEL job");
    assert_eq!(locked.status(), 76);
    assert!(!family.iter().any(is_running));
    assert!(locked.line("log").contains("lost the lock"));
}

#[test]
fn without_a_server_the_command_is_warned_and_stopped() {
    let server = Server::start();
    let script =
        "trap 'echo TERM >warned' TERM; echo $$ >child; while :; do sleep 300 & wait; done";
    let mut locked = Locked::start(&server.url(), "--ttl 3s", script);
    let child = locked.line("child");
    server.pause();
    assert_eq!(locked.line("warned"), "TERM");
    assert_eq!(locked.status(), 76);
    assert!(!is_running(&child));
}

#[test]
fn a_loss_that_the_watchdog_had_no_time_to_see_is_still_reported() {
    let server = Server::start();
    let script = "echo >started; until [ -e go ]; do sleep 0.05; done";
    let mut locked = Locked::start(&server.url(), "--ttl 1h", script);
    locked.line("started");
    server.client().ok("DEL job");
    fs::write(locked.dir.path().join("go"), "").unwrap();
    assert_eq!(locked.status(), 76);
}

#[test]
fn signals_are_passed_on_and_the_lock_is_kept_until_the_end() {
    let server = Server::start();
    let script = "trap 'echo >usr1' USR1; trap 'echo >term' TERM; echo >started
        until [ -e go ]; do sleep 0.05; done; exit 9";
    let mut locked = Locked::start(&server.url(), "", script);
    locked.line("started");
    for (signal, file) in [(Signal::USR1, "usr1"), (Signal::TERM, "term")] {
        locked.signal(signal);
        locked.line(file);
        assert!(is_held(&server));
    }
    fs::write(locked.dir.path().join("go"), "").unwrap();
    assert_eq!(locked.status(), 9);
    assert!(!is_held(&server));
}

#[test]
fn a_terminated_command_leaves_nothing_to_work_without_the_lock() {
    let server = Server::start();
    let mut locked = Locked::start(&server.url(), "--grace 200ms", FAMILY);
    let family = locked.family();
    locked.signal(Signal::TERM);
    assert_eq!(locked.status(), 128 + 15);
    assert!(!family.iter().any(is_running) && !is_held(&server));
}

#[test]
fn the_command_does_not_survive_a_kill_of_its_supervisor() {
    let server = Server::start();
    let script = "sleep 300 & echo $! >grandchild; echo $$ >child; wait";
    let mut locked = Locked::start(&server.url(), "--ttl 3s", script);
    let family = [locked.line("child"), locked.line("grandchild")];
    eventually("the lock is renewed", || {
        crate::support::calls(&server, "lock.renew") > 0
    });
    locked.process.kill();
    eventually("they die", || !family.iter().any(is_running));
}

#[test]
fn nohup_still_shields_the_command() {
    let server = Server::start();
    let mut command = Command::new("nohup");
    command.args([
        env!("CARGO_BIN_EXE_cacheguard"),
        "lock",
        "job",
        "-u",
        &server.url(),
    ]);
    let script = "kill -HUP $PPID $$; exit 4";
    assert_eq!(
        Locked::run(command.args(["--", "sh", "-c", script])).status(),
        4
    );
}

#[test]
fn at_a_terminal_the_command_reads_the_keyboard_and_gets_each_interrupt_once() {
    let (server, dir) = (Server::start(), tempdir().unwrap());
    let job = r#"read -r word </dev/tty; trap 'count=$((count + 1)); echo $count >int$count' INT
        trap 'echo 1 >usr2' USR2; trap 'exit $count' USR1
        echo $PPID >"$word"; while :; do sleep 0.05; done"#;
    let line = r#"exec env --default-signal=INT "$CACHEGUARD" lock job -- sh -c "$JOB""#;
    let (keys, mut keyboard) = std::io::pipe().unwrap();
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", line, "/dev/null"]);
    script
        .env("CACHEGUARD", env!("CARGO_BIN_EXE_cacheguard"))
        .env("JOB", job);
    script
        .env("CACHEGUARD_URL", server.url())
        .env("SHELL", "/bin/sh");
    let process = Process::spawn_as_is(script.current_dir(&dir).stdin(keys).stdout(Stdio::null()));
    let mut terminal = Locked { process, dir };

    keyboard.write_all(b"supervisor\n").unwrap();
    let supervisor = Pid::from_raw(terminal.line("supervisor").parse().unwrap()).unwrap();
    keyboard.write_all(b"\x03").unwrap();
    terminal.line("int1");
    // Two interrupts would merge if the supervisor hadn't yet taken the first.
    kill_process(supervisor, Signal::USR2).unwrap();
    terminal.line("usr2");
    kill_process(supervisor, Signal::INT).unwrap();
    terminal.line("int2");
    kill_process(supervisor, Signal::USR1).unwrap();
    assert_eq!(terminal.status(), 2);
}

#[test]
fn several_urls_on_either_side_of_the_subcommand_are_one_redlock() {
    let mut servers = [(); 3].map(|()| Server::start());
    let [a, b, c] = servers.each_ref().map(Server::url);
    let redlock = |options: &str| {
        cacheguard(
            &a,
            &format!("-u {a} -u {b} lock job -u {c} --node-timeout 30s {options} -- true"),
        )
    };
    assert!(
        expect(69, &mut redlock("--ttl 1h"))
            .stderr
            .contains("quarantine")
    );
    servers[2].kill();
    expect(0, &mut redlock("--quarantine 0s"));
    servers[1].client().ok("LOCK.ACQUIRE job other 600000");
    expect(75, &mut redlock("--quarantine 0s"));
    servers[1].kill();
    expect(69, &mut redlock("--quarantine 0s"));
}

#[test]
fn a_quarantine_after_a_recovery_is_not_reported_as_held() {
    let server = crate::support::just_promoted();
    let lock = |options| cacheguard(&server.url(), &format!("lock job {options} -- true"));
    let refused = expect(69, &mut lock("--ttl 1h --wait 50ms"));
    assert!(refused.stderr.contains("quarantine"), "{}", refused.stderr);
    expect(0, &mut lock("--ttl 1h --quarantine 0s"));
}

#[test]
fn keep_holds_the_lock_after_a_success_only() {
    let servers = [(); 3].map(|()| Server::start());
    let urls = servers
        .each_ref()
        .map(|server| format!("-u {}", server.url()));
    for (key, holders) in [("single", 1), ("redlock", 3)] {
        let run = |status, rest: &str| {
            let urls = urls[..holders].join(" ");
            let options = "--keep 2d --quarantine 0s --node-timeout 60s";
            let words = format!("lock {key} {urls} {options} {rest}");
            expect(status, &mut cacheguard("", &words)).stdout
        };
        run(1, "-- false");
        run(127, "-- no-such-program");
        assert_eq!(run(0, "-- echo ran"), "ran\n");
        assert_eq!(run(75, "--wait 50ms -- echo ran"), "");
        for server in &servers[..holders] {
            let left_ms = server.client().map(["LOCK.INFO", key])["ttl-ms"].int();
            assert!((172_000_000..=172_800_000).contains(&left_ms), "{left_ms}");
        }
        for clash in ["--wait 2d", "--wait forever", "--shared", "--permits 2"] {
            run(2, &format!("{clash} -- true"));
        }
    }
}

#[test]
fn a_success_that_cannot_be_recorded_is_reported() {
    let server = Server::start();
    for fault in ["DEL job", "ACL SETUSER default -lock.renew"] {
        let script = "echo >started; until [ -e go ]; do sleep 0.01; done";
        let mut locked = Locked::start(&server.url(), "--keep 2d --ttl 10m", script);
        locked.line("started");
        server.client().ok(fault);
        fs::write(locked.dir.path().join("go"), "").unwrap();
        assert_eq!(locked.status(), 76, "{fault}");
    }
}
