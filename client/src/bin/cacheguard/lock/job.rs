//! Starts, signals and stops the locked command and all its descendants.
//!
//! The command gets its own process group, except at a terminal, where that would keep it from
//! reading the keyboard. Processes that leave the group, as `timeout` and `setsid` do, are found by
//! walking the process tree.

use std::io::{ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::Context;
use rustix::process::{self as sys, Pid, Signal, WaitOptions};
use tokio::time::{Duration, Instant, sleep};

use super::processes;
use super::signals::{Received, STOPPING, Signals};
use crate::exit::Exit;

/// A shell script that reads a pid, and kills it when its stdin closes, which means that we died.
const DEAD_MANS_SWITCH: &str =
    r#"read -r target || exit; read -r never; kill -s KILL -- "$target""#;
const POLL: Duration = Duration::from_millis(10);
/// How long to wait after `SIGKILL`. A process stuck in the kernel, or another user's, may never
/// exit.
const LONGEST_KILL: Duration = Duration::from_secs(5);

/// How the command ended.
#[derive(Clone, Copy)]
pub enum Termination {
    Status(i32),
    Signal(i32),
}

impl Termination {
    pub fn exit_code(self) -> ExitCode {
        match self {
            Self::Status(status) => ExitCode::from(status as u8),
            Self::Signal(signal) => ExitCode::from(128 + signal as u8),
        }
    }
}

/// The running command.
pub struct Job {
    leader: Pid,
    own_group: bool,
    termination: Option<Termination>,
    switch: Child,
}

impl Job {
    pub fn start(mut command: Command) -> anyhow::Result<Self> {
        processes::adopt_orphans().context("cannot watch over the command's children")?;
        let mut switch = dead_mans_switch().context("cannot run /bin/sh")?;
        let own_group = !processes::in_terminal_foreground();
        if own_group {
            command.process_group(0);
        }
        let leader = spawn(&mut command)?;
        let sign = if own_group { "-" } else { "" };
        let input = switch.stdin.as_mut().expect("its input is a pipe");
        if let Err(error) = writeln!(input, "{sign}{}", leader.as_raw_nonzero()) {
            eprintln!("cacheguard: the command would survive a kill of this process: {error}");
        }
        Ok(Self {
            leader,
            own_group,
            termination: None,
            switch,
        })
    }

    /// Passes signals on until the command ends. If a signal ended it, its children are stopped
    /// too; otherwise they are left, as daemons that it meant to start.
    pub async fn finish(&mut self, signals: &mut Signals, grace: Duration) -> Termination {
        let mut asked_to_stop = false;
        loop {
            let Received {
                signal,
                from_keyboard,
            } = signals.next().await;
            asked_to_stop |= STOPPING.contains(&signal);
            match signal {
                Signal::CHILD => self.reap(),
                // The terminal sent it to the command too, and a second Ctrl-C often means "abort".
                _ if from_keyboard && !self.own_group => {}
                _ if STOPPING.contains(&signal) => self.signal_all(signal),
                _ => send(self.leader, signal),
            }
            if let Some(termination) = self.termination {
                if asked_to_stop || matches!(termination, Termination::Signal(_)) {
                    self.stop(grace).await;
                }
                return termination;
            }
        }
    }

    /// `SIGTERM` to every process, and `SIGKILL` to those left after `grace`.
    pub async fn stop(&mut self, grace: Duration) {
        let kill_at = Instant::now() + grace;
        self.signal_all(Signal::TERM);
        self.signal_all(Signal::CONT);
        while self.has_processes() && Instant::now() < kill_at + LONGEST_KILL {
            if Instant::now() + POLL >= kill_at {
                self.signal_all(Signal::KILL);
            }
            sleep(POLL).await;
        }
    }

    /// Disables the dead man's switch. Dropping the job without this kills the command.
    pub fn detach(mut self) {
        // It fails only if the switch has been killed already.
        let _ = self.switch.kill().and_then(|()| self.switch.wait());
    }

    fn signal_all(&self, signal: Signal) {
        let mut others = self.descendants();
        if self.own_group {
            let _ = sys::kill_process_group(self.leader, signal);
            others.retain(|&pid| sys::getpgid(Some(pid)) != Ok(self.leader));
        } else if self.termination.is_none() && !others.contains(&self.leader) {
            others.push(self.leader);
        }
        others.into_iter().for_each(|pid| send(pid, signal));
    }

    fn has_processes(&mut self) -> bool {
        self.reap();
        self.termination.is_none()
            || (self.own_group && sys::test_kill_process_group(self.leader).is_ok())
            || !self.descendants().is_empty()
    }

    fn descendants(&self) -> Vec<Pid> {
        let mut descendants = processes::descendants();
        descendants.retain(|&pid| pid != Pid::from_child(&self.switch));
        descendants
    }

    /// Collects every child that has ended, adopted orphans included.
    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = sys::wait(WaitOptions::NOHANG) {
            if pid == self.leader {
                let signal = status.terminating_signal().map(Termination::Signal);
                self.termination = status.exit_status().map(Termination::Status).or(signal);
            }
        }
    }
}

/// A process that has ended meanwhile needs no signal.
fn send(pid: Pid, signal: Signal) {
    let _ = sys::kill_process(pid, signal);
}

fn spawn(command: &mut Command) -> anyhow::Result<Pid> {
    command
        .spawn()
        .map(|child| Pid::from_child(&child))
        .map_err(|error| {
            let exit = match error.kind() {
                ErrorKind::NotFound => Exit::NotFound,
                _ => Exit::CannotRun,
            };
            exit.because(format!("cannot run {:?}: {error}", command.get_program()))
        })
}

/// Runs in its own process group, so that signals for us or for the command don't reach it.
fn dead_mans_switch() -> std::io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", DEAD_MANS_SWITCH])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}
