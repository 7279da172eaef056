//! The commands' `Server` trait, on the real server.

use std::ops::Deref;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use redis_module::raw;
use siphasher::sip128::SipHasher24;

use super::api::cluster::{self, NodeInfo};
use super::api::context::Context;
use super::api::server_info::{self, Section};
use super::api::string::{ModuleString, OwnedString, c_string};
use super::api::{consumers, free, is_redis_7_0, options, prefetch};
use super::callbacks::{blocked, keyspace, timer};
use super::value::key::OpenKey;
use super::value::{expiry, recoveries, usage};
use crate::command::reply::{DeferredReply, Reply};
use crate::command::server::{MemoryLimit, Peer, Server, WriteCheck};
use crate::model::recovery::Recovery;
use crate::model::stored::Kind;
use crate::model::time::{Micros, Millis};
use crate::node::apply_record::{APPLY, Event};
use crate::node::db_key::{ClientId, Db, DbKey};
use crate::node::handover::NodeId;

/// The shortest array for which looking up the client's RESP version pays off.
const MANY_BITS: usize = 16;

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

impl Server for Context {
    type Str = ModuleString;
    type Key<'a> = OpenKey<'a>;

    #[inline]
    fn read<'a>(&'a self, name: &'a ModuleString) -> OpenKey<'a> {
        OpenKey::new(self, name, raw::REDISMODULE_READ)
    }

    #[inline]
    fn write<'a>(&'a self, name: &'a ModuleString) -> OpenKey<'a> {
        OpenKey::new(self, name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE)
    }

    fn read_many<'a>(&'a self, names: &[&'a ModuleString]) -> impl Deref<Target = [OpenKey<'a>]> {
        OpenKey::open_all(self, names)
    }

    fn string(&self, bytes: &[u8]) -> impl Deref<Target = ModuleString> + use<> {
        OwnedString::new(bytes)
    }

    fn db(&self) -> Db {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetSelectedDb(self.raw())) }
    }

    fn select(&self, db: Db) {
        assert!(self.try_select(db), "database {db} is gone");
    }

    #[inline]
    fn is_cluster(&self) -> bool {
        // SAFETY: it takes nothing.
        !unsafe { api!(RedisModule_GetMyClusterID()) }.is_null()
    }

    /// The server routes what a module calls as it would the running client's own command.
    fn serves_keys(&self, names: &[&ModuleString]) -> bool {
        self.try_call(c"EXISTS", c"Ev", names) != Err(libc::EPERM)
    }

    /// Tries a write that can change nothing, in the mode that has all of a script's checks.
    fn check_write(&self, name: &ModuleString) -> WriteCheck {
        let (moment, if_later) = (self.string(b"0"), self.string(b"GT"));
        match self.try_call(c"PEXPIREAT", c"SEv", &[name, &moment, &if_later]) {
            Err(libc::EPERM) => WriteCheck::Elsewhere,
            // The operator may have renamed the command.
            Ok(()) | Err(libc::ENOENT) => WriteCheck::Allowed,
            Err(_) => WriteCheck::Refused,
        }
    }

    fn cluster_primary(&self) -> Option<NodeId> {
        NodeInfo::myself(self)
            .filter(NodeInfo::is_replica)
            .map(|myself| myself.primary)
    }

    fn cluster_failover_timeout(&self) -> Duration {
        server_info::cluster_failover_timeout()
    }

    fn cluster_peer(&self, id: &NodeId) -> Peer {
        match NodeInfo::of(self, id) {
            Some(peer) if peer.is_replica() || peer.replicates_us(self) => Peer::Replica,
            Some(peer) if !peer.is_failing() => Peer::Primary,
            _ => Peer::Failing,
        }
    }

    fn broadcast(&self, records: &[u8]) {
        cluster::send(self, None, cluster::RECORDS, records);
    }

    fn send_purge_message(&self, to: &NodeId, message: &[u8]) {
        cluster::send(self, Some(to), cluster::PURGE, message);
    }

    fn cluster_nodes(&self) -> Option<String> {
        cluster::nodes(self)
    }

    fn publish(&self, channel: &[u8], message: &[u8]) {
        let (channel, message) = (self.string(channel), self.string(message));
        // SAFETY: the context and both strings are valid.
        unsafe {
            api!(RedisModule_PublishMessage(
                self.raw(),
                channel.raw(),
                message.raw()
            ))
        };
    }

    #[inline(always)]
    fn reply(&self, reply: Reply) {
        self.send(reply);
    }

    /// In RESP2 a boolean is the same `:1` or `:0`, and the server sends it without a branch that
    /// a filter's answers would keep mispredicting.
    #[inline]
    fn reply_bits(&self, len: usize) -> impl Fn(bool) {
        self.reply(Reply::Array(len));
        let as_booleans = len >= MANY_BITS && !self.has_flag(raw::REDISMODULE_CTX_FLAGS_RESP3);
        move |bit| {
            if as_booleans {
                self.send_bool(bit)
            } else {
                self.reply(bit.into())
            }
        }
    }

    fn replicate(&self, name: &ModuleString, record: &[u8], body: Option<&ModuleString>) {
        if self.is_command && consumers::are_absent() {
            // This goes nowhere, but counts the change towards the next snapshot.
            return self.replicate_verbatim();
        }
        self.has_replicated.set(true);
        let (format, body) = body.map_or((c"sb", ptr::null_mut()), |body| (c"sbs", body.raw()));
        // SAFETY: the context is valid, and the arguments match the format.
        unsafe {
            api!(RedisModule_Replicate(
                self.raw(),
                APPLY.as_ptr(),
                format.as_ptr(),
                name.raw(),
                record.as_ptr(),
                record.len(),
                body
            ))
        };
    }

    fn replicate_command(&self, command: &str, args: &[&ModuleString]) {
        if self.is_command && consumers::are_absent() {
            return self.replicate_verbatim();
        }
        self.propagate(command, c"v", args);
    }

    fn send_to_replicas(&self, command: &str, args: &[&ModuleString]) {
        self.propagate(command, c"Av", args);
    }

    fn replication_offset(&self) -> u64 {
        let offset = Section::read(self, c"replication").number(c"master_repl_offset");
        offset.unwrap_or(0)
    }

    fn replicate_verbatim(&self) {
        self.has_replicated.set(true);
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.raw())) };
    }

    /// Redis 7.0 does this after every command; later servers, only after one that replicated.
    #[inline]
    fn advance_offset(&self) {
        if !(self.has_replicated.get()
            || consumers::are_absent()
            || is_redis_7_0()
            || self.is_replication())
        {
            self.replicate_command("PING", &[]);
        }
    }

    fn notify(&self, key: OpenKey, name: &ModuleString, event: Event) {
        if event == Event::Silent {
            return;
        }
        options::with_signal(self, || drop(key));
        // SAFETY: the context and the name are valid.
        unsafe {
            api!(RedisModule_NotifyKeyspaceEvent(
                self.raw(),
                raw::REDISMODULE_NOTIFY_MODULE,
                event.name().as_ptr(),
                name.raw()
            ));
        }
    }

    fn must_obey_client(&self) -> bool {
        self.is_replication()
    }

    fn may_replicate(&self) -> bool {
        // SAFETY: it takes nothing.
        unsafe { api!(RedisModule_AvoidReplicaTraffic()) == 0 }
    }

    fn recover(&self, recovery: Recovery) {
        recoveries::push(recovery);
    }

    fn has_held_values(&self) -> bool {
        recoveries::has_held_values()
    }

    fn pop_due_key(&self) -> Option<DbKey> {
        expiry::index().pop_due(self.now_us() / 1_000)
    }

    fn calls_after_removal(&self) -> bool {
        !is_redis_7_0()
    }

    fn watch_generic_events(&self) -> bool {
        keyspace::watch_generic_events(self)
    }

    fn is_command(&self) -> bool {
        self.is_command
    }

    fn client(&self) -> ClientId {
        self.client_id()
    }

    fn is_in_script(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    fn may_block(&self) -> bool {
        !self.has_flag(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LUA,
        )
    }

    fn block(&self, name: Option<&ModuleString>) -> bool {
        let is_blocked = blocked::block(self, name);
        self.replies_owed.set((!is_blocked).into());
        is_blocked
    }

    fn unblock(&self, client: ClientId, reply: DeferredReply) {
        blocked::unblock(self, client, reply);
    }

    fn set_timer(&self, moment: Millis) {
        timer::set(self, moment);
    }

    #[inline]
    fn now_us(&self) -> Micros {
        if self.now_us.get() == 0 {
            self.now_us.set(read_clock());
        }
        self.now_us.get()
    }

    fn monotonic(&self) -> Duration {
        STARTED.elapsed()
    }

    fn random_bytes(&self) -> [u8; 16] {
        // The server's generator takes microseconds, so it only keys a counter.
        static SECRET: LazyLock<SipHasher24> = LazyLock::new(|| {
            let mut key = [0; 16];
            // SAFETY: the server fills exactly the buffer.
            unsafe { api!(RedisModule_GetRandomBytes(key.as_mut_ptr(), key.len())) };
            SipHasher24::new_with_key(&key)
        });
        static DRAWS: AtomicU64 = AtomicU64::new(0);
        SECRET
            .hash(&DRAWS.fetch_add(1, Relaxed).to_le_bytes())
            .as_bytes()
    }

    fn warn(&self, message: &str) {
        // SAFETY: the context is valid, and the message is an argument, never the format.
        unsafe {
            api!(RedisModule_Log(
                self.raw(),
                c"warning".as_ptr(),
                c"%s".as_ptr(),
                c_string(message).as_ptr()
            ))
        };
    }

    fn memory_ratio(&self) -> f64 {
        // SAFETY: it takes nothing.
        unsafe { api!(RedisModule_GetUsedMemoryRatio()) }.into()
    }

    #[inline]
    fn memory_limit(&self) -> MemoryLimit {
        server_info::memory_limit(self)
    }

    fn bytes_of(&self, kind: Kind) -> u64 {
        usage::bytes_of(kind)
    }

    fn free_in_background(&self, bytes: usize, garbage: impl Send + 'static) {
        free::free_in_background(bytes, garbage);
    }

    #[inline(always)]
    fn prefetch<T>(memory: &T) {
        prefetch::prefetch(ptr::from_ref(memory));
    }
}

/// The server's reading for the running command, where it offers it.
#[inline]
fn read_clock() -> Micros {
    if has_api!(RedisModule_CachedMicroseconds) {
        // SAFETY: the function exists, and takes nothing.
        return unsafe { api!(RedisModule_CachedMicroseconds()) } as Micros;
    }
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as Micros
}
