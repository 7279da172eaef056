//! What the commands need from the server. `host` implements it, and so does the simulation.

use std::ops::Deref;
use std::time::Duration;

use super::reply::{DeferredReply, Reply};
use crate::model::entry::{Entry, Settled};
use crate::model::recovery::Recovery;
use crate::model::stored::{Kind, Object, Stored};
use crate::model::time::{Micros, Millis};
use crate::node::apply_record::Event;
use crate::node::db_key::{ClientId, Db, DbKey};
use crate::node::handover::NodeId;

/// A string of the server's: an argument, or a key's name.
pub trait RedisStr {
    fn bytes(&self) -> &[u8];
}

/// The key holds another type.
pub struct WrongType;

/// What a cache key holds.
#[derive(Default)]
pub struct CachedEntry<'a> {
    pub entry: Entry,
    /// Empty if the entry has no value.
    pub value: &'a [u8],
    /// It is an ordinary Redis string, seen as an entry.
    pub plain: bool,
}

/// An open key, closed when dropped. Nothing done to it is replicated or notified by itself:
/// see `CommandCtx::replicate_and_notify`. What it returns has caught up with every recovery.
pub trait Key {
    /// Whether it holds anything, of any type.
    fn exists(&self) -> bool;

    /// The guard, lock or sequence in it, to change in place. `None` if the key is missing.
    fn get<T: Object>(&mut self) -> Result<Option<&mut T>, WrongType>;

    /// Replaces whatever is there, and clears the TTL.
    fn put<T: Object>(&mut self, object: T) -> &mut T;

    /// Must follow a change in place that may have moved [`Object::due_at`].
    fn reschedule<T: Object>(&mut self);

    /// The cache entry or plain string in it, before any purge. `None` if the key is missing.
    fn entry(&self) -> Result<Option<CachedEntry<'_>>, WrongType>;

    /// The entry and its value, if it is settled and has seen every recovery.
    fn settled_entry(&self) -> Option<(Settled<'_>, &[u8])>;

    /// Hints that the entry in it is about to be read.
    fn prefetch_entry(&self) {}

    /// Replaces whatever is there with an entry and its value. The caller then sets the TTL.
    fn put_entry(&mut self, entry: &Entry, value: &[u8]);

    /// As `put_entry`, with the value that the key has now. A large one is not copied.
    fn put_entry_state(&mut self, entry: &Entry);

    /// The key's TTL as a moment, or `NEVER`.
    fn expires_at(&self) -> Millis;

    /// Sets the TTL; `NEVER` removes it. Does nothing if the key is missing.
    fn expire_at(&mut self, moment: Millis);

    /// Deletes it, if it exists.
    fn delete(&mut self);

    /// Makes it the last choice of an LFU policy.
    fn mark_popular(&mut self);

    /// Stores an entry with a new value or, for `None`, with the key's present one.
    fn store_entry(&mut self, entry: &Entry, value: Option<&[u8]>, expires_at: Millis) {
        match value {
            _ if !entry.has_value() => self.put_entry(entry, &[]),
            Some(value) => self.put_entry(entry, value),
            None if matches!(self.entry(), Ok(Some(old)) if old.entry.has_value()) => {
                self.put_entry_state(entry);
            }
            // A replica that evicts or is written to may lack it. Better a miss than an empty hit.
            None => self.delete(),
        }
        self.expire_at(expires_at);
    }
}

/// Whether the server would run a client's write to a key now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteCheck {
    Allowed,
    /// The cluster would send the client to another node.
    Elsewhere,
    /// Not for now: too few replicas, a disk error, or a cluster that is down.
    Refused,
}

/// `maxmemory` and its policy.
#[derive(Clone, Copy, Default)]
pub struct MemoryLimit {
    /// Zero without a limit.
    pub bytes: u64,
    pub policy: Policy,
}

/// Which keys the server evicts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Policy {
    #[default]
    NoEviction,
    AllKeys,
    /// Those with a TTL.
    Volatile,
}

/// What this node believes about another of its cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Primary,
    Replica,
    /// Unreachable, or unknown.
    Failing,
}

/// The server, for one call from it: a command, a timer or an event.
pub trait Server: Sized {
    type Str: RedisStr + 'static;
    type Key<'a>: Key
    where
        Self: 'a;

    /// Opens a key for reading. Only one key may be open at a time.
    fn read<'a>(&'a self, name: &'a Self::Str) -> Self::Key<'a>;
    /// Opens a key for writing. Only one key may be open at a time.
    fn write<'a>(&'a self, name: &'a Self::Str) -> Self::Key<'a>;
    /// Opens several keys at once to read their entries, overlapping the CPU's cache misses.
    fn read_many<'a>(&'a self, names: &[&'a Self::Str]) -> impl Deref<Target = [Self::Key<'a>]>;
    /// Copies bytes into a string of the server's.
    fn string(&self, bytes: &[u8]) -> impl Deref<Target = Self::Str> + use<Self>;
    /// The selected database.
    fn db(&self) -> Db;
    /// Selects a database. Not for commands, whose client would stay there.
    fn select(&self, db: Db);

    /// Whether this is a node of a Redis Cluster.
    fn is_cluster(&self) -> bool;
    /// Whether the cluster would run a command on all these keys on this node, now.
    fn serves_keys(&self, names: &[&Self::Str]) -> bool;
    /// Asks what the server checks before a command, for a write that no command brought.
    fn check_write(&self, name: &Self::Str) -> WriteCheck;

    /// The cluster node that this one replicates.
    fn cluster_primary(&self) -> Option<NodeId>;
    /// How long a primary surely pauses its writes for a `CLUSTER FAILOVER`.
    fn cluster_failover_timeout(&self) -> Duration;
    /// What this node believes about another.
    fn cluster_peer(&self, id: &NodeId) -> Peer;
    /// Sends node records to every other node of the cluster, with no confirmation.
    fn broadcast(&self, records: &[u8]);
    /// Sends a `PurgeMessage` to another node. It is lost if there is no connection.
    fn send_purge_message(&self, to: &NodeId, message: &[u8]);
    /// The reply to `CLUSTER NODES`. Slow.
    fn cluster_nodes(&self) -> Option<String>;
    /// As `PUBLISH`, which a cluster takes to all its nodes. Replicas don't get it otherwise.
    fn publish(&self, channel: &[u8], message: &[u8]);

    /// Sends one reply, or one element of an open array or map.
    fn reply(&self, reply: Reply);
    /// Opens an array of `len` ones and zeros, and gives the function that sends each.
    fn reply_bits(&self, len: usize) -> impl Fn(bool) {
        self.reply(Reply::Array(len));
        |bit| self.reply(bit.into())
    }

    /// Sends one `CACHEGUARD.APPLY` to replicas and the AOF.
    fn replicate(&self, name: &Self::Str, record: &[u8], body: Option<&Self::Str>);
    /// Sends any other command to replicas and the AOF.
    fn replicate_command(&self, command: &str, args: &[&Self::Str]);
    /// Sends a command to replicas, and not to the AOF.
    fn send_to_replicas(&self, command: &str, args: &[&Self::Str]);
    /// How much of its primary's stream a replica has applied. Slow.
    fn replication_offset(&self) -> u64;
    /// Sends the running command to replicas and the AOF as it came.
    fn replicate_verbatim(&self);
    /// Moves the client's replication offset to the end, unless this call has replicated already.
    fn advance_offset(&self);
    /// Tells `WATCH`, client-side caches and subscribers that the key changed. Closes it first,
    /// since a notification runs other modules' code.
    fn notify(&self, key: Self::Key<'_>, name: &Self::Str, event: Event);
    /// The caller is our primary or our AOF: what it sends has happened, and can't be refused.
    fn must_obey_client(&self) -> bool;
    /// False while clients are paused: replicating then would trip an assertion in the server.
    fn may_replicate(&self) -> bool;

    /// Adds a recovery to the log, so that it applies to every value now in memory.
    fn recover(&self, recovery: Recovery);
    /// Whether this process has ever held a value of ours.
    fn has_held_values(&self) -> bool;
    /// Takes the next key that is due from the expiry index. The caller reschedules its value.
    fn pop_due_key(&self) -> Option<DbKey>;
    /// Whether the server calls `eviction::after_removal` as soon as it has queued a `DEL`.
    fn calls_after_removal(&self) -> bool;
    /// From now on, has us told of each `DEL` and `RESTORE` before it is replicated. False if this
    /// server can't.
    fn watch_generic_events(&self) -> bool;

    /// Whether this call is a command, and so has passed the server's checks for its keys.
    fn is_command(&self) -> bool;
    /// The id of the calling client.
    fn client(&self) -> ClientId;
    /// Whether a Lua script or a function is the caller.
    fn is_in_script(&self) -> bool;
    /// False in `MULTI`, in a script, and wherever else the caller needs its reply at once.
    fn may_block(&self) -> bool;
    /// Blocks the calling client on a key, or on none. Only `blocking` calls this. False if the
    /// server refuses, as Valkey does for a subscriber.
    fn block(&self, name: Option<&Self::Str>) -> bool;
    /// Unblocks a client with a reply. `blocking::on_reply_done` tells later whether it was sent.
    fn unblock(&self, client: ClientId, reply: DeferredReply);
    /// Has `cron::on_timer` called at that moment or sooner.
    fn set_timer(&self, moment: Millis);

    /// The wall clock, the same throughout one call.
    fn now_us(&self) -> Micros;
    /// A clock that never steps, counted from an arbitrary start.
    fn monotonic(&self) -> Duration;
    /// Bytes that no client can predict.
    fn random_bytes(&self) -> [u8; 16];
    /// Writes a warning to the server's log.
    fn warn(&self, message: &str);

    /// Used memory over `maxmemory`; zero without a limit.
    fn memory_ratio(&self) -> f64;
    /// The limit as it is configured now.
    fn memory_limit(&self) -> MemoryLimit;
    /// The memory of all values of this kind, with their keys. Entries count only with write marks.
    fn bytes_of(&self, kind: Kind) -> u64;
    /// Frees something of about that size without making clients wait.
    fn free_in_background(&self, bytes: usize, garbage: impl Send + 'static);
    /// Hints to the CPU that this memory is about to be read.
    fn prefetch<T>(memory: &T);
}
