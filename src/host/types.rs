//! The stored-type adapter: every data-type callback, written once for all four types.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::{ptr, slice};

use redis_module::raw::{
    self, RedisModuleDefragCtx, RedisModuleDigest, RedisModuleIO, RedisModuleKey,
    RedisModuleKeyOptCtx, RedisModuleString, RedisModuleType, RedisModuleTypeMethods,
};

use super::boundary::{self, Locked, contain};
use super::context::Context;
use super::eviction;
use super::resident::{self, Boxed, Packed, Resident};
use super::text::ServerText;
use crate::command::change::{APPLY, Change, Event};
use crate::command::node::Call;
use crate::command::server::{Server, Text};
use crate::model::codec::{Damaged, Writer, require};
use crate::model::guard::Guard;
use crate::model::lock::Lock;
use crate::model::place::Place;
use crate::model::sequence::Sequence;
use crate::model::stored::{FORMAT_VERSION, Kind, Stored};
use crate::model::time::NEVER;
use crate::model::token::Token;

const CHUNK_BYTES: usize = 1 << 20;
/// The server frees in the background above an effort of 64, which this puts at 256 KiB.
const BYTES_AN_EFFORT: usize = 4_096;

static TYPES: Locked<[Cell<*mut RedisModuleType>; Kind::ALL.len()]> =
    Locked::new([const { Cell::new(ptr::null_mut()) }; Kind::ALL.len()]);

#[inline]
pub fn of(kind: Kind) -> *mut RedisModuleType {
    TYPES[kind as usize].get()
}

/// # Safety
/// `key` is open or null.
#[inline]
pub unsafe fn value_of(key: *mut RedisModuleKey, kind: Kind) -> Option<*mut c_void> {
    // SAFETY: the caller's promise; both functions take a null key as an empty one.
    unsafe {
        (api!(RedisModule_ModuleTypeGetType(key)) == of(kind))
            .then(|| api!(RedisModule_ModuleTypeGetValue(key)))
    }
}

pub fn register(server: &Context) -> Result<(), String> {
    register_one::<Box<Boxed<Guard>>>(server, c"cg-filter")?;
    register_one::<Packed>(server, c"cg-cached")?;
    register_one::<Box<Boxed<Lock>>>(server, c"cg-locked")?;
    register_one::<Box<Boxed<Sequence>>>(server, c"cg-serial")
}

fn register_one<R: Resident>(server: &Context, name: &CStr) -> Result<(), String> {
    let mut methods = RedisModuleTypeMethods {
        version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
        rdb_load: Some(load::<R>),
        rdb_save: Some(save::<R>),
        aof_rewrite: Some(rewrite::<R>),
        mem_usage: Some(memory_usage::<R>),
        digest: Some(digest::<R>),
        free: Some(free::<R>),
        free_effort: Some(free_effort::<R>),
        defrag: Some(defrag),
        unlink2: Some(unlink::<R>),
        copy2: Some(copy::<R>),
        // SAFETY: the rest are integers and optional functions, for which zero means none.
        ..unsafe { std::mem::zeroed() }
    };
    // SAFETY: the context is valid, and the server copies the name and the methods.
    let created = unsafe {
        api!(RedisModule_CreateDataType(
            server.raw(),
            name.as_ptr(),
            FORMAT_VERSION.into(),
            &mut methods
        ))
    };
    TYPES[R::Object::KIND as usize].set(created);
    (!created.is_null())
        .then_some(())
        .ok_or_else(|| format!("the server refused the type {name:?}"))
}

/// # Safety
/// `value` is a value of this type that the server lends for the running callback.
unsafe fn lent<R: Resident>(value: *const c_void) -> ManuallyDrop<R> {
    // SAFETY: the caller's promise; it is never dropped.
    ManuallyDrop::new(unsafe { R::from_raw(value.cast_mut()) })
}

/// # Safety
/// As for `lent`.
unsafe fn view<R: Resident, V>(
    value: *const c_void,
    look: impl FnOnce(&R::Object, &[u8]) -> V,
) -> Option<V> {
    // SAFETY: the caller's promise.
    contain(|| unsafe { lent::<R>(value) }.view(look))
}

/// # Safety
/// `name` is null or lasts for the call.
unsafe fn place(db: c_int, name: *const RedisModuleString) -> Option<Place> {
    // SAFETY: the caller's promise.
    (db >= 0 && !name.is_null())
        .then(|| Place::new(db, unsafe { ServerText::borrow(name) }.bytes()))
}

fn head_of(object: &impl Stored) -> Writer {
    let mut head = Writer::default();
    object.write_head(&mut head);
    head
}

/// Each chunk with its table and its offset.
fn chunks_of(object: &impl Stored) -> impl Iterator<Item = (usize, usize, &[u8])> {
    object.tables().enumerate().flat_map(|(table, bytes)| {
        let chunks = bytes.chunks(CHUNK_BYTES).enumerate();
        chunks.map(move |(index, chunk)| (table, index * CHUNK_BYTES, chunk))
    })
}

/// A new table is zero already, and writing zeros to it would only make its pages resident.
fn is_blank(chunk: &[u8]) -> bool {
    chunk
        .chunks(256)
        .all(|part| part.iter().fold(0, |any, byte| any | byte) == 0)
}

fn for_each_part(object: &impl Stored, body: &[u8], mut write: impl FnMut(&[u8])) {
    write(head_of(object).bytes());
    if object.has_body() {
        write(body);
    }
    chunks_of(object).for_each(|(_, _, chunk)| write(chunk));
}

unsafe extern "C" fn save<R: Resident>(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server lends both for this call.
    unsafe {
        view::<R, _>(value, |object, body| {
            for_each_part(object, body, |part| {
                api!(RedisModule_SaveStringBuffer(
                    io,
                    part.as_ptr().cast(),
                    part.len()
                ))
            });
        });
    }
}

unsafe extern "C" fn digest<R: Resident>(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the server lends both for this call.
    unsafe {
        view::<R, _>(value, |object, body| {
            for_each_part(object, body, |part| {
                api!(RedisModule_DigestAddStringBuffer(
                    digest,
                    part.as_ptr().cast(),
                    part.len()
                ))
            });
        });
        api!(RedisModule_DigestEndSequence(digest));
    }
}

unsafe extern "C" fn rewrite<R: Resident>(
    io: *mut RedisModuleIO,
    name: *mut RedisModuleString,
    value: *mut c_void,
) {
    let emit = |change: Change, body: Option<&[u8]>| {
        let (format, change, body) = (
            if body.is_some() { c"sbb" } else { c"sb" },
            change.bytes(),
            body.unwrap_or_default(),
        );
        // SAFETY: the server lends `io` and `name` for this call, and the arguments match the format.
        unsafe {
            api!(RedisModule_EmitAOF(
                io,
                APPLY.as_ptr(),
                format.as_ptr(),
                name,
                change.as_ptr(),
                change.len(),
                body.as_ptr(),
                body.len()
            ))
        };
    };
    // SAFETY: the server lends the value for this call.
    unsafe {
        view::<R, _>(value, |object, body| {
            // The server writes the key's TTL after this.
            emit(
                Change::put(object, NEVER, Event::Silent),
                object.has_body().then_some(body),
            );
            for (table, offset, chunk) in chunks_of(object).filter(|(_, _, chunk)| !is_blank(chunk))
            {
                emit(Change::table(table, offset), Some(chunk));
            }
        });
    }
}

/// A string that the server read for us.
struct Loaded(*mut u8, usize);

impl Loaded {
    /// # Safety
    /// `io` is the one given to the running `load`.
    unsafe fn next(io: *mut RedisModuleIO) -> Result<Self, Damaged> {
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

unsafe extern "C" fn load<R: Resident>(io: *mut RedisModuleIO, version: c_int) -> *mut c_void {
    // SAFETY: the server lends `io`, and the name that it gives, for this call.
    let (next, place) = unsafe {
        let name = api!(RedisModule_GetKeyNameFromIO(io));
        (
            || Loaded::next(io),
            move || place(api!(RedisModule_GetDbIdFromIO(io)), name),
        )
    };
    let loaded = contain(|| {
        require(version == FORMAT_VERSION.into())?;
        let mut object = R::Object::from_head(&next()?)?;
        let body = object.has_body().then(next).transpose()?;
        load_tables(&mut object, next)?;
        admit_token(object.newest_token())?;
        Ok::<_, Damaged>(R::settle(
            object,
            body.as_deref().unwrap_or_default(),
            place(),
        ))
    });
    loaded
        .and_then(Result::ok)
        .map_or(ptr::null_mut(), R::into_raw)
}

/// Every byte must be there, so a short payload can't claim a huge filter.
fn load_tables(
    object: &mut impl Stored,
    next: impl Fn() -> Result<Loaded, Damaged>,
) -> Result<(), Damaged> {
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

/// A client's `RESTORE` may not bring a token from the far future. Our own files and our primary may.
fn admit_token(token: Token) -> Result<(), Damaged> {
    if token == 0 {
        return Ok(());
    }
    let admitted = boundary::with_node(&boundary::detached(), |call| {
        let tokens = &mut call.node.tokens;
        let trusted = raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_SLAVE;
        let admitted =
            tokens.is_plausible(token, call.server.now_us()) || call.server.has_flag(trusted);
        admitted.then(|| tokens.observe(token))
    });
    admitted.flatten().ok_or(Damaged)
}

unsafe extern "C" fn copy<R: Resident>(
    ctx: *mut RedisModuleKeyOptCtx,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: the server lends both for this call.
    let copied = unsafe {
        view::<R, _>(value, |object, body| {
            let mut copy = R::Object::from_head(head_of(object).bytes())?;
            for (table, offset, chunk) in chunks_of(object).filter(|(_, _, chunk)| !is_blank(chunk))
            {
                copy.write_table(table, offset, chunk)?;
            }
            let place = place(
                api!(RedisModule_GetToDbIdFromOptCtx(ctx)),
                api!(RedisModule_GetToKeyNameFromOptCtx(ctx)),
            );
            Ok::<_, Damaged>(R::settle(copy, body, place))
        })
    };
    copied
        .and_then(Result::ok)
        .map_or(ptr::null_mut(), R::into_raw)
}

/// Our own commands handle what they delete, so `with_node` rightly skips those.
unsafe extern "C" fn unlink<R: Resident>(ctx: *mut RedisModuleKeyOptCtx, value: *const c_void) {
    // SAFETY: the server lends `ctx`, and the name that it gives, for this call.
    let place = || unsafe {
        place(
            api!(RedisModule_GetDbIdFromOptCtx(ctx)),
            api!(RedisModule_GetKeyNameFromOptCtx(ctx)),
        )
    };
    let server = boundary::detached();
    let unlinked = |call: &mut Call<Context>| {
        // SAFETY: the server lends the value for this call, and none of our calls is using it.
        unsafe { lent::<R>(value) }.view(|object, _| {
            let kind = R::Object::KIND;
            if kind == Kind::Entry {
                call.lease_unlinked(object.newest_token());
            } else if let Some(place) = place().filter(|_| kind.survives_eviction()) {
                eviction::remember(&server, kind, place, head_of(object));
            }
        });
        if call.is_watching_keys() {
            place().into_iter().for_each(|place| call.unlinked(place));
        }
    };
    contain(|| boundary::with_node(&server, unlinked));
}

/// May run on any thread.
unsafe extern "C" fn free<R: Resident>(value: *mut c_void) {
    // SAFETY: the server gives the value back for good.
    let resident = unsafe { R::from_raw(value) };
    contain(|| resident::drop_without_stalling(resident.bytes(), resident));
}

unsafe extern "C" fn memory_usage<R: Resident>(value: *const c_void) -> usize {
    // SAFETY: the server lends the value for this call.
    contain(|| unsafe { lent::<R>(value) }.bytes()).unwrap_or(0)
}

unsafe extern "C" fn free_effort<R: Resident>(
    _: *mut RedisModuleString,
    value: *const c_void,
) -> usize {
    // SAFETY: the same promise as the server's to us. Zero would mean "always in the background".
    1 + unsafe { memory_usage::<R>(value) } / BYTES_AN_EFFORT
}

unsafe extern "C" fn defrag(
    ctx: *mut RedisModuleDefragCtx,
    _: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: a resident is the server's own allocation, and nothing else points into it.
    unsafe {
        let moved = api!(RedisModule_DefragAlloc(ctx, *value));
        if !moved.is_null() {
            *value = moved;
        }
    }
    0
}
