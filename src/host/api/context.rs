//! The context of one call from the server, and replying through it.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_long};
use std::io;
use std::sync::LazyLock;

use redis_module::raw::{self, RedisModuleCtx};

use super::OK;
use super::string::{ModuleString, c_string};
use crate::command::error::Error;
use crate::command::reply::Reply;

/// The id of the client that replays the AOF.
const AOF_CLIENT: u64 = u64::MAX;

type MustObey = unsafe extern "C" fn(*mut RedisModuleCtx) -> c_int;

/// Only this tells Valkey's slot import from an ordinary client.
static VALKEY_MUST_OBEY: LazyLock<Option<MustObey>> = LazyLock::new(|| {
    let mut function: Option<MustObey> = None;
    // SAFETY: the server writes a function pointer of that type, or leaves the variable alone.
    unsafe {
        api!(RedisModule_GetApi(
            c"ValkeyModule_MustObeyClient".as_ptr(),
            (&raw mut function).cast()
        ))
    };
    function
});

/// Whether the server is a Valkey that can import slots.
pub fn is_valkey() -> bool {
    VALKEY_MUST_OBEY.is_some()
}

/// Zeroes the stack that the caller's next call will use. For a command with no key, Valkey 9.1's
/// `Replicate` reads an uninitialised flag there. If that is set, it takes the command for one
/// across slots and fails the node's atomic migrations.
#[inline(never)]
fn clear_stack() {
    std::hint::black_box(&mut [0_u8; 512]);
}

/// Every use of `ctx` is sound because `new` was promised that it outlives `self`.
pub struct Context {
    ctx: *mut RedisModuleCtx,
    pub is_command: bool,
    /// The time of this call; zero until the clock is first read.
    pub now_us: Cell<u64>,
    /// How many replies or array elements the client still expects.
    pub replies_owed: Cell<usize>,
    pub has_open_key: Cell<bool>,
    pub has_replicated: Cell<bool>,
}

impl Context {
    /// # Safety
    /// `ctx` is valid for as long as the result lives.
    #[inline]
    pub unsafe fn new(ctx: *mut RedisModuleCtx) -> Self {
        Self {
            ctx,
            is_command: false,
            now_us: Cell::new(0),
            replies_owed: Cell::new(1),
            has_open_key: Cell::new(false),
            has_replicated: Cell::new(false),
        }
    }

    pub fn raw(&self) -> *mut RedisModuleCtx {
        self.ctx
    }

    /// Slow: not for the path of a hit.
    pub fn has_flag(&self, flag: u32) -> bool {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetContextFlags(self.ctx)) as u32 & flag != 0 }
    }

    /// False if there is no such database.
    pub fn try_select(&self, db: c_int) -> bool {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_SelectDb(self.ctx, db)) == OK }
    }

    pub fn client_id(&self) -> u64 {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetClientId(self.ctx)) }
    }

    /// Whether the caller is our primary, our AOF or a node that is handing us a slot.
    pub fn is_replication(&self) -> bool {
        // SAFETY: the context is valid.
        let valkey_says_so =
            || VALKEY_MUST_OBEY.is_some_and(|must_obey| unsafe { must_obey(self.ctx) } != 0);
        self.client_id() == AOF_CLIENT
            || self.has_flag(raw::REDISMODULE_CTX_FLAGS_REPLICATED)
            || valkey_says_so()
    }

    /// Runs one of the server's commands for its checks alone. The error is the `errno` of a refusal.
    ///
    /// `format` must have `E`. Without it, Valkey 9.1 crashes when it refuses a script's write.
    pub fn try_call(
        &self,
        command: &CStr,
        format: &CStr,
        args: &[&ModuleString],
    ) -> Result<(), i32> {
        debug_assert!(format.to_bytes().ends_with(b"Ev"));
        // SAFETY: the context is valid, the format takes one array of the server's string pointers
        // and its length, and the reply is freed unread.
        unsafe {
            let reply = api!(RedisModule_Call(
                self.ctx,
                command.as_ptr(),
                format.as_ptr(),
                args.as_ptr(),
                args.len()
            ));
            let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
            if reply.is_null() {
                return Err(errno);
            }
            let is_error =
                api!(RedisModule_CallReplyType(reply)) == raw::REDISMODULE_REPLY_ERROR as c_int;
            api!(RedisModule_FreeCallReply(reply));
            if is_error { Err(errno) } else { Ok(()) }
        }
    }

    /// Sends a command to replicas and the AOF, as far as the flags in `format` allow.
    pub fn propagate(&self, command: &str, format: &CStr, args: &[&ModuleString]) {
        debug_assert!(format.to_bytes().ends_with(b"v"));
        self.has_replicated.set(true);
        let command = c_string(command);
        let (command, format, count) = (command.as_ptr(), format.as_ptr(), args.len());
        let args = args.as_ptr();
        clear_stack();
        // SAFETY: the context is valid, and the format takes one array of the server's string
        // pointers and its length.
        unsafe {
            api!(RedisModule_Replicate(
                self.ctx, command, format, args, count
            ))
        };
    }

    /// Replies with an error. Keeps the protocol in step even if a reply was left half written.
    #[cold]
    pub fn fail(&self, error: &Error) {
        for _ in 0..self.replies_owed.get() {
            self.send(Reply::Error(error));
        }
    }

    #[inline(always)]
    pub fn send(&self, reply: Reply) {
        let opened = match reply {
            Reply::Array(len) => len,
            Reply::Map(len) => 2 * len,
            _ => 0,
        };
        self.replies_owed
            .set(self.replies_owed.get().saturating_sub(1) + opened);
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

    #[inline]
    pub fn send_bool(&self, bit: bool) {
        self.replies_owed
            .set(self.replies_owed.get().saturating_sub(1));
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_ReplyWithBool(self.ctx, bit.into())) };
    }
}
