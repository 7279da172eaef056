//! The options that make each kind of server use its I/O threads.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::{ServerBuilder, preload};

static NAP: LazyLock<PathBuf> = LazyLock::new(|| preload::compile("nap.so", include_str!("nap.c")));

/// Redis 8 hands every client to a thread, and Redis 7 only while twice as many clients as threads
/// are busy. Valkey too waits for load, unless it is told not to.
pub fn options(binary: &OsStr, threads: u64) -> ServerBuilder {
    let options = ServerBuilder::default().args(&format!("--io-threads {threads}"));
    match valkey_version(binary) {
        None => options.args("--io-threads-do-reads yes"),
        Some(version) if version < (9, 1) => options.args("--events-per-io-thread 0"),
        Some(_) => options.args("--io-threads-always-active yes").preload(&NAP),
    }
}

/// Asks the program itself, since a server doesn't start with an option that it doesn't know.
fn valkey_version(binary: &OsStr) -> Option<(u32, u32)> {
    static BANNERS: Mutex<BTreeMap<OsString, String>> = Mutex::new(BTreeMap::new());
    let mut banners = BANNERS.lock().expect("the server could be run");
    let banner = banners.entry(binary.into()).or_insert_with(|| {
        let output = Command::new(binary).arg("--version").output();
        String::from_utf8_lossy(&output.expect("the server runs").stdout).into_owned()
    });
    let version = banner.strip_prefix("Valkey server v=")?;
    let mut parts = version.split('.').flat_map(str::parse);
    parts.next().zip(parts.next())
}
