//! Allocates through the server, so that `used_memory` and `maxmemory` count what we hold.
//!
//! Unlike the allocator of `redis-module`, this one can fail, hands out zeroed memory without
//! touching its pages, and aligns to cache lines.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;

/// What the server's allocator guarantees. Up to this, our pointers are the server's own.
const SERVER_ALIGN: usize = 8;

struct ServerAllocator;

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

/// For a larger alignment, allocates that much more, and keeps the server's pointer in the gap.
///
/// # Safety
/// `allocate` returns null, or that many bytes aligned to `SERVER_ALIGN`.
#[inline]
unsafe fn aligned(layout: Layout, allocate: impl FnOnce(usize) -> *mut c_void) -> *mut u8 {
    if layout.align() <= SERVER_ALIGN {
        return allocate(layout.size()).cast();
    }
    let start = allocate(layout.size() + layout.align()).cast::<u8>();
    if start.is_null() {
        return start;
    }
    // SAFETY: the gap is from 8 to `align` bytes, so the pointer and the block both fit.
    unsafe {
        let block = start.add(layout.align() - start.addr() % layout.align());
        block.cast::<*mut u8>().sub(1).write(start);
        block
    }
}

fn try_calloc(size: usize) -> *mut c_void {
    if has_api!(RedisModule_TryCalloc) {
        // SAFETY: the function exists.
        return unsafe { api!(RedisModule_TryCalloc(1, size)) };
    }
    // SAFETY: the probe is freed unused. It is there since a failed `Calloc` ends the server.
    unsafe {
        let probe = api!(RedisModule_TryAlloc(size));
        if probe.is_null() {
            return probe;
        }
        api!(RedisModule_Free(probe));
        api!(RedisModule_Calloc(1, size))
    }
}

// SAFETY: the server's allocator is thread-safe, and `aligned` meets each layout.
unsafe impl GlobalAlloc for ServerAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `TryAlloc` returns null or enough bytes.
        unsafe { aligned(layout, |size| api!(RedisModule_TryAlloc(size))) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `try_calloc` returns null or enough bytes.
        unsafe { aligned(layout, try_calloc) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `aligned` with this layout.
        unsafe {
            let start = if layout.align() <= SERVER_ALIGN {
                block
            } else {
                block.cast::<*mut u8>().sub(1).read()
            };
            api!(RedisModule_Free(start.cast()));
        }
    }
}
