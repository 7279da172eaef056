//! The stored-type adapter: every data-type callback, written once for all four types.

mod chunks;
mod load;
mod memory;
mod save;

use std::ffi::{CStr, c_int, c_void};
use std::mem::ManuallyDrop;

use redis_module::raw::{self, RedisModuleString, RedisModuleTypeMethods};

use crate::command::server::RedisStr;
use crate::host::api::context::Context;
use crate::host::api::panic::catch_panic;
use crate::host::api::string::ModuleString;
use crate::host::value::boxed::Boxed;
use crate::host::value::packed::Packed;
use crate::host::value::{ModuleValue, TYPES};
use crate::model::guard::Guard;
use crate::model::lock::Lock;
use crate::model::sequence::Sequence;
use crate::model::stored::{Format, Stored};
use crate::node::db_key::DbKey;
pub use load::take_older_format_seen;

pub fn register(server: &Context) -> Result<(), String> {
    register_one::<Box<Boxed<Guard>>>(server, c"cg-filter")?;
    register_one::<Packed>(server, c"cg-cached")?;
    register_one::<Box<Boxed<Lock>>>(server, c"cg-locked")?;
    register_one::<Box<Boxed<Sequence>>>(server, c"cg-serial")
}

fn register_one<R: ModuleValue>(server: &Context, name: &CStr) -> Result<(), String> {
    let mut methods = RedisModuleTypeMethods {
        version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
        rdb_load: Some(load::load::<R>),
        rdb_save: Some(save::save::<R>),
        aof_rewrite: Some(save::rewrite::<R>),
        mem_usage: Some(memory::memory_usage::<R>),
        digest: Some(save::digest::<R>),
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
            Format::CURRENT as c_int,
            &mut methods
        ))
    };
    TYPES[R::Stored::KIND as usize].set(created);
    (!created.is_null())
        .then_some(())
        .ok_or_else(|| format!("the server refused the type {name:?}"))
}

/// # Safety
/// `value` is a value of this type that the server lends for the running callback.
unsafe fn lent<R: ModuleValue>(value: *const c_void) -> ManuallyDrop<R> {
    // SAFETY: the caller's promise; it is never dropped.
    ManuallyDrop::new(unsafe { R::from_raw(value.cast_mut()) })
}

/// # Safety
/// As for `lent`.
unsafe fn view<R: ModuleValue, V>(
    value: *const c_void,
    look: impl FnOnce(&R::Stored, &[u8]) -> V,
) -> Option<V> {
    // SAFETY: the caller's promise.
    catch_panic(|| unsafe { lent::<R>(value) }.view(look))
}

/// # Safety
/// `name` is null or lasts for the call.
unsafe fn db_key(db: c_int, name: *const RedisModuleString) -> Option<DbKey> {
    // SAFETY: the caller's promise.
    (db >= 0 && !name.is_null())
        .then(|| DbKey::new(db, unsafe { ModuleString::borrow(name) }.bytes()))
}
