//! A wall clock that a test sets, stops and steps under running servers.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;

use crate::{Server, ServerBuilder, TempDir, preload, tempdir};

static LIBRARY: LazyLock<PathBuf> =
    LazyLock::new(|| preload::compile("clock.so", include_str!("preload.c")));
const SETTINGS: &str = "settings";
/// Valkey reads the wall clock once a millisecond, and the monotonic clock in between.
const NOTICED_AFTER: Duration = Duration::from_millis(2);

/// Any number of servers can share one. Their monotonic clocks stay real.
///
/// A server times `WAIT` by its wall clock, so no wait runs out while this one is stopped.
#[derive(Debug)]
pub struct Clock {
    dir: TempDir,
    file: File,
    setting: Mutex<Setting>,
}

/// The time is `micros`, plus the real time if `running`.
#[derive(Debug, Default)]
struct Setting {
    slot: u8,
    running: bool,
    micros: i64,
}

impl Clock {
    /// Shows the real time until it is changed.
    pub fn running() -> Self {
        let dir = tempdir().expect("a temporary directory");
        let clock = Self {
            file: File::create(dir.path().join(SETTINGS)).expect("a writable directory"),
            dir,
            setting: Mutex::default(),
        };
        clock.change(true, |_| real_micros());
        clock
    }

    /// Stands still at a moment such as `2040-01-02T23:59:59Z`.
    pub fn stopped_at(moment: &str) -> Self {
        let clock = Self::running();
        clock.stop();
        clock.set(moment);
        clock
    }

    /// Jumps to a moment such as `2040-01-02T23:59:59.999+08:00`.
    #[track_caller]
    pub fn set(&self, moment: &str) {
        let moment: Timestamp = moment.parse().expect("an RFC 3339 time");
        self.change(self.is_running(), |_| moment.as_microsecond());
    }

    /// Jumps forward, or back if `ms` is negative.
    pub fn step(&self, ms: i64) {
        self.change(self.is_running(), |now| now + ms * 1000);
    }

    pub fn stop(&self) {
        self.change(false, |now| now);
    }

    pub fn run(&self) {
        self.change(true, |now| now);
    }

    fn is_running(&self) -> bool {
        self.setting.lock().expect("no holder panics").running
    }

    /// Writes the layout that `preload.c` reads.
    fn change(&self, running: bool, new_time: impl FnOnce(i64) -> i64) {
        let mut setting = self.setting.lock().expect("no holder panics");
        let real = real_micros();
        let base = |running| if running { real } else { 0 };
        *setting = Setting {
            slot: 1 - setting.slot,
            running,
            micros: new_time(base(setting.running) + setting.micros) - base(running),
        };
        let write = |word: u8, number: i64| {
            let written = (self.file).write_all_at(&number.to_ne_bytes(), 8 * u64::from(word));
            written.expect("the clock's file is writable");
        };
        write(1 + 2 * setting.slot, running.into());
        write(2 + 2 * setting.slot, setting.micros);
        write(0, setting.slot.into());
        thread::sleep(NOTICED_AFTER);
    }
}

impl ServerBuilder {
    /// Makes `clock` the server's wall clock.
    pub fn clock(self, clock: &Clock) -> Self {
        self.preload(&LIBRARY)
            .env("FAKE_CLOCK_FILE", clock.dir.path().join(SETTINGS))
            // That thread would spin, sleeping until moments which the kernel has left behind.
            .args("--jemalloc-bg-thread no")
    }
}

/// A server on which time passes only when the test moves the clock, from noon UTC on 2040-01-02.
#[track_caller]
pub fn frozen() -> (Clock, Server) {
    let clock = Clock::stopped_at("2040-01-02T12:00:00Z");
    let server = Server::builder().clock(&clock).start();
    (clock, server)
}

fn real_micros() -> i64 {
    Timestamp::now().as_microsecond()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eventually;

    const NOON_MS: i64 = 2_209_032_000_000;

    #[test]
    fn a_running_server_follows_the_clock() {
        let clock = Clock::stopped_at("2040-01-01T12:00:00Z");
        let server = Server::builder().without_module().clock(&clock).start();
        let mut client = server.client();
        assert_eq!(client.now_ms(), NOON_MS);
        for ms in (0..100).rev() {
            clock.step(ms - (client.now_ms() - NOON_MS));
            assert_eq!(client.now_ms(), NOON_MS + ms);
        }
        client.ok("SET key value PX 5000");
        clock.step(-3000);
        assert_eq!(client.int("PTTL key"), 8000);
        clock.set("2040-01-01T13:00:06+01:00");
        assert_eq!(client.int("EXISTS key"), 0);
        clock.run();
        eventually("time passes", || client.now_ms() > NOON_MS + 6000);
        assert!(client.now_ms() < NOON_MS + 600_000);
    }
}
