//! One call from the server, and everything that the commands ask of it.

use std::cell::Cell;
use std::ffi::{CString, c_int, c_long};
use std::ops::Deref;
use std::ptr;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use redis_module::raw::{self, RedisModuleCtx};

use super::key::OpenKey;
use super::text::{OwnedText, ServerText};
use super::{OK, alarm, audience, epoch, events, info, parked, resident};
use crate::command::change::{APPLY, Event};
use crate::command::error::Error;
use crate::command::reply::{Answer, Reply};
use crate::command::server::Server;
use crate::model::filter::Filter;
use crate::model::place::{ClientId, Db};
use crate::model::stored::Recovery;
use crate::model::time::{Micros, Millis};

/// The id of the client that replays the AOF.
const AOF_CLIENT: ClientId = ClientId::MAX;

/// Enough answers to repay asking for the client's protocol.
const MANY_BITS: usize = 16;

type MustObey = unsafe extern "C" fn(*mut RedisModuleCtx) -> c_int;

/// Only this tells Valkey's slot import from an ordinary client.
static VALKEY_MUST_OBEY: LazyLock<Option<MustObey>> = LazyLock::new(|| {
    let mut function: Option<MustObey> = None;
    // SAFETY: the server writes a function pointer of that type, or leaves the place alone.
    unsafe {
        api!(RedisModule_GetApi(
            c"ValkeyModule_MustObeyClient".as_ptr(),
            (&raw mut function).cast()
        ))
    };
    function
});

/// Every use of `ctx` below is sound because `new` was promised that it outlives `self`.
pub struct Context {
    ctx: *mut RedisModuleCtx,
    /// Zero until the clock is first read.
    now: Cell<Micros>,
    /// How many replies or array elements the client still expects.
    owed: Cell<usize>,
    is_command: bool,
    pub(super) has_open_key: Cell<bool>,
}

impl Context {
    /// # Safety
    /// `ctx` is valid for as long as the result lives.
    #[inline]
    pub unsafe fn new(ctx: *mut RedisModuleCtx) -> Self {
        Self {
            ctx,
            now: Cell::new(0),
            owed: Cell::new(1),
            is_command: false,
            has_open_key: Cell::new(false),
        }
    }

    #[inline]
    pub fn of_command(self) -> Self {
        let is_command = true;
        Self { is_command, ..self }
    }

    pub fn raw(&self) -> *mut RedisModuleCtx {
        self.ctx
    }

    /// Slow: not for the path of a hit.
    pub fn has_flag(&self, flag: u32) -> bool {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetContextFlags(self.ctx)) as u32 & flag != 0 }
    }

    /// Keeps the protocol in step even if a reply was left half written.
    #[cold]
    pub fn fail(&self, error: &Error) {
        for _ in 0..self.owed.get() {
            self.reply(Reply::Error(error));
        }
    }

    /// False if there is no such database.
    pub fn try_select(&self, db: Db) -> bool {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_SelectDb(self.ctx, db)) == OK }
    }
}

impl Server for Context {
    type Text = ServerText;
    type Key<'a> = OpenKey<'a>;

    #[inline]
    fn read<'a>(&'a self, name: &'a ServerText) -> OpenKey<'a> {
        OpenKey::new(self, name, raw::REDISMODULE_READ)
    }

    #[inline]
    fn write<'a>(&'a self, name: &'a ServerText) -> OpenKey<'a> {
        OpenKey::new(self, name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE)
    }

    fn inspect<'a>(&'a self, names: &[&'a ServerText]) -> impl Deref<Target = [OpenKey<'a>]> {
        OpenKey::open_all(self, names)
    }

    fn text(&self, bytes: &[u8]) -> impl Deref<Target = ServerText> + use<> {
        OwnedText::new(bytes)
    }

    fn db(&self) -> Db {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetSelectedDb(self.ctx)) }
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
    fn serves_keys(&self, names: &[&ServerText]) -> bool {
        // SAFETY: the context is valid, `names` is an array of the server's string pointers, and
        // the reply is freed unread.
        unsafe {
            let reply = api!(RedisModule_Call(
                self.ctx,
                c"EXISTS".as_ptr(),
                c"v".as_ptr(),
                names.as_ptr(),
                names.len()
            ));
            if !reply.is_null() {
                api!(RedisModule_FreeCallReply(reply));
            }
            !reply.is_null()
        }
    }

    #[inline(always)]
    fn reply(&self, reply: Reply) {
        let opened = match reply {
            Reply::Array(len) => len,
            Reply::Map(len) => 2 * len,
            _ => 0,
        };
        self.owed.set(self.owed.get().saturating_sub(1) + opened);
        // SAFETY: the context is valid, and the server copies what it is given.
        unsafe {
            match reply {
                Reply::Nil => api!(RedisModule_ReplyWithNull(self.ctx)),
                Reply::Ok => api!(RedisModule_ReplyWithSimpleString(self.ctx, c"OK".as_ptr())),
                Reply::Integer(number) => api!(RedisModule_ReplyWithLongLong(self.ctx, number)),
                Reply::Decimal(number) => api!(RedisModule_ReplyWithDouble(self.ctx, number)),
                Reply::Bytes(bytes) => api!(RedisModule_ReplyWithStringBuffer(
                    self.ctx,
                    bytes.as_ptr().cast(),
                    bytes.len()
                )),
                Reply::Error(error) => api!(RedisModule_ReplyWithError(
                    self.ctx,
                    c_string(&error.to_string()).as_ptr()
                )),
                Reply::Array(len) => api!(RedisModule_ReplyWithArray(self.ctx, len as c_long)),
                Reply::Map(len) => api!(RedisModule_ReplyWithMap(self.ctx, len as c_long)),
            }
        };
    }

    /// In RESP2 a boolean is the same `:1` or `:0`, and the server sends it without a branch that
    /// a filter's answers would keep mispredicting.
    #[inline]
    fn reply_bits(&self, len: usize) -> impl Fn(bool) {
        self.reply(Reply::Array(len));
        let as_booleans = len >= MANY_BITS && !self.has_flag(raw::REDISMODULE_CTX_FLAGS_RESP3);
        move |bit| {
            if as_booleans {
                self.owed.set(self.owed.get().saturating_sub(1));
                // SAFETY: the context is valid.
                unsafe { api!(RedisModule_ReplyWithBool(self.ctx, bit.into())) };
            } else {
                self.reply(bit.into());
            }
        }
    }

    fn replicate(&self, name: &ServerText, change: &[u8], body: Option<&ServerText>) {
        if self.is_command && audience::is_absent() {
            // This goes nowhere, but counts the change towards the next snapshot.
            return self.replicate_verbatim();
        }
        let (format, body) = body.map_or((c"sb", ptr::null_mut()), |body| (c"sbs", body.raw()));
        // SAFETY: the context is valid, and the arguments match the format.
        unsafe {
            api!(RedisModule_Replicate(
                self.ctx,
                APPLY.as_ptr(),
                format.as_ptr(),
                name.raw(),
                change.as_ptr(),
                change.len(),
                body
            ))
        };
    }

    fn replicate_command(&self, command: &str, args: &[&ServerText]) {
        // SAFETY: the context is valid, and `args` is an array of the server's string pointers.
        unsafe {
            api!(RedisModule_Replicate(
                self.ctx,
                c_string(command).as_ptr(),
                c"v".as_ptr(),
                args.as_ptr(),
                args.len()
            ))
        };
    }

    fn replicate_verbatim(&self) {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.ctx)) };
    }

    fn announce(&self, name: &ServerText, event: Event) {
        if event == Event::Silent {
            return;
        }
        // SAFETY: the context and the name are valid.
        unsafe {
            api!(RedisModule_SignalModifiedKey(self.ctx, name.raw()));
            api!(RedisModule_NotifyKeyspaceEvent(
                self.ctx,
                raw::REDISMODULE_NOTIFY_MODULE,
                event.name().as_ptr(),
                name.raw()
            ));
        }
    }

    fn obeys(&self) -> bool {
        // SAFETY: the context is valid.
        let valkey_says_so =
            || VALKEY_MUST_OBEY.is_some_and(|must_obey| unsafe { must_obey(self.ctx) } != 0);
        self.client() == AOF_CLIENT
            || self.has_flag(raw::REDISMODULE_CTX_FLAGS_REPLICATED)
            || valkey_says_so()
    }

    fn may_replicate(&self) -> bool {
        // SAFETY: it takes nothing.
        unsafe { api!(RedisModule_AvoidReplicaTraffic()) == 0 }
    }

    fn recover(&self, recovery: Recovery) {
        epoch::begin(recovery);
    }

    fn client(&self) -> ClientId {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetClientId(self.ctx)) }
    }

    fn is_in_script(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    fn may_park(&self) -> bool {
        !self.has_flag(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LUA,
        )
    }

    fn park(&self, name: &ServerText) {
        parked::park(self, name);
        self.owed.set(0);
    }

    fn wake(&self, client: ClientId, answer: Answer) -> bool {
        parked::wake(client, answer)
    }

    fn set_alarm(&self, moment: Millis) {
        alarm::set(self, moment);
    }

    #[inline]
    fn now_us(&self) -> Micros {
        if self.now.get() == 0 {
            self.now.set(read_clock());
        }
        self.now.get()
    }

    fn primary_for(&self) -> Duration {
        events::primary_for()
    }

    fn entropy(&self) -> [u8; 16] {
        let mut bytes = [0; 16];
        // SAFETY: the server fills exactly the buffer.
        unsafe { api!(RedisModule_GetRandomBytes(bytes.as_mut_ptr(), bytes.len())) };
        bytes
    }

    fn warn(&self, message: &str) {
        // SAFETY: the context is valid, and the message is an argument, never the format.
        unsafe {
            api!(RedisModule_Log(
                self.ctx,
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

    fn max_memory(&self) -> u64 {
        info::Section::read(self, c"memory")
            .number(c"maxmemory")
            .unwrap_or(0)
    }

    fn evicts(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    fn discard(&self, filter: Filter) {
        resident::drop_without_stalling(filter.bytes() as usize, filter);
    }

    #[inline(always)]
    fn prefetch<T>(place: &T) {
        super::prefetch::prefetch(ptr::from_ref(place));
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

/// Our own words have no NUL, and users' words are escaped before they get here.
pub fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
