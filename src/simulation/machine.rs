//! One node: it runs commands, and tells the module of events as the host would.

use std::time::Duration;

use super::keyspace::{Keyspace, Slot};
use super::server::{PRIMARY, Replied, Simulated, Word};
use super::trace;
use crate::command::context::CommandCtx;
use crate::command::reply::Reply;
use crate::command::server::Server;
use crate::command::{
    self, Command, Visitor, blocking, cron, events, eviction, info, node_sync, recovery,
};
use crate::model::time::Millis;
use crate::node::ModuleState;
use crate::node::db_key::{ClientId, DbKey};
use crate::node::node_record::NodeRecord;
use crate::node::windows::Scope;

/// In 2040.
pub const START: Millis = 2_208_988_800_000;

pub struct Machine {
    server: Simulated,
    node: ModuleState,
}

impl Machine {
    pub fn primary(seed: u64) -> Self {
        let server = Simulated {
            now: START,
            ..Simulated::default()
        };
        let node = ModuleState::new(Some(Duration::ZERO), seed);
        Self { server, node }
    }

    /// A new replica, after its full sync.
    pub fn replica(&self, seed: u64) -> Self {
        let mut replica = Self::primary(seed);
        replica.node.primary_since = None;
        replica.node.tokens.observe(self.node.tokens.last());
        replica.server.keyspace.replace(self.keyspace());
        replica.server.now = self.now();
        let shards = (0..=u8::MAX).filter_map(|shard| node_sync::purge_records(&self.node, shard));
        let records = NodeRecord::encode_all(
            node_sync::records(&self.node, Scope::Key(0), 0).chain(shards.flatten()),
        );
        node_sync::apply(&mut replica.enter(), records.bytes()).expect("we wrote them");
        replica
    }

    pub fn promote(&mut self) {
        trace(format_args!("failover"));
        self.server.replicated.take();
        recovery::on_promoted(&mut self.enter());
        recovery::replicate_pending(&mut self.enter());
    }

    /// A promotion in a planned failover. The caller has seen to it that nothing is lost.
    pub fn take_over(&mut self) {
        self.call(0, "CACHEGUARD.HANDOVER BEGIN 1000");
        self.promote();
        self.call(0, "CACHEGUARD.HANDOVER END");
    }

    pub fn now(&self) -> Millis {
        self.server.now
    }

    /// As a snapshot would have it.
    pub fn keyspace(&self) -> Keyspace {
        let (keyspace, log) = (
            self.server.keyspace.borrow(),
            self.server.recoveries.borrow(),
        );
        keyspace
            .iter()
            .map(|(name, slot)| (name.clone(), slot.saved(&log, &self.node.purges)))
            .collect()
    }

    /// Also takes `DEL key`, `SET key value` and `FLUSHALL`. `None` if the client is blocked.
    pub fn call(&mut self, client: ClientId, line: &str) -> Option<Replied> {
        let words = line.split_whitespace().map(|word| Word(word.into()));
        let reply = self.run(client, words.collect());
        trace(format_args!("{client}: {line} -> {reply}"));
        (!reply.0.is_empty()).then_some(reply)
    }

    /// Sends the replies to unblocked clients, but drops that to `unlucky`, as when it has just closed.
    pub fn take_woken(&mut self, unlucky: Option<ClientId>) -> Vec<(ClientId, Replied)> {
        let woken = self.server.woken.take();
        for (client, reply) in &woken {
            let was_sent = Some(*client) != unlucky;
            trace(format_args!(
                "{client}: woken -> {reply} (sent: {was_sent})"
            ));
            blocking::on_reply_done(&mut self.enter(), *client, was_sent);
        }
        woken
    }

    /// The commands for replicas since the last call.
    pub fn take_replicated(&mut self) -> Vec<Vec<Word>> {
        self.server.replicated.take()
    }

    pub fn follow(&mut self, command: Vec<Word>) {
        let reply = self.run(PRIMARY, command).to_string();
        assert!(reply == "OK" || reply.parse::<u64>().is_ok(), "{reply}");
    }

    /// Moves the wall clock either way, and returns the keys that have expired.
    pub fn set_clock(&mut self, now: Millis) -> Vec<String> {
        trace(format_args!("at {now}"));
        self.server.monotonic += Duration::from_millis(now.saturating_sub(self.now()));
        self.server.now = now;
        let slots = self.server.keyspace.get_mut().iter();
        let expired = slots.filter(|(_, slot)| slot.expires_at < now);
        let names =
            Vec::from_iter(expired.map(|(name, _)| String::from_utf8_lossy(name).into_owned()));
        for name in &names {
            self.call(0, &format!("DEL {name}"));
        }
        names
    }

    /// Runs the module's timer, but only if it has asked for that by now.
    pub fn fire_timer(&mut self) {
        if self.server.timer.get().is_some_and(|at| at <= self.now()) {
            self.server.timer.take();
            cron::on_timer(&mut self.enter());
        }
    }

    /// Runs the timer with this key due in the expiry index.
    pub fn sweep(&mut self, key: &str) {
        trace(format_args!("sweep {key}"));
        self.server.due_key.set(Some(DbKey::new(0, key.as_bytes())));
        cron::on_timer(&mut self.enter());
    }

    /// In the server's order: the unlink, the notification, and then the replicated `DEL`.
    pub fn evict(&mut self, key: &str) {
        trace(format_args!("evict {key}"));
        let name = Word(key.into());
        if self.unlink(&name) {
            eviction::on_evicted(&mut self.enter(), &name);
            self.server.replicate_command("DEL", &[&name]);
            eviction::after_removal(&mut self.enter());
        }
    }

    pub fn disconnect(&mut self, client: ClientId) {
        trace(format_args!("{client}: disconnects"));
        blocking::on_client_gone(&mut self.enter(), client);
        events::on_disconnect(&mut self.enter(), client);
    }

    /// A field of `INFO cacheguard`, without its prefix.
    pub fn gauge(&mut self, name: &str) -> u64 {
        let mut found = None;
        info::report(&mut self.enter(), |field, value| {
            found = found.or((field == name).then_some(value))
        });
        found.expect("a field of INFO")
    }

    fn enter(&mut self) -> CommandCtx<'_, Simulated> {
        CommandCtx {
            server: &self.server,
            node: &mut self.node,
        }
    }

    /// As `call`, for arguments that a line can't hold.
    pub fn run(&mut self, client: ClientId, command: Vec<Word>) -> Replied {
        self.server.client = client;
        self.server.command = command.clone();
        match (&*command[0].0, &command[1..]) {
            (b"DEL", [name]) => {
                self.unlink(name);
                self.acknowledge();
            }
            (b"SET", [name, value]) => {
                self.unlink(name);
                (self.server.keyspace.get_mut()).insert(name.0.clone(), Slot::plain(&value.0));
                self.acknowledge();
            }
            (b"FLUSHALL", []) => {
                self.server.keyspace.take();
                events::on_flush(&mut self.enter(), None);
                self.acknowledge();
            }
            _ => command::visit_all(&mut Lookup(self.enter())),
        }
        eviction::put_back_or_free(&mut self.enter());
        self.server.command.clear();
        self.server.reply.take()
    }

    /// Removes a key as the server does. False if it is missing.
    fn unlink(&mut self, name: &Word) -> bool {
        let Some(old) = self.server.keyspace.get_mut().remove(&name.0) else {
            return false;
        };
        if old.kind.is_some() {
            let (db_key, log) = (
                DbKey::new(0, &name.0),
                self.server.recoveries.borrow().clone(),
            );
            events::on_unlink(&mut self.enter(), || db_key.clone());
            self.node.evictions.unlinked = Some((db_key, old.survivor(&log)));
        }
        true
    }

    fn acknowledge(&self) {
        self.server.replicate_verbatim();
        self.server.reply(Reply::Ok);
    }
}

/// Finds the command that the server has received, and dispatches it.
struct Lookup<'a>(CommandCtx<'a, Simulated>);

impl Visitor for Lookup<'_> {
    fn visit<C: Command>(&mut self) {
        let server = self.0.server;
        let (name, args) = server.command.split_first().expect("a command");
        if name.0.eq_ignore_ascii_case(C::SPEC.name.as_bytes())
            && let Err(error) = command::dispatch::<C, _>(&mut self.0, &Vec::from_iter(args))
        {
            server.reply(Reply::Error(&error));
        }
    }
}
