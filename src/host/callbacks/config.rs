//! Our settings in `CONFIG`.

use std::ffi::{c_char, c_int, c_longlong, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleString};

use crate::host::api::context::Context;
use crate::host::api::string::c_string;
use crate::host::api::{OK, check};
use crate::node::settings::{self, Setting};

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
