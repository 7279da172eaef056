//! A client that follows its keys around a cluster.

use std::collections::HashMap;
use std::io::{self, Write};

use crate::{Client, Command, Reply, eventually_some};

pub const SLOTS: u16 = 16_384;

/// Errors by which the server says that it didn't run a command, and might later.
const NOT_YET: [&str; 4] = ["CLUSTERDOWN", "LOADING", "TRYAGAIN Multiple", "MASTERDOWN"];
const END_OF_PIPELINE: &str = "end of pipeline";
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
/// It skips pushes, and panics at a reply that no command asked for.
#[derive(Debug)]
pub struct ClusterClient {
    ports: Vec<u16>,
    owners: HashMap<u16, u16>,
    connections: HashMap<u16, Client>,
    greeting: &'static [&'static str],
    outages: bool,
}

impl ClusterClient {
    /// The ports of a cluster's nodes, or of one server on its own.
    pub fn new(ports: Vec<u16>) -> Self {
        Self {
            ports,
            owners: HashMap::new(),
            connections: HashMap::new(),
            greeting: &[],
            outages: true,
        }
    }

    /// Sends these commands first on every connection.
    pub fn greeting(mut self, commands: &'static [&'static str]) -> Self {
        self.greeting = commands;
        self
    }

    /// Panics at a node that is down, instead of waiting for it.
    pub fn without_outages(mut self) -> Self {
        self.outages = false;
        self
    }

    /// Closes every connection. The next command opens one again.
    pub fn disconnect(&mut self) {
        self.connections.clear();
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

    /// Sends the commands in one write to the node that last served `key`, and repeats none.
    /// Panics unless each gets exactly one reply.
    #[track_caller]
    pub fn try_pipeline(
        &mut self,
        key: impl AsRef<[u8]>,
        commands: impl IntoIterator<Item: Command>,
    ) -> io::Result<Vec<Reply>> {
        let slot = slot_of(key);
        let port = self.likely_owner(slot);
        let mut commands: Vec<_> = commands.into_iter().map(|it| it.words()).collect();
        commands.push(["ECHO", END_OF_PIPELINE].words());
        if let Err(down) = self.connect(port) {
            self.owners.remove(&slot);
            return Err(down);
        }
        let mut replies = self.exchange(port, &commands)?;
        let last = replies.pop().expect("a reply to ECHO");
        let in_step =
            last == END_OF_PIPELINE || last.is_error() && last.error().starts_with("LOADING");
        assert!(in_step, "a reply too many: {replies:?}, then {last:?}");
        let errors = replies.iter().filter(|reply| reply.is_error());
        if let Some((owner, false)) = errors.map(Reply::error).find_map(redirection) {
            self.owners.insert(slot, owner);
        }
        Ok(replies)
    }

    fn likely_owner(&self, slot: u16) -> u16 {
        let known = self.owners.get(&slot).copied();
        known.unwrap_or_else(|| self.ports[fastrand::usize(..self.ports.len())])
    }

    fn attempt(&mut self, slot: u16, words: &[Vec<u8>]) -> io::Result<Option<Reply>> {
        let mut port = self.likely_owner(slot);
        let mut asking = false;
        for _ in 0..MOST_REDIRECTIONS {
            if self.connect(port).is_err() {
                self.owners.remove(&slot);
                return Ok(None);
            }
            if asking && self.exchange(port, &["ASKING"]).is_err() {
                return Ok(None);
            }
            let reply = self.exchange(port, &[words])?.remove(0);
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

    /// Makes sure of a connection that was open a moment ago.
    fn connect(&mut self, port: u16) -> io::Result<()> {
        if self.connections.get_mut(&port).is_some_and(is_open) {
            return Ok(());
        }
        self.connections.remove(&port);
        let client = Client::connect(port);
        assert!(
            client.is_ok() || self.outages,
            "the server on port {port} is down"
        );
        self.connections.insert(port, client?);
        for reply in self.exchange(port, self.greeting)? {
            assert!(!reply.is_error(), "{:?}: {reply:?}", self.greeting);
        }
        Ok(())
    }

    /// Gives the connection up after a failure, since a late reply may still come.
    fn exchange(&mut self, port: u16, commands: &[impl Command]) -> io::Result<Vec<Reply>> {
        let mut client = self.connections.remove(&port).expect("a connection");
        let mut bytes = Vec::new();
        for command in commands {
            command.encode(&mut bytes);
        }
        client.stream().write_all(&bytes)?;
        let mut replies = Vec::new();
        while replies.len() < commands.len() {
            match client.try_receive()? {
                Reply::Push(_) => {}
                reply => replies.push(reply),
            }
        }
        self.connections.insert(port, client);
        Ok(replies)
    }
}

/// The port of a `MOVED` or an `ASK`, and whether it is an `ASK`.
fn redirection(error: &str) -> Option<(u16, bool)> {
    let code = error.split(' ').next()?;
    let port = error.rsplit(':').next()?.parse().ok()?;
    matches!(code, "MOVED" | "ASK").then_some((port, code == "ASK"))
}

/// Between commands, an open connection has nothing to read but pushes.
fn is_open(client: &mut Client) -> bool {
    while client.has_reply() {
        match client.try_receive() {
            Ok(Reply::Push(_)) => {}
            Ok(reply) => panic!("a reply that no command asked for: {reply:?}"),
            Err(_) => return false,
        }
    }
    let stream = client.stream();
    stream.set_nonblocking(true).expect("an open socket");
    let peeked = stream.peek(&mut [0]);
    stream.set_nonblocking(false).expect("an open socket");
    match peeked {
        Ok(length) => length > 0,
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}
