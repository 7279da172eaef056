//! `INFO`: our section, and the few of the server's fields that we read.

use std::ffi::{CStr, c_int};

use redis_module::raw::{RedisModuleInfoCtx, RedisModuleServerInfoData};

use super::context::{Context, c_string};
use super::{OK, boundary, check, reminder};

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
    boundary::contain(|| {
        boundary::with_node(&boundary::detached(), |call| call.report(field));
        field("locks", reminder::locks() as u64);
        field("panics", boundary::panics());
    });
}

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
        let mut status = OK;
        // SAFETY: the fields are ours until we are dropped.
        let number = unsafe {
            api!(RedisModule_ServerInfoGetFieldUnsigned(
                self.fields,
                field.as_ptr(),
                &mut status
            ))
        };
        (status == OK).then_some(number)
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        // SAFETY: the fields came from this context, and are not used again.
        unsafe { api!(RedisModule_FreeServerInfo(self.server.raw(), self.fields)) };
    }
}
