//! Reads the server's own `INFO` and `CONFIG`. Both are slow.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::slice;

use redis_module::raw::RedisModuleServerInfoData;

use super::context::Context;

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
