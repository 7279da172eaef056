//! How our values sit in memory, behind the one pointer that the server keeps for a key.

pub mod boxed;
pub mod expiry;
pub mod key;
pub mod packed;
pub mod recoveries;
pub mod usage;

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use redis_module::raw::{RedisModuleKey, RedisModuleType};

use super::api::gil::GilCell;
use crate::model::stored::{Kind, Stored};
use crate::model::value::Value;
use crate::node::db_key::DbKey;

/// The owner of one allocation that the server's own allocator made, and that defrag may move.
pub trait ModuleValue: Sized + Send + 'static {
    type Stored: Stored;

    /// `value` is a cache entry's bytes. `db_key` is where it is about to be put, if that is known.
    fn new(stored: Self::Stored, value: &[u8], db_key: Option<DbKey>) -> Self;

    /// Shows what it holds, caught up with every recovery and purge, and a cache entry's bytes.
    fn view<R>(&mut self, look: impl FnOnce(&Self::Stored, &[u8]) -> R) -> R;

    /// Whether it is to be put back if its removal turns out to be an eviction.
    fn survives_eviction(&mut self) -> bool;

    /// What there is to put back.
    fn into_value(self) -> Value;

    /// The memory that it takes.
    fn bytes(&self) -> usize;

    fn into_raw(self) -> *mut c_void;

    /// # Safety
    /// `raw` came from `into_raw`, and nothing else owns it.
    unsafe fn from_raw(raw: *mut c_void) -> Self;
}

/// The server's handle for each of our types, in the order of `Kind`.
pub static TYPES: GilCell<[Cell<*mut RedisModuleType>; Kind::ALL.len()]> =
    GilCell::new([const { Cell::new(ptr::null_mut()) }; Kind::ALL.len()]);

#[inline]
fn module_type(kind: Kind) -> *mut RedisModuleType {
    TYPES[kind as usize].get()
}

/// The key's value, if it is one of ours of that kind.
///
/// # Safety
/// `key` is open or null.
#[inline]
pub unsafe fn value_of(key: *mut RedisModuleKey, kind: Kind) -> Option<*mut c_void> {
    // SAFETY: the caller's promise; both functions take a null key as an empty one.
    unsafe {
        (api!(RedisModule_ModuleTypeGetType(key)) == module_type(kind))
            .then(|| api!(RedisModule_ModuleTypeGetValue(key)))
    }
}
