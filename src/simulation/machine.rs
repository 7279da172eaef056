//! One node: it runs commands, and tells the module of events as the host would.

use std::time::Duration;

use super::keyspace::{Keyspace, Slot};
use super::server::{PRIMARY, Replied, Simulated, Word};
use super::trace;
use crate::command::args::Args;
use crate::command::node::{Call, Node};
use crate::command::reply::Reply;
use crate::command::server::Server;
use crate::command::{self, Command, Visitor};
use crate::model::entry::Entry;
use crate::model::place::{ClientId, Place};
use crate::model::stored::Stored;
use crate::model::time::Millis;

/// In 2040.
pub const START: Millis = 2_208_988_800_000;

pub struct Machine {
    server: Simulated,
    node: Node,
}

impl Machine {
    pub fn primary(seed: u64) -> Self {
        let server = Simulated {
            now: START,
            ..Simulated::default()
        };
        let node = Node::new(true, seed);
        Self { server, node }
    }

    /// A new replica, after its full sync.
    pub fn replica(&self, seed: u64) -> Self {
        let mut replica = Self::primary(seed);
        replica.node.is_primary = false;
        replica.node.tokens.observe(self.node.tokens.last());
        replica.server.keyspace.replace(self.keyspace());
        replica.server.now = self.now();
        replica
    }

    pub fn promote(&mut self) {
        trace(format_args!("failover"));
        self.node.is_primary = true;
        self.server.primary_for = Duration::ZERO;
        self.server.replicated.take();
        self.enter().recover("a promotion");
        self.enter().announce_recoveries();
    }

    pub fn now(&self) -> Millis {
        self.server.now
    }

    pub fn keyspace(&self) -> Keyspace {
        self.server.keyspace.borrow().clone()
    }

    /// Also takes `DEL key`, `SET key value` and `FLUSHALL`. `None` if the client is parked.
    pub fn call(&mut self, client: ClientId, line: &str) -> Option<Replied> {
        let words = line.split_whitespace().map(|word| Word(word.into()));
        let reply = self.run(client, words.collect());
        trace(format_args!("{client}: {line} -> {reply}"));
        (!reply.0.is_empty()).then_some(reply)
    }

    /// The answers to parked clients since the last call.
    pub fn take_woken(&mut self) -> Vec<(ClientId, Replied)> {
        let woken = self.server.woken.take();
        for (client, reply) in &woken {
            trace(format_args!("{client}: woken -> {reply}"));
        }
        woken
    }

    /// The commands for replicas since the last call.
    pub fn take_replicated(&mut self) -> Vec<Vec<Word>> {
        self.server.replicated.take()
    }

    pub fn follow(&mut self, command: Vec<Word>) {
        assert_eq!(self.run(PRIMARY, command).0, ["OK"]);
    }

    /// Moves the wall clock either way, and returns the keys that have expired.
    pub fn set_clock(&mut self, now: Millis) -> Vec<String> {
        trace(format_args!("at {now}"));
        self.server.primary_for += Duration::from_millis(now.saturating_sub(self.now()));
        self.server.now = now;
        let slots = self.keyspace().into_iter();
        let expired = slots.filter(|(_, slot)| slot.expires_at < now);
        let names = Vec::from_iter(expired.map(|(name, _)| String::from_utf8(name).unwrap()));
        for name in &names {
            self.call(0, &format!("DEL {name}"));
        }
        names
    }

    /// Runs the module's upkeep, but only if it has asked for that by now.
    pub fn ring_alarm(&mut self) {
        if self.server.alarm.get().is_some_and(|at| at <= self.now()) {
            self.server.alarm.take();
            self.enter().upkeep();
        }
    }

    /// What the host's sweep does when a lock is due.
    pub fn sweep(&mut self, key: &str) {
        trace(format_args!("sweep {key}"));
        self.enter().expire_lock(&Word(key.into()));
    }

    pub fn disconnect(&mut self, client: ClientId) {
        trace(format_args!("{client}: disconnects"));
        self.enter().vanished(client);
        self.enter().disconnected(client);
    }

    /// A field of `INFO cacheguard`, without its prefix.
    pub fn gauge(&mut self, name: &str) -> u64 {
        let mut found = None;
        (self.enter()).report(|field, value| found = found.or((field == name).then_some(value)));
        found.expect("a field of INFO")
    }

    fn enter(&mut self) -> Call<'_, Simulated> {
        Call {
            server: &self.server,
            node: &mut self.node,
        }
    }

    fn run(&mut self, client: ClientId, command: Vec<Word>) -> Replied {
        self.server.client = client;
        self.server.command = command.clone();
        let words = Vec::from_iter(command.iter().map(|word| &*word.0));
        match words[..] {
            [b"DEL", name] => self.overwrite(name, None),
            [b"SET", name, value] => self.overwrite(name, Some(Slot::plain(value))),
            [b"FLUSHALL"] => {
                self.server.keyspace.take();
                self.enter().flushed(None);
                self.acknowledge();
            }
            _ => command::visit_all(&mut Dispatch(self.enter())),
        }
        self.server.reply.take()
    }

    fn overwrite(&mut self, name: &[u8], new: Option<Slot>) {
        let old = self.server.keyspace.get_mut().remove(name);
        if let Some(entry) = old.as_ref().and_then(Slot::object::<Entry>) {
            self.enter().lease_unlinked(entry.newest_token());
        }
        if old.is_some_and(|slot| slot.kind.is_some()) {
            self.enter().unlinked(Place::new(0, name));
        }
        (self.server.keyspace.get_mut()).extend(new.map(|slot| (name.into(), slot)));
        self.acknowledge();
    }

    fn acknowledge(&self) {
        self.server.replicate_verbatim();
        self.server.reply(Reply::Ok);
    }
}

/// Runs the command that the server has received.
struct Dispatch<'a>(Call<'a, Simulated>);

impl Visitor for Dispatch<'_> {
    fn visit<C: Command>(&mut self) {
        let server = self.0.server;
        let (name, args) = server.command.split_first().expect("a command");
        if name.0.eq_ignore_ascii_case(C::SPEC.name.as_bytes()) {
            let args = Vec::from_iter(args);
            if let Err(error) = C::run(&mut self.0, Args::new(const { &C::SPEC }, &args)) {
                server.reply(Reply::Error(&error));
            }
        }
    }
}
