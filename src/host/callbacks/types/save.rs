//! The callbacks that write an object out: RDB and `DUMP`, the AOF, and digests.

use std::ffi::c_void;

use redis_module::raw::{RedisModuleDigest, RedisModuleIO, RedisModuleString};

use super::chunks::{chunks_of, filled_chunks};
use super::view;
use crate::command::server::Server;
use crate::host::state::detached;
use crate::host::value::ModuleValue;
use crate::model::stored::Stored;
use crate::model::time::{Millis, NEVER};
use crate::node::apply_record::{APPLY, Event, Record};

/// A digest leaves out the time.
fn for_each_part(
    object: &impl Stored,
    body: &[u8],
    saved_at: Option<Millis>,
    mut write: impl FnMut(&[u8]),
) {
    write(object.header().bytes());
    if object.has_value() {
        write(body);
    }
    if let Some(saved_at) = saved_at {
        write(&saved_at.to_le_bytes());
    }
    chunks_of(object).for_each(|(_, _, chunk)| write(chunk));
}

/// If `write` panics, fails the save. The file would otherwise pass for whole.
///
/// # Safety
/// The server lends `io` and `value` for the running callback.
unsafe fn write_out<R: ModuleValue>(
    io: *mut RedisModuleIO,
    value: *mut c_void,
    write: impl FnOnce(&R::Stored, &[u8]),
) {
    let write = |object: &R::Stored, body: &[u8]| {
        #[cfg(debug_assertions)]
        assert!(
            !crate::command::debug::PANICS_IN_SAVES.load(std::sync::atomic::Ordering::Relaxed),
            "asked to"
        );
        write(object, body);
    };
    // SAFETY: the caller's promise. The API has no call that marks a stream as failed, but
    // emitting a command that doesn't exist does so, and writes nothing.
    unsafe {
        if view::<R, _>(value, write).is_none() {
            api!(RedisModule_EmitAOF(
                io,
                c"cacheguard.failed".as_ptr(),
                c"".as_ptr()
            ));
        }
    }
}

pub unsafe extern "C" fn save<R: ModuleValue>(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server lends both for this call.
    unsafe {
        write_out::<R>(io, value, |object, body| {
            let saved_at = R::Stored::KIND
                .stores_save_time()
                .then(|| detached().now_us() / 1_000);
            for_each_part(object, body, saved_at, |part| {
                api!(RedisModule_SaveStringBuffer(
                    io,
                    part.as_ptr().cast(),
                    part.len()
                ))
            });
        });
    }
}

pub unsafe extern "C" fn digest<R: ModuleValue>(
    digest: *mut RedisModuleDigest,
    value: *mut c_void,
) {
    // SAFETY: the server lends both for this call.
    unsafe {
        view::<R, _>(value, |object, body| {
            for_each_part(
                object.digested().as_ref().unwrap_or(object),
                body,
                None,
                |part| {
                    api!(RedisModule_DigestAddStringBuffer(
                        digest,
                        part.as_ptr().cast(),
                        part.len()
                    ))
                },
            );
        });
        api!(RedisModule_DigestEndSequence(digest));
    }
}

pub unsafe extern "C" fn rewrite<R: ModuleValue>(
    io: *mut RedisModuleIO,
    name: *mut RedisModuleString,
    value: *mut c_void,
) {
    let emit = |change: Record, body: Option<&[u8]>| {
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
    // SAFETY: the server lends both for this call.
    unsafe {
        write_out::<R>(io, value, |object, body| {
            // The server writes the key's TTL after this.
            emit(
                Record::put(object, NEVER, Event::Silent),
                object.has_value().then_some(body),
            );
            for (table, offset, chunk) in filled_chunks(object) {
                emit(Record::table(table, offset), Some(chunk));
            }
        });
    }
}
