//! What the commands need from the server. `host` implements it.

use std::ops::Deref;
use std::time::Duration;

use super::change::Event;
use super::reply::{Answer, Reply};
use crate::model::entry::Entry;
use crate::model::filter::Filter;
use crate::model::place::{ClientId, Db};
use crate::model::stored::{Recovery, Stored};
use crate::model::time::{Micros, Millis};

/// A string of the server's: an argument, or a key's name.
pub trait Text {
    fn bytes(&self) -> &[u8];
}

pub struct WrongType;

pub struct Cached<'a> {
    pub entry: Entry,
    pub value: &'a [u8],
    /// An ordinary Redis string.
    pub plain: bool,
}

/// An open key. Nothing done to it is replicated or announced by itself.
pub trait Key {
    fn exists(&self) -> bool;

    fn get<T: Stored>(&mut self) -> Result<Option<&mut T>, WrongType>;

    /// Replaces whatever is there, and its TTL.
    fn put<T: Stored>(&mut self, object: T) -> &mut T;

    /// To be called when [`Stored::abandoned_at`] may have moved.
    fn reschedule<T: Stored>(&mut self);

    fn cached(&self) -> Result<Option<Cached<'_>>, WrongType>;

    /// Without a `value`, an entry that has one keeps the key's present value.
    fn cache(&mut self, entry: &Entry, value: Option<&[u8]>);

    fn expires_at(&self) -> Millis;

    fn expire_at(&mut self, moment: Millis);

    fn delete(&mut self);
}

pub trait Server: Sized {
    type Text: Text + 'static;
    type Key<'a>: Key
    where
        Self: 'a;

    /// Only one key may be open at a time.
    fn read<'a>(&'a self, name: &'a Self::Text) -> Self::Key<'a>;
    fn write<'a>(&'a self, name: &'a Self::Text) -> Self::Key<'a>;
    /// Opens several keys at once to look at their entries, overlapping the cache misses.
    fn inspect<'a>(&'a self, names: &[&'a Self::Text]) -> impl Deref<Target = [Self::Key<'a>]>;
    fn text(&self, bytes: &[u8]) -> impl Deref<Target = Self::Text> + use<Self>;
    fn db(&self) -> Db;
    fn select(&self, db: Db);

    fn is_cluster(&self) -> bool;
    /// Whether the cluster would run a command on all these keys on this node, now.
    fn serves_keys(&self, names: &[&Self::Text]) -> bool;

    fn reply(&self, reply: Reply);

    /// Opens an array of `len` ones and zeros, and gives the function that sends each.
    fn reply_bits(&self, len: usize) -> impl Fn(bool) {
        self.reply(Reply::Array(len));
        |bit| self.reply(bit.into())
    }

    /// Sends one `CACHEGUARD.APPLY` to replicas and the AOF.
    fn replicate(&self, name: &Self::Text, change: &[u8], body: Option<&Self::Text>);
    fn replicate_command(&self, command: &str, args: &[&Self::Text]);
    fn replicate_verbatim(&self);
    /// Tells `WATCH`, client-side caches and subscribers that the key changed.
    fn announce(&self, name: &Self::Text, event: Event);
    /// The caller is our primary or our AOF: what it sends has happened, and can't be refused.
    fn obeys(&self) -> bool;
    /// False while clients are paused: nothing may be replicated then.
    fn may_replicate(&self) -> bool;
    /// Applies to every object now in memory.
    fn recover(&self, recovery: Recovery);

    fn client(&self) -> ClientId;
    fn is_in_script(&self) -> bool;
    fn may_park(&self) -> bool;
    fn park(&self, name: &Self::Text);
    /// Whether the answer is out already. If not, the host reports later what became of it.
    fn wake(&self, client: ClientId, answer: Answer) -> bool;
    /// Asks for a call of `upkeep` by then.
    fn set_alarm(&self, moment: Millis);

    /// The same throughout one call.
    fn now_us(&self) -> Micros;
    fn primary_for(&self) -> Duration;
    fn entropy(&self) -> [u8; 16];
    fn warn(&self, message: &str);

    /// Used memory over `maxmemory`; zero without a limit.
    fn memory_ratio(&self) -> f64;
    fn max_memory(&self) -> u64;
    fn evicts(&self) -> bool;
    /// Frees it without making clients wait.
    fn discard(&self, filter: Filter);
    fn prefetch<T>(place: &T);
}
