//! The `cacheguard` command, as a script sees it.

mod exporter;
mod failover;
#[cfg(target_os = "linux")]
mod lock;
mod monitoring;
mod options;
mod status;

use std::process::Command;

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// `words` are split at spaces.
pub fn cacheguard(url: &str, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cacheguard"));
    command
        .env_remove("REDISCLI_AUTH")
        .env("CACHEGUARD_URL", url);
    command
        .args(["--timeout", "60s"])
        .args(words.split_whitespace());
    command
}

pub fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[track_caller]
pub fn expect(status: i32, command: &mut Command) -> Outcome {
    let outcome = outcome(command);
    assert_eq!(
        outcome.status, status,
        "{command:?}\n{}{}",
        outcome.stdout, outcome.stderr
    );
    outcome
}

/// The exit status and the report of `status --json`.
pub fn report(url: &str, guards: &str) -> (i32, serde_json::Value) {
    let outcome = outcome(&mut cacheguard(url, &format!("status --json {guards}")));
    let report = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    (outcome.status, report)
}
