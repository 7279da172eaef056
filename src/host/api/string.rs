//! The server's strings.

use std::ffi::CString;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;

use redis_module::raw::RedisModuleString;

use crate::command::server::RedisStr;

/// Only ever seen behind a reference, which is the server's pointer.
#[repr(transparent)]
pub struct ModuleString(RedisModuleString);

impl ModuleString {
    /// # Safety
    /// `raw` is a string that stays alive and unchanged for `'a`.
    pub unsafe fn borrow<'a>(raw: *const RedisModuleString) -> &'a Self {
        // SAFETY: the caller's promise, and `repr(transparent)`.
        unsafe { &*raw.cast() }
    }

    pub fn raw(&self) -> *mut RedisModuleString {
        ptr::from_ref(self).cast_mut().cast()
    }
}

impl RedisStr for ModuleString {
    #[inline]
    fn bytes(&self) -> &[u8] {
        let mut len = 0;
        // SAFETY: the string is alive, and its bytes live as long as it does.
        unsafe {
            let start = api!(RedisModule_StringPtrLen(self.raw(), &mut len));
            slice::from_raw_parts(start.cast(), len)
        }
    }
}

pub struct OwnedString(NonNull<RedisModuleString>);

impl OwnedString {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes, needs no context for it, and never returns null.
        Self(unsafe {
            NonNull::new_unchecked(api!(RedisModule_CreateString(
                ptr::null_mut(),
                bytes.as_ptr().cast(),
                bytes.len()
            )))
        })
    }
}

impl Deref for OwnedString {
    type Target = ModuleString;

    fn deref(&self) -> &ModuleString {
        // SAFETY: we hold a reference to the string until we are dropped.
        unsafe { ModuleString::borrow(self.0.as_ptr()) }
    }
}

impl Drop for OwnedString {
    fn drop(&mut self) {
        // SAFETY: this gives up our one reference.
        unsafe { api!(RedisModule_FreeString(ptr::null_mut(), self.0.as_ptr())) };
    }
}

/// Our own words have no NUL, and users' words are escaped before they get here.
pub fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
