//! The stored-type adapter: every data-type callback, written once for all four types.

mod chunks;
mod load;
mod memory;
mod write;

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr;

use redis_module::raw::{
    self, RedisModuleKey, RedisModuleString, RedisModuleType, RedisModuleTypeMethods,
};

use super::boundary::{Locked, contain};
use super::context::Context;
use super::resident::{Boxed, Packed, Resident};
use super::text::ServerText;
use crate::command::server::Text;
use crate::model::guard::Guard;
use crate::model::lock::Lock;
use crate::model::place::Place;
use crate::model::sequence::Sequence;
use crate::model::stored::{FORMAT_VERSION, Kind, Stored};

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
        rdb_load: Some(load::load::<R>),
        rdb_save: Some(write::save::<R>),
        aof_rewrite: Some(write::rewrite::<R>),
        mem_usage: Some(memory::memory_usage::<R>),
        digest: Some(write::digest::<R>),
        free: Some(memory::free::<R>),
        free_effort: Some(memory::free_effort::<R>),
        defrag: Some(memory::defrag),
        unlink2: Some(memory::unlink::<R>),
        copy2: Some(memory::copy::<R>),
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
