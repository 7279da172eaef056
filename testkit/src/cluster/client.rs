//! A client that follows its keys around a cluster.

use std::collections::hash_map::{Entry, HashMap};
use std::io;

use crate::{Client, Command, Reply, eventually_some};

pub const SLOTS: u16 = 16_384;

/// Errors by which the server says that it didn't run a command, and might later.
const NOT_YET: [&str; 4] = ["CLUSTERDOWN", "LOADING", "TRYAGAIN Multiple", "MASTERDOWN"];
const MOST_REDIRECTIONS: usize = 5;

/// The slot of a key, honouring its `{hash tag}`.
pub fn slot_of(key: impl AsRef<[u8]>) -> u16 {
    let key = key.as_ref();
    let tag = key.splitn(2, |&byte| byte == b'{').nth(1).and_then(|rest| {
        let end = rest.iter().position(|&byte| byte == b'}')?;
        (end > 0).then(|| &rest[..end])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

/// Guesses the node from a command's first argument, and lets `MOVED` and `ASK` correct it.
#[derive(Debug)]
pub struct ClusterClient {
    ports: Vec<u16>,
    owners: HashMap<u16, u16>,
    connections: HashMap<u16, Client>,
}

impl ClusterClient {
    pub(super) fn new(ports: Vec<u16>) -> Self {
        Self {
            ports,
            owners: HashMap::new(),
            connections: HashMap::new(),
        }
    }

    /// Repeats only what surely didn't run. After an `Err`, the command may or may not have run.
    #[track_caller]
    pub fn try_call(&mut self, command: impl Command) -> io::Result<Reply> {
        let words = command.words();
        let slot = words.get(1).map_or(0, slot_of);
        eventually_some(&format!("a node serves {}", command.describe()), || {
            self.attempt(slot, &words).transpose()
        })
    }

    /// The reply, which may be an error.
    #[track_caller]
    pub fn call(&mut self, command: impl Command) -> Reply {
        match self.try_call(&command) {
            Ok(reply) => reply,
            Err(error) => panic!("no reply to {}: {error}", command.describe()),
        }
    }

    /// The reply, which must not be an error.
    #[track_caller]
    pub fn ok(&mut self, command: impl Command) -> Reply {
        let reply = self.call(&command);
        assert!(!reply.is_error(), "{}: {reply:?}", command.describe());
        reply
    }

    fn attempt(&mut self, slot: u16, words: &[Vec<u8>]) -> io::Result<Option<Reply>> {
        let known = self.owners.get(&slot).copied();
        let mut port = known.unwrap_or_else(|| self.ports[fastrand::usize(..self.ports.len())]);
        let mut asking = false;
        for _ in 0..MOST_REDIRECTIONS {
            let Some(client) = self.connection(port) else {
                self.owners.remove(&slot);
                return Ok(None);
            };
            if asking && client.try_call("ASKING").is_err() {
                return Ok(None);
            }
            let reply = client.try_call(words)?;
            let Reply::Error(error) = &reply else {
                return Ok(Some(reply));
            };
            let Some(redirection) = redirection(error) else {
                let later = NOT_YET.iter().any(|code| error.starts_with(code));
                return Ok((!later).then_some(reply));
            };
            (port, asking) = redirection;
            if !asking {
                self.owners.insert(slot, port);
            }
        }
        Ok(None)
    }

    /// A connection that was open a moment ago.
    fn connection(&mut self, port: u16) -> Option<&mut Client> {
        if self.connections.get(&port).is_some_and(is_closed) {
            self.connections.remove(&port);
        }
        Some(match self.connections.entry(port) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(none) => none.insert(Client::connect(port).ok()?),
        })
    }
}

/// The port of a `MOVED` or an `ASK`, and whether it is an `ASK`.
fn redirection(error: &str) -> Option<(u16, bool)> {
    let code = error.split(' ').next()?;
    let port = error.rsplit(':').next()?.parse().ok()?;
    matches!(code, "MOVED" | "ASK").then_some((port, code == "ASK"))
}

/// Between commands, an open connection has nothing to read.
fn is_closed(client: &Client) -> bool {
    let stream = client.stream();
    stream.set_nonblocking(true).expect("an open socket");
    let peeked = stream.peek(&mut [0]);
    stream.set_nonblocking(false).expect("an open socket");
    !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
