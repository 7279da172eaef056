//! What the commands need from a server, in memory: one database, and no memory limit.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::keyspace::{Keyspace, OpenKey};
use crate::command::change::{APPLY, Event};
use crate::command::reply::{Answer, Reply};
use crate::command::server::{Server, Text};
use crate::model::filter::Filter;
use crate::model::place::{ClientId, Db};
use crate::model::stored::Recovery;
use crate::model::time::{Micros, Millis};

/// The client as which a replica hears its primary.
pub const PRIMARY: ClientId = ClientId::MAX;

#[derive(Clone)]
pub struct Word(pub Vec<u8>);

impl Text for Word {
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
    pub now: Millis,
    /// By the monotonic clock.
    pub primary_for: Duration,
    pub client: ClientId,
    pub command: Vec<Word>,
    pub reply: RefCell<Replied>,
    pub woken: RefCell<Vec<(ClientId, Replied)>>,
    pub replicated: RefCell<Vec<Vec<Word>>>,
    pub alarm: Cell<Option<Millis>>,
}

impl Server for Simulated {
    type Text = Word;
    type Key<'a> = OpenKey<'a>;

    fn read<'a>(&'a self, name: &'a Word) -> OpenKey<'a> {
        OpenKey::new(&self.keyspace, name.bytes())
    }

    fn write<'a>(&'a self, name: &'a Word) -> OpenKey<'a> {
        self.read(name)
    }

    fn inspect<'a>(&'a self, names: &[&'a Word]) -> impl Deref<Target = [OpenKey<'a>]> {
        Vec::from_iter(names.iter().map(|name| self.read(name)))
    }

    fn text(&self, bytes: &[u8]) -> impl Deref<Target = Word> + use<> {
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

    fn announce(&self, _: &Word, _: Event) {}

    fn obeys(&self) -> bool {
        self.client == PRIMARY
    }

    fn may_replicate(&self) -> bool {
        true
    }

    fn recover(&self, recovery: Recovery) {
        let mut keyspace = self.keyspace.borrow_mut();
        (keyspace.values_mut()).for_each(|slot| slot.recover(&recovery));
    }

    fn client(&self) -> ClientId {
        self.client
    }

    fn is_in_script(&self) -> bool {
        false
    }

    fn may_park(&self) -> bool {
        true
    }

    fn park(&self, _: &Word) {}

    fn wake(&self, client: ClientId, answer: Answer) -> bool {
        let callers = self.reply.take();
        answer.send(self);
        let answer = self.reply.replace(callers);
        self.woken.borrow_mut().push((client, answer));
        true
    }

    fn set_alarm(&self, moment: Millis) {
        let earliest = self.alarm.get().map_or(moment, |set| set.min(moment));
        self.alarm.set(Some(earliest));
    }

    fn now_us(&self) -> Micros {
        self.now * 1_000
    }

    fn primary_for(&self) -> Duration {
        self.primary_for
    }

    fn entropy(&self) -> [u8; 16] {
        [7; 16]
    }

    fn warn(&self, _: &str) {}

    fn memory_ratio(&self) -> f64 {
        0.0
    }

    fn max_memory(&self) -> u64 {
        0
    }

    fn evicts(&self) -> bool {
        false
    }

    fn discard(&self, _: Filter) {}

    fn prefetch<T>(_: &T) {}
}
