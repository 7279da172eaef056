//! Our section of `INFO`.

use std::ffi::c_int;

use redis_module::raw::RedisModuleInfoCtx;

use crate::host::api::context::Context;
use crate::host::api::panic::{self, catch_panic};
use crate::host::api::string::c_string;
use crate::host::api::{OK, check};
use crate::host::state;

pub fn register(server: &Context) -> Result<(), String> {
    // SAFETY: the context is valid.
    check(
        unsafe { api!(RedisModule_RegisterInfoFunc(server.raw(), Some(report))) },
        "our INFO section",
    )
}

unsafe extern "C" fn report(info: *mut RedisModuleInfoCtx, for_crash_report: c_int) {
    // A crash may be on another thread, or in the middle of an allocation.
    if for_crash_report != 0 {
        return;
    }
    // SAFETY: the server lends `info` for this call. An empty name gives the module's own.
    if unsafe { api!(RedisModule_InfoAddSection(info, c"".as_ptr())) } != OK {
        return;
    }
    let field = |name: &str, value: u64| {
        // SAFETY: as above; the server copies the name.
        unsafe {
            api!(RedisModule_InfoAddFieldULongLong(
                info,
                c_string(name).as_ptr(),
                value
            ))
        };
    };
    state::enter_detached(|ctx| crate::command::info::report(ctx, field));
    catch_panic(|| {
        field("locks", crate::host::value::usage::locks());
        field("panics", panic::count());
    });
}
