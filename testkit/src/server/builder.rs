//! How a server is started.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::io_threads;
use crate::{Server, module_path, setting, split_words};

/// Later options win, so a test can override any of these.
const DEFAULTS: &str = "--bind 127.0.0.1 --save '' --enable-debug-command yes \
    --enable-module-command yes --repl-diskless-sync-delay 0 --maxclients 15000 \
    --tcp-backlog 4096 --appendfsync no";

/// `REDIS_SERVER`, or else `redis-server`.
pub fn server_binary() -> OsString {
    env::var_os("REDIS_SERVER").unwrap_or("redis-server".into())
}

/// A server's options. By default it has the module, no persistence and `DEBUG` enabled.
#[derive(Clone, Debug, Default)]
pub struct ServerBuilder {
    module: Module,
    io_threads: Option<u64>,
    args: Vec<OsString>,
    preloads: Vec<PathBuf>,
    env: Vec<(OsString, OsString)>,
    pub(super) files: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
enum Module {
    #[default]
    UnderTest,
    At(PathBuf),
    None,
}

impl ServerBuilder {
    /// Adds options, such as `--maxmemory 8mb --appendonly yes`.
    pub fn args(mut self, line: &str) -> Self {
        for word in split_words(line) {
            self = self.arg(&*String::from_utf8_lossy(&word));
        }
        self
    }

    /// Adds one word, taken as it is.
    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.args.push(word.as_ref().into());
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    pub(crate) fn preload(mut self, library: &Path) -> Self {
        self.preloads.push(library.into());
        self
    }

    /// Reads and writes on this many threads, the main one included.
    /// The default is `IO_THREADS`, or else 1.
    pub fn io_threads(mut self, threads: u64) -> Self {
        self.io_threads = Some(threads);
        self
    }

    /// Loads this library instead of the one under test.
    pub fn module(mut self, path: impl AsRef<Path>) -> Self {
        self.module = Module::At(path.as_ref().into());
        self
    }

    pub fn without_module(mut self) -> Self {
        self.module = Module::None;
        self
    }

    /// Starts from a copy of the files in `dir`.
    pub fn files_from(mut self, dir: impl AsRef<Path>) -> Self {
        self.files = Some(dir.as_ref().into());
        self
    }

    /// Returns once the server has loaded its files and accepts commands.
    #[track_caller]
    pub fn start(self) -> Server {
        match self.try_start() {
            Ok(server) => server,
            Err(log) => panic!("the server did not start:\n{log}"),
        }
    }

    /// The error is the log of a server that refused to start.
    pub fn try_start(self) -> Result<Server, String> {
        Server::create(self)
    }

    pub(super) fn command(&self, port: u16, dir: &Path) -> Command {
        let binary = server_binary();
        let mut command = Command::new(&binary);
        command
            .args(["--port", &port.to_string(), "--dir"])
            .arg(dir);
        command.args(Self::default().args(DEFAULTS).args);
        let threads = self.io_threads.unwrap_or_else(|| setting("IO_THREADS", 1));
        let threading = match threads {
            1 => Self::default(),
            _ => io_threads::options(&binary, threads),
        };
        command.args(threading.args);
        let preloads = [&self.preloads[..], &threading.preloads].concat();
        if !preloads.is_empty() {
            command.env("LD_PRELOAD", env::join_paths(preloads).expect("no colons"));
        }
        match &self.module {
            Module::UnderTest => command.arg("--loadmodule").arg(module_path()),
            Module::At(path) => command.arg("--loadmodule").arg(path),
            Module::None => &mut command,
        };
        command.args(&self.args).envs(self.env.iter().cloned());
        command
    }
}
