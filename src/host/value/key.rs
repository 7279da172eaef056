//! An open key, and typed access to what it holds.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr;

use redis_module::raw::{self, RedisModuleKey};

use super::boxed::Boxed;
use super::packed::Packed;
use super::{ModuleValue, module_type, value_of};
use crate::command::server::{CachedEntry, Key, RedisStr, Server, WrongType};
use crate::host::api::context::Context;
use crate::host::api::string::ModuleString;
use crate::model::entry::{Entry, Settled};
use crate::model::stored::{Kind, Object, Stored};
use crate::model::time::{Millis, NEVER};
use crate::node::db_key::DbKey;

const EMPTY: c_int = raw::REDISMODULE_KEYTYPE_EMPTY as c_int;
const STRING: c_int = raw::REDISMODULE_KEYTYPE_STRING as c_int;

/// While it is open, nothing else runs that could free or alias its value: the server waits for
/// us, and a context opens one key at a time.
pub struct OpenKey<'a> {
    server: &'a Context,
    name: &'a ModuleString,
    /// Null for a missing key opened for reading. The server's accessors take that as empty.
    handle: *mut RedisModuleKey,
    writable: bool,
}

impl<'a> OpenKey<'a> {
    #[inline]
    pub fn new(server: &'a Context, name: &'a ModuleString, mode: u32) -> Self {
        assert!(!server.has_open_key.replace(true), "a key is already open");
        Self {
            server,
            name,
            // SAFETY: the context and the name are valid.
            handle: unsafe { api!(RedisModule_OpenKey(server.raw(), name.raw(), mode as c_int)) },
            writable: mode & raw::REDISMODULE_WRITE != 0,
        }
    }

    /// Shared access alone is sound for these, since two of them may be the same key.
    pub fn open_all(server: &'a Context, names: &[&'a ModuleString]) -> Vec<Self> {
        let open = |(index, &name)| {
            if index > 0 {
                server.has_open_key.set(false);
            }
            let key = Self::new(server, name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE);
            if key.key_type() == STRING {
                // The first access may move the string, which must precede a second handle to it.
                key.plain_string();
            }
            key
        };
        let keys: Vec<_> = names.iter().enumerate().map(open).collect();
        keys.iter().for_each(Self::prefetch_entry);
        keys
    }

    #[inline]
    fn key_type(&self) -> c_int {
        // SAFETY: the handle is open or null.
        unsafe { api!(RedisModule_KeyType(self.handle)) }
    }

    /// The key's value, if it is one of ours of that kind.
    #[inline]
    fn value(&self, kind: Kind) -> Option<*mut c_void> {
        // SAFETY: the handle is open or null.
        unsafe { value_of(self.handle, kind) }
    }

    fn db_key(&self) -> DbKey {
        DbKey::new(self.server.db(), self.name.bytes())
    }

    /// The server deletes what was there, and takes over the value.
    fn set<V: ModuleValue>(&mut self, value: V) -> *mut c_void {
        assert!(self.writable);
        let value = value.into_raw();
        // SAFETY: the handle is open for writing, and the value is of the type that we name.
        unsafe {
            api!(RedisModule_ModuleTypeSetValue(
                self.handle,
                module_type(V::Stored::KIND),
                value
            ))
        };
        value
    }

    /// Replaces the key's entry with the one that `make` builds from it. False if it has none.
    fn replace_entry(&mut self, make: impl FnOnce(&mut Packed) -> Packed) -> bool {
        assert!(self.writable);
        let Some(old) = self.value(Kind::Entry) else {
            return false;
        };
        // SAFETY: the key is open for writing and holds an entry, which is ours once replaced.
        // Until then it is not dropped, even by a panic.
        unsafe {
            let mut old = ManuallyDrop::new(Packed::from_raw(old));
            let new = make(&mut old).into_raw();
            api!(RedisModule_ModuleTypeReplaceValue(
                self.handle,
                module_type(Kind::Entry),
                new,
                ptr::null_mut()
            ));
            ManuallyDrop::drop(&mut old);
        }
        true
    }

    #[cold]
    fn plain_string(&self) -> CachedEntry<'_> {
        let mut len = 0;
        // SAFETY: the key holds a string, whose bytes stay put until it is next written.
        let value = unsafe {
            let start = api!(RedisModule_StringDMA(
                self.handle,
                &mut len,
                raw::REDISMODULE_READ as c_int
            ));
            std::slice::from_raw_parts(start.cast(), len)
        };
        CachedEntry {
            entry: Entry::plain(self.expires_at()),
            value,
            plain: true,
        }
    }
}

impl Key for OpenKey<'_> {
    #[inline]
    fn exists(&self) -> bool {
        self.key_type() != EMPTY
    }

    #[inline]
    fn get<T: Object>(&mut self) -> Result<Option<&mut T>, WrongType> {
        match self.value(T::KIND) {
            // SAFETY: the value is of that kind, and the borrow of `self` keeps it ours alone.
            Some(value) => Ok(Some(unsafe { Boxed::borrow(value) }.object())),
            None if self.exists() => Err(WrongType),
            None => Ok(None),
        }
    }

    fn put<T: Object>(&mut self, object: T) -> &mut T {
        let value = self.set(<Box<Boxed<T>> as ModuleValue>::new(
            object,
            &[],
            Some(self.db_key()),
        ));
        // SAFETY: we have just put it there, and the borrow of `self` keeps it ours alone.
        unsafe { Boxed::borrow(value) }.object()
    }

    fn reschedule<T: Object>(&mut self) {
        if let Some(value) = self.value(T::KIND) {
            // SAFETY: the value is of that kind, and no other borrow of it outlives `&mut self`.
            unsafe { Boxed::<T>::borrow(value) }
                .reschedule(self.server.now_us() / 1_000, || self.db_key());
        }
    }

    #[inline(always)]
    fn entry(&self) -> Result<Option<CachedEntry<'_>>, WrongType> {
        if let Some(packed) = self.value(Kind::Entry) {
            // SAFETY: the value is an entry, and only a method that takes `&mut self` replaces it.
            let (entry, value) = unsafe { Packed::borrow(packed) };
            let plain = false;
            return Ok(Some(CachedEntry {
                entry,
                value,
                plain,
            }));
        }
        match self.key_type() {
            EMPTY => Ok(None),
            STRING => Ok(Some(self.plain_string())),
            _ => Err(WrongType),
        }
    }

    #[inline(always)]
    fn settled_entry(&self) -> Option<(Settled<'_>, &[u8])> {
        // SAFETY: as in `entry`.
        unsafe { Packed::borrow_settled(self.value(Kind::Entry)?) }
    }

    #[inline(always)]
    fn prefetch_entry(&self) {
        if let Some(packed) = self.value(Kind::Entry) {
            Packed::prefetch(packed);
        }
    }

    fn put_entry(&mut self, entry: &Entry, value: &[u8]) {
        let name = self.name;
        let pack = || Packed::with_value(entry, value, || name.bytes().len());
        if !self.replace_entry(|_| pack()) {
            self.set(pack());
        }
    }

    fn put_entry_state(&mut self, entry: &Entry) {
        if !self.replace_entry(|old| old.take_value_for(entry)) {
            let plain = self.entry().ok().flatten().unwrap_or_default();
            self.set(Packed::with_value(entry, plain.value, || 0));
        }
    }

    fn expires_at(&self) -> Millis {
        // SAFETY: the handle is open, as the key exists.
        let moment = self
            .exists()
            .then(|| unsafe { api!(RedisModule_GetAbsExpire(self.handle)) });
        moment
            .and_then(|moment| moment.try_into().ok())
            .unwrap_or(NEVER)
    }

    fn expire_at(&mut self, moment: Millis) {
        assert!(self.writable);
        let moment = moment
            .try_into()
            .unwrap_or(raw::REDISMODULE_NO_EXPIRE.into());
        // SAFETY: the handle is open for writing.
        unsafe { api!(RedisModule_SetAbsExpire(self.handle, moment)) };
    }

    fn mark_popular(&mut self) {
        // SAFETY: the handle is open. Under other policies, and on a missing key, it does nothing.
        unsafe { api!(RedisModule_SetLFU(self.handle, u8::MAX.into())) };
    }

    fn delete(&mut self) {
        assert!(self.writable);
        // SAFETY: the handle is open for writing, and no borrow of the value outlives `&mut self`.
        unsafe { api!(RedisModule_DeleteKey(self.handle)) };
    }
}

impl Drop for OpenKey<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is open or null, and is not used again.
        unsafe { api!(RedisModule_CloseKey(self.handle)) };
        self.server.has_open_key.set(false);
    }
}
