//! Builds the small C libraries that are preloaded into servers.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Compiles `source` to `name` in this program's directory, and returns its path.
pub fn compile(name: &str, source: &str) -> PathBuf {
    let program = env::current_exe().expect("this program has a path");
    let home = program.parent().expect("a directory");
    // Another test program may be starting a server with the same library just now.
    let stage = tempfile::tempdir_in(home).expect("a writable directory");
    fs::write(stage.path().join("source.c"), source).expect("a writable directory");
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"])
        .args(["-o", name, "source.c", "-ldl"])
        .current_dir(&stage)
        .status();
    assert!(status.expect("cc runs").success(), "{name} compiles");
    fs::rename(stage.path().join(name), home.join(name)).expect("a writable directory");
    home.join(name)
}
