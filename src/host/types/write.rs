//! The callbacks that write an object out: RDB and `DUMP`, the AOF, and digests.

use std::ffi::c_void;

use redis_module::raw::{RedisModuleDigest, RedisModuleIO, RedisModuleString};

use super::chunks::{chunks_of, filled_chunks};
use super::view;
use crate::command::change::{APPLY, Change, Event};
use crate::host::resident::Resident;
use crate::model::stored::Stored;
use crate::model::time::NEVER;

fn for_each_part(object: &impl Stored, body: &[u8], mut write: impl FnMut(&[u8])) {
    write(object.head().bytes());
    if object.has_body() {
        write(body);
    }
    chunks_of(object).for_each(|(_, _, chunk)| write(chunk));
}

pub unsafe extern "C" fn save<R: Resident>(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server lends both for this call.
    unsafe {
        view::<R, _>(value, |object, body| {
            for_each_part(object, body, |part| {
                api!(RedisModule_SaveStringBuffer(
                    io,
                    part.as_ptr().cast(),
                    part.len()
                ))
            });
        });
    }
}

pub unsafe extern "C" fn digest<R: Resident>(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the server lends both for this call.
    unsafe {
        view::<R, _>(value, |object, body| {
            for_each_part(object, body, |part| {
                api!(RedisModule_DigestAddStringBuffer(
                    digest,
                    part.as_ptr().cast(),
                    part.len()
                ))
            });
        });
        api!(RedisModule_DigestEndSequence(digest));
    }
}

pub unsafe extern "C" fn rewrite<R: Resident>(
    io: *mut RedisModuleIO,
    name: *mut RedisModuleString,
    value: *mut c_void,
) {
    let emit = |change: Change, body: Option<&[u8]>| {
        let (format, change, body) = (
            if body.is_some() { c"sbb" } else { c"sb" },
            change.bytes(),
            body.unwrap_or_default(),
        );
        // SAFETY: the server lends `io` and `name` for this call, and the arguments match the format.
        unsafe {
            api!(RedisModule_EmitAOF(
                io,
                APPLY.as_ptr(),
                format.as_ptr(),
                name,
                change.as_ptr(),
                change.len(),
                body.as_ptr(),
                body.len()
            ))
        };
    };
    // SAFETY: the server lends the value for this call.
    unsafe {
        view::<R, _>(value, |object, body| {
            // The server writes the key's TTL after this.
            emit(
                Change::put(object, NEVER, Event::Silent),
                object.has_body().then_some(body),
            );
            for (table, offset, chunk) in filled_chunks(object) {
                emit(Change::table(table, offset), Some(chunk));
            }
        });
    }
}
