//! An open key, and typed access to what it holds.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleKey};

use super::context::Context;
use super::resident::{Boxed, Packed, Resident};
use super::text::ServerText;
use super::types;
use crate::command::server::{Cached, Key, Server, Text, WrongType};
use crate::model::entry::Entry;
use crate::model::place::Place;
use crate::model::stored::{Kind, Stored};
use crate::model::time::{Millis, NEVER};

const EMPTY: c_int = raw::REDISMODULE_KEYTYPE_EMPTY as c_int;
const STRING: c_int = raw::REDISMODULE_KEYTYPE_STRING as c_int;

/// While it is open, nothing else runs that could free or alias its value: the server waits for
/// us, and a context opens one key at a time.
pub struct OpenKey<'a> {
    server: &'a Context,
    name: &'a ServerText,
    /// Null for a missing key opened for reading. The server's accessors take that as empty.
    handle: *mut RedisModuleKey,
    writable: bool,
}

impl<'a> OpenKey<'a> {
    #[inline]
    pub fn new(server: &'a Context, name: &'a ServerText, mode: u32) -> Self {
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
    pub fn open_all(server: &'a Context, names: &[&'a ServerText]) -> Vec<Self> {
        let open = |(index, &name)| {
            if index > 0 {
                server.has_open_key.set(false);
            }
            let key = server.write(name);
            if key.key_type() == STRING {
                // The first access may move the string, which must precede a second handle to it.
                key.plain_string();
            }
            key
        };
        let keys: Vec<_> = names.iter().enumerate().map(open).collect();
        for packed in keys.iter().filter_map(|key| key.value(Kind::Entry)) {
            Packed::prefetch(packed);
        }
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
        unsafe { types::value_of(self.handle, kind) }
    }

    fn place(&self) -> Place {
        Place::new(self.server.db(), self.name.bytes())
    }

    /// The server deletes what was there, and takes over the resident.
    fn set<R: Resident>(&mut self, resident: R) -> *mut c_void {
        assert!(self.writable);
        let value = resident.into_raw();
        // SAFETY: the handle is open for writing, and the value is of the type that we name.
        unsafe {
            api!(RedisModule_ModuleTypeSetValue(
                self.handle,
                types::of(R::Object::KIND),
                value
            ))
        };
        value
    }

    #[cold]
    fn plain_string(&self) -> Cached<'_> {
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
        Cached {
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
    fn get<T: Stored>(&mut self) -> Result<Option<&mut T>, WrongType> {
        match self.value(T::KIND) {
            // SAFETY: the value is of that kind, and the borrow of `self` keeps it ours alone.
            Some(value) => Ok(Some(unsafe { Boxed::borrow(value) }.object())),
            None if self.exists() => Err(WrongType),
            None => Ok(None),
        }
    }

    fn put<T: Stored>(&mut self, object: T) -> &mut T {
        let value = self.set(Box::<Boxed<T>>::settle(object, &[], Some(self.place())));
        // SAFETY: we have just put it there, and the borrow of `self` keeps it ours alone.
        unsafe { Boxed::borrow(value) }.object()
    }

    fn reschedule<T: Stored>(&mut self) {
        if let Some(value) = self.value(T::KIND) {
            // SAFETY: the value is of that kind, and no other borrow of it outlives `&mut self`.
            unsafe { Boxed::<T>::borrow(value) }.remind_earlier(|| self.place());
        }
    }

    #[inline]
    fn cached(&self) -> Result<Option<Cached<'_>>, WrongType> {
        if let Some(packed) = self.value(Kind::Entry) {
            // SAFETY: the value is an entry, and only a method that takes `&mut self` replaces it.
            let (entry, value) = unsafe { Packed::borrow(packed) };
            let plain = false;
            return Ok(Some(Cached {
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

    fn cache(&mut self, entry: &Entry, value: Option<&[u8]>) {
        let present = || {
            self.cached()
                .ok()?
                .filter(|old| old.entry.has_body())
                .map(|old| old.value)
        };
        let body = if entry.has_body() {
            value.or_else(present)
        } else {
            Some(&[][..])
        };
        // A replica that was written to may lack the value. Better a miss than an empty hit.
        let Some(packed) = body.map(|body| Packed::new(entry, body)) else {
            return self.delete();
        };
        let Some(old) = self.value(Kind::Entry) else {
            self.set(packed);
            return;
        };
        assert!(self.writable);
        // SAFETY: the key is open for writing and holds an entry, which is ours once replaced.
        unsafe {
            api!(RedisModule_ModuleTypeReplaceValue(
                self.handle,
                types::of(Kind::Entry),
                packed.into_raw(),
                ptr::null_mut()
            ));
            drop(Packed::from_raw(old));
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
