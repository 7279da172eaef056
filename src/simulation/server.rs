//! What the commands need from a server, in memory: one database, which is never full.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::keyspace::{Keyspace, OpenKey};
use crate::command::reply::{DeferredReply, Reply};
use crate::command::server::{MemoryLimit, Peer, Policy, RedisStr, Server, WriteCheck};
use crate::model::recovery::Recovery;
use crate::model::stored::Kind;
use crate::model::time::{Micros, Millis};
use crate::node::apply_record::{APPLY, Event};
use crate::node::db_key::{ClientId, Db, DbKey};
use crate::node::handover::NodeId;
use crate::node::recovery_log::RecoveryLog;

/// The client as which a replica hears its primary.
pub const PRIMARY: ClientId = ClientId::MAX;

#[derive(Clone)]
pub struct Word(pub Vec<u8>);

impl RedisStr for Word {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// A reply with its nesting left out: nil is `-`, and an error is one string.
#[derive(Default)]
pub struct Replied(pub Vec<String>);

impl Replied {
    #[track_caller]
    pub fn number(&self, index: usize) -> u64 {
        let number = self.0[index].parse();
        number.unwrap_or_else(|_| panic!("expected a number in {self}"))
    }
}

impl fmt::Display for Replied {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.join(" "))
    }
}

#[derive(Default)]
pub struct Simulated {
    pub keyspace: RefCell<Keyspace>,
    pub recoveries: RefCell<RecoveryLog>,
    pub now: Millis,
    pub monotonic: Duration,
    pub client: ClientId,
    pub command: Vec<Word>,
    pub reply: RefCell<Replied>,
    pub woken: RefCell<Vec<(ClientId, Replied)>>,
    pub replicated: RefCell<Vec<Vec<Word>>>,
    pub timer: Cell<Option<Millis>>,
    /// The key that the expiry index gives next.
    pub due_key: Cell<Option<DbKey>>,
}

impl Server for Simulated {
    type Str = Word;
    type Key<'a> = OpenKey<'a>;

    fn read<'a>(&'a self, name: &'a Word) -> OpenKey<'a> {
        OpenKey::new(&self.keyspace, &self.recoveries, name.bytes())
    }

    fn write<'a>(&'a self, name: &'a Word) -> OpenKey<'a> {
        self.read(name)
    }

    fn read_many<'a>(&'a self, names: &[&'a Word]) -> impl Deref<Target = [OpenKey<'a>]> {
        Vec::from_iter(names.iter().map(|name| self.read(name)))
    }

    fn string(&self, bytes: &[u8]) -> impl Deref<Target = Word> + use<> {
        Box::new(Word(bytes.into()))
    }

    fn db(&self) -> Db {
        0
    }

    fn select(&self, db: Db) {
        assert_eq!(db, 0);
    }

    fn is_cluster(&self) -> bool {
        false
    }

    fn serves_keys(&self, _: &[&Word]) -> bool {
        true
    }

    fn check_write(&self, _: &Word) -> WriteCheck {
        WriteCheck::Allowed
    }

    fn cluster_primary(&self) -> Option<NodeId> {
        None
    }

    fn cluster_failover_timeout(&self) -> Duration {
        Duration::ZERO
    }

    fn cluster_peer(&self, _: &NodeId) -> Peer {
        Peer::Failing
    }

    fn broadcast(&self, _: &[u8]) {}

    fn send_purge_message(&self, _: &NodeId, _: &[u8]) {}

    fn cluster_nodes(&self) -> Option<String> {
        None
    }

    fn publish(&self, _: &[u8], _: &[u8]) {}

    fn reply(&self, reply: Reply) {
        self.reply.borrow_mut().0.push(match reply {
            Reply::Nil => "-".into(),
            Reply::Ok => "OK".into(),
            Reply::Integer(number) => number.to_string(),
            Reply::Decimal(number) => number.to_string(),
            Reply::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
            Reply::Error(error) => error.to_string(),
            Reply::Array(_) | Reply::Map(_) => return,
        });
    }

    fn replicate(&self, name: &Word, change: &[u8], body: Option<&Word>) {
        let change = Word(change.into());
        let args = Vec::from_iter([name, &change].into_iter().chain(body));
        self.replicate_command(&APPLY.to_string_lossy(), &args);
    }

    fn replicate_command(&self, command: &str, args: &[&Word]) {
        let args = args.iter().copied().cloned();
        let words = [Word(command.into())].into_iter().chain(args);
        self.replicated.borrow_mut().push(words.collect());
    }

    fn replicate_verbatim(&self) {
        self.replicated.borrow_mut().push(self.command.clone());
    }

    fn send_to_replicas(&self, command: &str, args: &[&Word]) {
        self.replicate_command(command, args);
    }

    fn replication_offset(&self) -> u64 {
        0
    }

    fn advance_offset(&self) {}

    fn notify(&self, _: Self::Key<'_>, _: &Word, _: Event) {}

    fn must_obey_client(&self) -> bool {
        self.client == PRIMARY
    }

    fn may_replicate(&self) -> bool {
        true
    }

    fn recover(&self, recovery: Recovery) {
        self.recoveries.borrow_mut().push(recovery);
    }

    fn has_held_values(&self) -> bool {
        true
    }

    fn pop_due_key(&self) -> Option<DbKey> {
        self.due_key.take()
    }

    fn calls_after_removal(&self) -> bool {
        true
    }

    fn watch_generic_events(&self) -> bool {
        false
    }

    fn is_command(&self) -> bool {
        !self.command.is_empty()
    }

    fn client(&self) -> ClientId {
        self.client
    }

    fn is_in_script(&self) -> bool {
        false
    }

    fn may_block(&self) -> bool {
        true
    }

    fn block(&self, _: Option<&Word>) -> bool {
        true
    }

    fn unblock(&self, client: ClientId, reply: DeferredReply) {
        let callers = self.reply.take();
        reply.send(self);
        let reply = self.reply.replace(callers);
        self.woken.borrow_mut().push((client, reply));
    }

    fn set_timer(&self, moment: Millis) {
        let earliest = self.timer.get().map_or(moment, |set| set.min(moment));
        self.timer.set(Some(earliest));
    }

    fn now_us(&self) -> Micros {
        self.now * 1_000
    }

    fn monotonic(&self) -> Duration {
        self.monotonic
    }

    fn random_bytes(&self) -> [u8; 16] {
        [7; 16]
    }

    fn warn(&self, _: &str) {}

    fn memory_ratio(&self) -> f64 {
        0.0
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit {
            bytes: 1 << 40,
            policy: Policy::AllKeys,
        }
    }

    fn bytes_of(&self, _: Kind) -> u64 {
        0
    }

    fn free_in_background(&self, _: usize, _: impl Send + 'static) {}

    fn prefetch<T>(_: &T) {}
}
