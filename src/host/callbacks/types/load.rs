//! The callback that reads an object in, from an RDB or a `RESTORE`.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::{ptr, slice};

use redis_module::raw::{self, RedisModuleIO};

use super::chunks::{CHUNK_BYTES, is_blank};
use super::db_key;
use crate::command::restore::{self, Source};
use crate::host::api::gil::GilCell;
use crate::host::api::panic::catch_panic;
use crate::host::state;
use crate::host::value::ModuleValue;
use crate::model::codec::{Corrupt, Reader, require};
use crate::model::stored::{Format, Stored};
use crate::model::time;

/// A string that the server read for us.
struct Loaded(*mut u8, usize);

impl Loaded {
    /// # Safety
    /// `io` is the one given to the running `load`.
    unsafe fn next(io: *mut RedisModuleIO) -> Result<Self, Corrupt> {
        let mut len = 0;
        // SAFETY: the caller's promise. A short or damaged input gives null.
        let start = unsafe { api!(RedisModule_LoadStringBuffer(io, &mut len)) };
        require(!start.is_null()).map(|()| Self(start.cast(), len))
    }
}

impl Deref for Loaded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: we own that many bytes until we are dropped.
        unsafe { slice::from_raw_parts(self.0, self.1) }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the server's allocator made it, and left it to us.
        unsafe { api!(RedisModule_Free(self.0.cast())) };
    }
}

pub unsafe extern "C" fn load<R: ModuleValue>(
    io: *mut RedisModuleIO,
    version: c_int,
) -> *mut c_void {
    // SAFETY: the server lends `io`, and the name that it gives, for this call.
    let (next, db_key) = unsafe {
        let name = api!(RedisModule_GetKeyNameFromIO(io));
        (
            || Loaded::next(io),
            move || db_key(api!(RedisModule_GetDbIdFromIO(io)), name),
        )
    };
    let loaded = catch_panic(|| {
        let format = Format::from_number(version.try_into().or(Err(Corrupt))?)?;
        OLDER_FORMAT_SEEN.set(OLDER_FORMAT_SEEN.get() || format < Format::CURRENT);
        let mut object = R::Stored::from_header(&next()?)?;
        let body = object.has_value().then(next).transpose()?;
        let saved_at = if R::Stored::KIND.stores_save_time() && format >= Format::V2 {
            Reader::new(&next()?).u64(time::STORED)?
        } else {
            0
        };
        load_tables(&mut object, next)?;
        let source = Source {
            db_key: db_key(),
            saved_at,
        };
        state::enter_detached(|ctx| {
            let ours = raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_SLAVE;
            let server = ctx.server;
            restore::admit(ctx, &mut object, &source, || !server.has_flag(ours))
        })
        .ok_or(Corrupt)??;
        Ok::<_, Corrupt>(R::new(
            object,
            body.as_deref().unwrap_or_default(),
            source.db_key,
        ))
    });
    loaded
        .and_then(Result::ok)
        .map_or(ptr::null_mut(), R::into_raw)
}

/// Every byte must be there, so a short payload can't claim a huge filter.
fn load_tables(
    object: &mut impl Stored,
    next: impl Fn() -> Result<Loaded, Corrupt>,
) -> Result<(), Corrupt> {
    let lengths: Vec<usize> = object.tables().map(<[u8]>::len).collect();
    for (table, length) in lengths.into_iter().enumerate() {
        for offset in (0..length).step_by(CHUNK_BYTES) {
            let chunk = next()?;
            require(chunk.len() == CHUNK_BYTES.min(length - offset))?;
            if !is_blank(&chunk) {
                object.write_table(table, offset, &chunk)?;
            }
        }
    }
    Ok(())
}

static OLDER_FORMAT_SEEN: GilCell<Cell<bool>> = GilCell::new(Cell::new(false));

/// Whether a value of an older release was loaded since the last call.
pub fn take_older_format_seen() -> bool {
    OLDER_FORMAT_SEEN.replace(false)
}
