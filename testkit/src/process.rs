//! A child process that never outlives its test.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{self, Pid, Resource, Signal};

use crate::eventually_some;

/// Killed when dropped, and when this process dies without dropping it.
#[derive(Debug)]
pub struct Process {
    child: Child,
    /// A shell that kills the child once its input, which we hold, closes.
    watchdog: Child,
}

impl Process {
    /// Starts `command` with its output appended to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let open = || File::options().create(true).append(true).open(log);
        let log = || open().expect("the log is writable");
        Self::spawn_as_is(command.stdin(Stdio::null()).stdout(log()).stderr(log()))
    }

    /// Starts `command` with the input and output that it was given.
    pub fn spawn_as_is(command: &mut Command) -> Self {
        raise_open_file_limit();
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        let watchdog = Command::new("sh")
            .args(["-c", r#"trap '' INT TERM; read -r _; kill -KILL "$0""#])
            .arg(child.id().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh runs");
        Self { child, watchdog }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("the child is ours")?;
        // The id is free for reuse now.
        reap(&mut self.watchdog);
        Some(status)
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually_some("the process exits", || self.exit_status())
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&mut self) {
        reap(&mut self.watchdog);
        reap(&mut self.child);
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        process::kill_process(Pid::from_child(&self.child), signal).expect("the child is alive");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn reap(child: &mut Child) {
    // Both fail only if it is gone already.
    let _ = child.kill();
    let _ = child.wait();
}

/// Some tests hold 10,000 connections. Children inherit the limit.
fn raise_open_file_limit() {
    let mut limit = process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Where that is refused, only those tests fail, and they say why.
    let _ = process::setrlimit(Resource::Nofile, limit);
}
