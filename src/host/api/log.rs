//! The server's log. It may be written from any thread.

use std::ffi::CStr;
use std::ptr;

use super::string::c_string;

pub fn warn(message: &str) {
    warn_c_str(&c_string(message));
}

pub fn warn_c_str(message: &CStr) {
    // SAFETY: logging needs no context, and the message is an argument, never the format.
    unsafe {
        api!(RedisModule_Log(
            ptr::null_mut(),
            c"warning".as_ptr(),
            c"%s".as_ptr(),
            message.as_ptr()
        ))
    };
}
