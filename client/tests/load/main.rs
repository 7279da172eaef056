//! `cacheguard load`, run as a user runs it.
#![cfg(feature = "cli")]

mod databases;
mod files;
mod rebuilds;

use std::fmt::Display;
use std::fs;
use std::io::PipeWriter;
use std::process::Command;

use testkit::{Client, Process, TempDir, tempdir};

/// A running `cacheguard load users ...`.
struct Load {
    process: Process,
    input: Option<PipeWriter>,
    dir: TempDir,
}

#[derive(Debug)]
struct Outcome {
    status: i32,
    output: String,
}

impl Load {
    /// `file`, if given, is saved and named as the last argument.
    fn start(url: &str, arguments: &[&str], file: Option<&[u8]>) -> Self {
        let dir = tempdir().unwrap();
        fs::write(dir.path().join("ids"), file.unwrap_or_default()).unwrap();
        let output = fs::File::create(dir.path().join("output")).unwrap();
        let (stdin, input) = std::io::pipe().unwrap();
        let process = Process::spawn_as_is(
            Command::new(env!("CARGO_BIN_EXE_cacheguard"))
                .args(["load", "users", "--url", url, "--timeout", "60s"])
                .args(arguments)
                .args(file.map(|_| "ids"))
                .current_dir(&dir)
                .stdin(stdin)
                .stderr(output.try_clone().unwrap())
                .stdout(output),
        );
        Self {
            process,
            input: Some(input),
            dir,
        }
    }

    fn feed(&mut self, text: &[u8]) {
        std::io::Write::write_all(self.input.as_mut().unwrap(), text).unwrap();
    }

    fn output(&self) -> String {
        fs::read_to_string(self.dir.path().join("output")).unwrap()
    }

    fn finish(mut self) -> Outcome {
        self.input = None;
        Outcome {
            status: self.process.wait().code().unwrap_or(-1),
            output: self.output(),
        }
    }
}

impl Outcome {
    #[track_caller]
    fn assert(&self, status: i32, text: &str) {
        let is_expected = self.status == status && self.output.contains(text);
        assert!(is_expected, "wanted {status} and {text:?}, got {self:?}");
    }
}

fn load(url: &str, arguments: &[&str], file: impl AsRef<[u8]>) -> Outcome {
    Load::start(url, arguments, Some(file.as_ref())).finish()
}

fn lines(ids: impl IntoIterator<Item: Display>) -> String {
    ids.into_iter().map(|id| format!("{id}\n")).collect()
}

/// Makes a false positive too rare to matter to a test.
const EXACT: &str = "--error=1e-9";

#[track_caller]
fn assert_guard(redis: &mut Client, verdict: &str, ids: impl IntoIterator<Item: Display>) {
    let ids: Vec<_> = ids.into_iter().map(|id| id.to_string()).collect();
    let replies = redis.pipeline(ids.iter().map(|id| ["GUARD.CHECK", "users", id]));
    for (id, reply) in ids.iter().zip(replies) {
        assert_eq!(reply.text(), verdict, "for the id {id:?}");
    }
}

fn is_rebuilding(redis: &mut Client) -> bool {
    let info = redis.ok("GUARD.INFO users");
    !info.is_nil() && info.map()["rebuilding"] == 1
}
