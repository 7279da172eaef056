//! `CONFIG`: our settings, and the few of the server's that we read.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int, c_longlong, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use redis_module::raw::{self, RedisModuleString};

use super::context::{Context, c_string};
use super::{OK, check};
use crate::command::settings::{self, Setting};

pub fn register(server: &Context) -> Result<(), String> {
    for setting in settings::ALL {
        let flags = if setting.is_memory() {
            raw::REDISMODULE_CONFIG_MEMORY
        } else {
            raw::REDISMODULE_CONFIG_DEFAULT
        };
        let [default, min, max] = [
            setting.default,
            *setting.valid.start(),
            *setting.valid.end(),
        ]
        .map(|value| value as c_longlong);
        let (name, data) = (
            c_string(setting.name),
            ptr::from_ref(setting).cast_mut().cast(),
        );
        // SAFETY: the context is valid, the server copies the name, and the setting is static.
        let status = unsafe {
            api!(RedisModule_RegisterNumericConfig(
                server.raw(),
                name.as_ptr(),
                default,
                flags,
                min,
                max,
                Some(get),
                Some(set),
                None,
                data
            ))
        };
        check(status, setting.name)?;
    }
    // SAFETY: the context is valid.
    check(
        unsafe { api!(RedisModule_LoadConfigs(server.raw())) },
        "a cacheguard.* setting",
    )
}

unsafe extern "C" fn get(_: *const c_char, setting: *mut c_void) -> c_longlong {
    // SAFETY: it is the static setting that we registered.
    unsafe { &*setting.cast::<Setting>() }.get() as c_longlong
}

/// The server has checked the range.
unsafe extern "C" fn set(
    _: *const c_char,
    value: c_longlong,
    setting: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: it is the static setting that we registered.
    unsafe { &*setting.cast::<Setting>() }.set(value as u64);
    OK
}

/// `None` if the operator has renamed `CONFIG`.
pub fn of_server(server: &Context, name: &CStr) -> Option<OsString> {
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
