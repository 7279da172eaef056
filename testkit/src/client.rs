//! A blocking connection that can send now and receive later.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use crate::{Command, PATIENCE, Read, Reply, eventually};

/// Commands sent before their replies are read. Bounds what the server must buffer.
const PIPELINE_DEPTH: usize = 1000;

/// One connection. Dropping it closes it.
#[derive(Debug)]
pub struct Client {
    wire: BufReader<TcpStream>,
}

impl Client {
    pub fn connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let wire = BufReader::new(stream);
        Ok(Self { wire })
    }

    /// Switches to RESP3. Pushes then arrive through `receive`, in order, like any reply.
    pub fn resp3(mut self) -> Self {
        self.map("HELLO 3");
        self
    }

    /// Sets how long a reply may take.
    pub fn set_timeout(&mut self, limit: Duration) {
        let outcome = self.stream().set_read_timeout(Some(limit));
        outcome.expect("a timeout above zero");
    }

    pub fn stream(&self) -> &TcpStream {
        self.wire.get_ref()
    }

    fn try_send(&mut self, command: impl Command) -> io::Result<()> {
        let mut bytes = Vec::new();
        command.encode(&mut bytes);
        self.stream().write_all(&bytes)
    }

    pub(crate) fn try_receive(&mut self) -> io::Result<Reply> {
        Reply::parse(&mut self.wire)
    }

    /// For servers that may be gone. An error reply is `Ok`.
    pub fn try_call(&mut self, command: impl Command) -> io::Result<Reply> {
        self.try_send(command)?;
        self.try_receive()
    }

    #[track_caller]
    pub fn send(&mut self, command: impl Command) {
        self.try_send(command).expect("the server takes a command");
    }

    /// Sends commands that are in RESP already.
    #[track_caller]
    pub fn send_encoded(&mut self, bytes: &[u8]) {
        let sent = self.stream().write_all(bytes);
        sent.expect("the server takes a command");
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        self.try_receive().expect("the server replies")
    }

    /// Whether `receive` would return at once.
    pub fn has_reply(&mut self) -> bool {
        self.stream().set_nonblocking(true).expect("an open socket");
        let arrived = self.wire.fill_buf().is_ok_and(|bytes| !bytes.is_empty());
        self.stream()
            .set_nonblocking(false)
            .expect("an open socket");
        arrived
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

    #[track_caller]
    pub fn int(&mut self, command: impl Command) -> i64 {
        self.ok(command).int()
    }

    #[track_caller]
    pub fn text(&mut self, command: impl Command) -> String {
        self.ok(command).text()
    }

    #[track_caller]
    pub fn bytes(&mut self, command: impl Command) -> Vec<u8> {
        self.ok(command).bytes().to_vec()
    }

    #[track_caller]
    pub fn map(&mut self, command: impl Command) -> BTreeMap<String, Reply> {
        self.ok(command).map()
    }

    #[track_caller]
    pub fn read(&mut self, command: impl Command) -> Read {
        self.ok(command).read()
    }

    /// The message of the error that the command must get.
    #[track_caller]
    pub fn error(&mut self, command: impl Command) -> String {
        match self.call(&command) {
            Reply::Error(message) => message,
            reply => panic!("{} should fail, got {reply:?}", command.describe()),
        }
    }

    /// Every command's reply, in order.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item: Command>) -> Vec<Reply> {
        let mut commands = commands.into_iter().peekable();
        let mut replies = Vec::new();
        while commands.peek().is_some() {
            let mut bytes = Vec::new();
            let mut sent = 0;
            for command in commands.by_ref().take(PIPELINE_DEPTH) {
                command.encode(&mut bytes);
                sent += 1;
            }
            self.send_encoded(&bytes);
            replies.extend((0..sent).map(|_| self.receive()));
        }
        replies
    }

    #[track_caller]
    pub fn info(&mut self, section: &str) -> Info {
        let text = self.text(["INFO", section]);
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Info(fields.map(|(k, v)| (k.into(), v.into())).collect())
    }

    /// A field of `INFO cacheguard`, named without its prefix.
    #[track_caller]
    pub fn stat(&mut self, name: &str) -> i64 {
        self.info("cacheguard").int(&format!("cacheguard_{name}"))
    }

    pub fn used_memory(&mut self) -> i64 {
        self.info("memory").int("used_memory")
    }

    /// Waits until exactly `count` clients are parked.
    #[track_caller]
    pub fn await_blocked(&mut self, count: usize) {
        eventually(&format!("{count} clients are parked"), || {
            self.info("clients").int("blocked_clients") == count as i64
        });
    }

    /// The server's clock, in Unix milliseconds.
    pub fn now_ms(&mut self) -> i64 {
        let time = self.ok("TIME");
        let part = |index: usize| time.array()[index].float() as i64;
        part(0) * 1000 + part(1) / 1000
    }
}

/// The fields of an `INFO` reply.
#[derive(Clone, Debug)]
pub struct Info(pub BTreeMap<String, String>);

impl Info {
    pub fn get(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(String::as_str)
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        match self.get(field) {
            Some(text) => text,
            None => panic!("no {field} in {self:?}"),
        }
    }

    #[track_caller]
    pub fn int(&self, field: &str) -> i64 {
        self.text(field).parse().expect("an integer field")
    }

    #[track_caller]
    pub fn float(&self, field: &str) -> f64 {
        self.text(field).parse().expect("a numeric field")
    }
}
