//! Reads the server's own `INFO` and `CONFIG`. Both are slow, so what is often needed is cached.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::slice;
use std::time::Duration;

use redis_module::raw::RedisModuleServerInfoData;

use super::context::Context;
use super::gil::GilCell;
use crate::command::server::{MemoryLimit, Policy};

static MEMORY_LIMIT: GilCell<Cell<Option<MemoryLimit>>> = GilCell::new(Cell::new(None));
static DB_FILENAME: GilCell<RefCell<Option<OsString>>> = GilCell::new(RefCell::new(None));
static FAILOVER_TIMEOUT_MS: GilCell<Cell<Option<u64>>> = GilCell::new(Cell::new(None));

/// Fixed in Redis, and the default in Valkey.
const DEFAULT_FAILOVER_TIMEOUT_MS: u64 = 5_000;

/// Must be called at the start and after each `CONFIG SET`.
pub fn refresh_config(server: &Context) {
    MEMORY_LIMIT.set(None);
    DB_FILENAME.replace(config_get(server, c"dbfilename"));
    let timeout = config_get(server, c"cluster-manual-failover-timeout");
    FAILOVER_TIMEOUT_MS.set(timeout.and_then(|text| text.to_str()?.parse().ok()));
}

/// The primary's setting counts, so ours is believed only where it is below the default.
pub fn cluster_failover_timeout() -> Duration {
    let ours = FAILOVER_TIMEOUT_MS.get().unwrap_or(u64::MAX);
    Duration::from_millis(ours.min(DEFAULT_FAILOVER_TIMEOUT_MS))
}

/// `None` if the operator has renamed `CONFIG`.
pub fn db_filename() -> Option<OsString> {
    DB_FILENAME.borrow().clone()
}

#[inline]
pub fn memory_limit(server: &Context) -> MemoryLimit {
    MEMORY_LIMIT
        .get()
        .unwrap_or_else(|| read_memory_limit(server))
}

#[cold]
fn read_memory_limit(server: &Context) -> MemoryLimit {
    let memory = Section::read(server, c"memory");
    let policy = match memory.text(c"maxmemory_policy").unwrap_or_default() {
        name if name.starts_with("volatile") => Policy::Volatile,
        name if name.starts_with("allkeys") => Policy::AllKeys,
        _ => Policy::NoEviction,
    };
    let limit = MemoryLimit {
        bytes: memory.number(c"maxmemory").unwrap_or(0),
        policy,
    };
    MEMORY_LIMIT.set(Some(limit));
    limit
}

/// One section of `INFO`.
pub struct Section<'a> {
    server: &'a Context,
    fields: *mut RedisModuleServerInfoData,
}

impl<'a> Section<'a> {
    pub fn read(server: &'a Context, name: &CStr) -> Self {
        // SAFETY: the context is valid.
        let fields = unsafe { api!(RedisModule_GetServerInfo(server.raw(), name.as_ptr())) };
        Self { server, fields }
    }

    pub fn number(&self, field: &CStr) -> Option<u64> {
        self.text(field)?.parse().ok()
    }

    pub fn text(&self, field: &CStr) -> Option<&str> {
        // SAFETY: the fields, and the C strings in them, are ours until we are dropped.
        unsafe {
            let text = api!(RedisModule_ServerInfoGetFieldC(self.fields, field.as_ptr()));
            (!text.is_null()).then(|| CStr::from_ptr(text).to_str().ok())?
        }
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        // SAFETY: the fields came from this context, and are not used again.
        unsafe { api!(RedisModule_FreeServerInfo(self.server.raw(), self.fields)) };
    }
}

/// One of the server's settings. `None` if the operator has renamed `CONFIG`.
pub fn config_get(server: &Context, name: &CStr) -> Option<OsString> {
    // SAFETY: the arguments match the format, each pointer is checked, and the reply is freed
    // after its bytes are copied.
    unsafe {
        let reply = api!(RedisModule_Call(
            server.raw(),
            c"CONFIG".as_ptr(),
            c"cc".as_ptr(),
            c"GET".as_ptr(),
            name.as_ptr()
        ))
        .as_mut()?;
        let value = api!(RedisModule_CallReplyArrayElement(reply, 1))
            .as_mut()
            .and_then(|value| {
                let mut len = 0;
                let start = api!(RedisModule_CallReplyStringPtr(value, &mut len));
                (!start.is_null())
                    .then(|| OsStr::from_bytes(slice::from_raw_parts(start.cast(), len)).to_owned())
            });
        api!(RedisModule_FreeCallReply(reply));
        value
    }
}
