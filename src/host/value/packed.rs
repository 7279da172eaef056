//! A cache entry in memory: one allocation, so that a hit reads few cache lines.
//!
//! ```text
//! Header; the entry, as it is stored; the value
//! ```
//!
//! Commands never change it; they replace it. So that this doesn't copy a large value, such a
//! value has an allocation of its own, and its address stands in its place.

use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::ptr;

use bytemuck::{Pod, Zeroable};

use super::{ModuleValue, recoveries, usage};
use crate::host::api::free::free_in_background;
use crate::host::api::prefetch::prefetch;
use crate::host::state;
use crate::model::codec::{Reader, Writer};
use crate::model::entry::{Entry, Settled};
use crate::model::stored::{Format, Kind, Stored};
use crate::model::time::NEVER;
use crate::model::token::Token;
use crate::model::value::Value;
use crate::node::db_key::DbKey;
use crate::node::recovery_log::Epoch;

/// Copying this much takes about a microsecond.
const MAX_INLINE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// Of the whole allocation.
    len: u32,
    epoch: Epoch,
    /// 1 if the value is a `Large`.
    is_large: u16,
    /// With write marks it can't be evicted, and counts in `usage` with this much for its key's
    /// name. Zero without.
    name_bytes: u16,
}

/// A value of its own, behind a thin pointer.
type Large = Box<Box<[u8]>>;

pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn with_value(entry: &Entry, value: &[u8], name_bytes: impl FnOnce() -> usize) -> Self {
        if value.len() > MAX_INLINE_BYTES {
            return Self::with_large(entry, Box::new(value.into()));
        }
        let name_bytes = if entry.has_marks() {
            name_bytes().clamp(1, u16::MAX.into())
        } else {
            0
        };
        Self::pack(entry, value, false, name_bytes as u16)
    }

    /// A new entry with this one's value. This one is then fit only to be dropped.
    pub fn take_value_for(&mut self, entry: &Entry) -> Self {
        match self.take_large() {
            Some(large) => Self::with_large(entry, large),
            None => Self::pack(entry, unpack(&self.0).1, false, 0),
        }
    }

    /// # Safety
    /// `raw` came from `into_raw`, and is not freed or replaced during `'a`.
    #[inline(always)]
    pub unsafe fn borrow<'a>(raw: *mut c_void) -> (Entry, &'a [u8]) {
        // SAFETY: the caller's promise.
        unpack(unsafe { &*widen(raw) })
    }

    /// # Safety
    /// As for `borrow`.
    #[inline(always)]
    pub unsafe fn borrow_settled<'a>(raw: *mut c_void) -> Option<(Settled<'a>, &'a [u8])> {
        Self::prefetch(raw);
        // SAFETY: the caller's promise.
        let bytes = unsafe { &*widen(raw) };
        let mut input = Reader::new(&bytes[size_of::<Header>()..]);
        let settled = Settled::decode(&mut input)?;
        recoveries::is_current(header_of(bytes).epoch).then(|| (settled, value_in(bytes, input)))
    }

    /// Asks for the entry and the start of the value together.
    #[inline]
    pub fn prefetch(raw: *mut c_void) {
        for offset in [0, 64, 128] {
            prefetch(raw.wrapping_byte_add(offset));
        }
    }

    fn with_large(entry: &Entry, large: Large) -> Self {
        Self::pack(
            entry,
            &Box::into_raw(large).expose_provenance().to_ne_bytes(),
            true,
            0,
        )
    }

    fn pack(entry: &Entry, tail: &[u8], is_large: bool, name_bytes: u16) -> Self {
        let mut state = Writer::default();
        entry.encode(&mut state);
        let len = size_of::<Header>() + state.bytes().len() + tail.len();
        let header = Header {
            len: len
                .try_into()
                .expect("an entry's lists and an inline value are short"),
            epoch: recoveries::epoch_of_new_value(),
            is_large: is_large.into(),
            name_bytes,
        };
        if name_bytes > 0 {
            usage::add(Kind::Entry, len + usize::from(name_bytes));
        }
        let mut bytes = Vec::with_capacity(len);
        bytes.extend_from_slice(bytemuck::bytes_of(&header));
        bytes.extend_from_slice(state.bytes());
        bytes.extend_from_slice(tail);
        Self(bytes.into())
    }

    fn take_large(&mut self) -> Option<Large> {
        let large = large_in(&self.0)?;
        let header = Header {
            is_large: 0,
            ..header_of(&self.0)
        };
        self.0[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
        // SAFETY: `with_large` gave it to us, and the header no longer says that we have it.
        Some(unsafe { Box::from_raw(large) })
    }
}

impl Drop for Packed {
    #[inline]
    fn drop(&mut self) {
        let name_bytes = header_of(&self.0).name_bytes;
        if name_bytes > 0 {
            usage::subtract(Kind::Entry, self.0.len() + usize::from(name_bytes));
        }
        if let Some(large) = self.take_large() {
            free_in_background(large.len(), large);
        }
    }
}

#[inline]
fn header_of(bytes: &[u8]) -> Header {
    bytemuck::pod_read_unaligned(&bytes[..size_of::<Header>()])
}

#[inline]
fn large_in(bytes: &[u8]) -> Option<*mut Box<[u8]>> {
    let address = (header_of(bytes).is_large == 1).then(|| bytes.last_chunk())??;
    Some(ptr::with_exposed_provenance_mut(usize::from_ne_bytes(
        *address,
    )))
}

/// # Safety
/// `raw` came from `into_raw`.
#[inline]
unsafe fn widen(raw: *mut c_void) -> *mut [u8] {
    // SAFETY: the allocation starts with its header.
    let header = unsafe { raw.cast::<Header>().read_unaligned() };
    ptr::slice_from_raw_parts_mut(raw.cast(), header.len as usize)
}

/// `bytes` are those of a `Packed`.
#[inline(always)]
fn unpack(bytes: &[u8]) -> (Entry, &[u8]) {
    let mut input = Reader::new(&bytes[size_of::<Header>()..]);
    let mut entry = Entry::decode(&mut input, Format::CURRENT).expect("we packed an entry");
    recoveries::catch_up(&mut entry, header_of(bytes).epoch);
    (entry, value_in(bytes, input))
}

/// `input` has been read up to the end of the entry.
#[inline(always)]
fn value_in<'a>(bytes: &'a [u8], input: Reader<'a>) -> &'a [u8] {
    // SAFETY: a large value lives as long as the bytes that point to it.
    large_in(bytes).map_or(input.rest(), |large| unsafe { &**large })
}

impl ModuleValue for Packed {
    type Stored = Entry;

    fn new(entry: Entry, value: &[u8], db_key: Option<DbKey>) -> Self {
        Self::with_value(&entry, value, || {
            db_key.map_or(0, |db_key| db_key.key.len())
        })
    }

    fn view<R>(&mut self, look: impl FnOnce(&Entry, &[u8]) -> R) -> R {
        let (mut entry, value) = unpack(&self.0);
        let sealed = state::enter_detached(|ctx| ctx.node.purges.seal(&mut entry));
        if sealed.is_none() {
            // One of our own calls has the table of purges, so assume the worst.
            let stale_until = entry.tags().map_or(NEVER, |_| 0);
            entry.seal(stale_until, Token::MAX);
        }
        look(&entry, if entry.has_value() { value } else { &[] })
    }

    fn survives_eviction(&mut self) -> bool {
        unpack(&self.0).0.survives_eviction()
    }

    fn into_value(self) -> Value {
        Value::Entry(unpack(&self.0).0)
    }

    fn bytes(&self) -> usize {
        // SAFETY: a large value lives as long as we do.
        self.0.len() + large_in(&self.0).map_or(0, |large| unsafe { &*large }.len())
    }

    fn into_raw(self) -> *mut c_void {
        Box::into_raw(mem::take(&mut ManuallyDrop::new(self).0)).cast()
    }

    unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Box::from_raw(widen(raw)) })
    }
}
