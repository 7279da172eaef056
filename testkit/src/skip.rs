//! Says so when a test can't check something on this server.

use std::io::{self, Write};
use std::thread;

/// Prints a `SKIPPED` line with the test's name. The caller then leaves out what `reason` names.
pub fn report_skip(reason: &str) {
    let thread = thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    // The test runner hides what a passing test prints with `eprintln!`, but not this.
    let written = io::stderr().write_all(line.as_bytes());
    written.expect("stderr is writable");
}
