//! A library's conformance program, and the lines to and from it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use testkit::{Process, TempDir, tempdir};

pub struct Program {
    _process: Process,
    stdin: PipeWriter,
    stdout: Receiver<String>,
    dir: TempDir,
    last_id: u64,
}

impl Program {
    /// `command` is relative to the top of the checkout, where Cargo runs tests.
    pub fn start(command: &[&str]) -> Self {
        let dir = tempdir().expect("a temporary directory");
        let (their_stdin, stdin) = io::pipe().expect("a pipe");
        let (output, their_stdout) = io::pipe().expect("a pipe");
        let process = Process::spawn_as_is(
            Command::new(command[0])
                .args(&command[1..])
                .stdin(their_stdin)
                .stdout(their_stdout)
                .stderr(File::create(dir.path().join("stderr")).expect("a writable directory")),
        );
        let (sender, stdout) = mpsc::channel();
        let mut lines = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Self {
            _process: process,
            stdin,
            stdout,
            dir,
            last_id: 0,
        }
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn send(&mut self, line: &Value) {
        let sent = self.stdin.write_all(format!("{line}\n").as_bytes());
        sent.expect("the program reads its input");
    }

    /// The next line, if it comes within `limit`.
    pub fn receive(&mut self, limit: Duration) -> Option<Value> {
        match self.stdout.recv_timeout(limit) {
            Ok(line) => Some(line.parse().unwrap_or_else(|_| panic!("not JSON: {line}"))),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => panic!("the program has exited"),
        }
    }

    /// The lines that have come and were not received, JSON or not.
    pub fn unread(&self) -> impl Iterator<Item = String> {
        self.stdout.try_iter()
    }

    /// All that it has written there.
    pub fn stderr(&self) -> Vec<u8> {
        fs::read(self.dir.path().join("stderr")).expect("the file is readable")
    }
}
