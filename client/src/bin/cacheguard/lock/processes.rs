//! Inspects the process tree and signal masks. Without Linux's `/proc` the results are empty.

use std::collections::HashMap;
use std::fs;

use rustix::process::{Pid, Signal, getpgrp, getpid};

/// Makes us a subreaper, so that orphaned descendants can still be found.
pub fn adopt_orphans() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    Ok(())
}

pub fn descendants() -> Vec<Pid> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(pid)
            && let Some(parent) = status_field(&pid.as_raw_nonzero().to_string(), "PPid:")
            && let Some(parent) = self::pid(&parent)
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let (mut found, mut unvisited) = (Vec::new(), vec![getpid()]);
    while let Some(parent) = unvisited.pop() {
        let children = children.remove(&parent).unwrap_or_default();
        found.extend(&children);
        unvisited.extend(children);
    }
    found
}

pub fn is_ignored(signal: Signal) -> bool {
    let mask =
        status_field("self", "SigIgn:").and_then(|mask| u128::from_str_radix(&mask, 16).ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}

pub fn in_terminal_foreground() -> bool {
    fs::File::open("/dev/tty").is_ok_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(getpgrp()))
}

fn status_field(process: &str, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(
        status
            .lines()
            .find_map(|line| line.strip_prefix(field))?
            .trim()
            .into(),
    )
}

fn pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
