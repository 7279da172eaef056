//! The options that make each kind of server use its I/O threads.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::sync::Mutex;

/// Redis 8 hands every client to a thread. Valkey does so only under load, unless told to.
/// Redis 7 can't be told: it takes twice as many busy clients as threads.
pub fn options(binary: &OsStr, threads: u64) -> String {
    let eager = match valkey_version(binary) {
        None => "--io-threads-do-reads yes",
        Some(version) if version < (9, 1) => "--events-per-io-thread 0",
        Some(_) => "--io-threads-always-active yes",
    };
    format!("--io-threads {threads} {eager}")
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
