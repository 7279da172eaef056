//! How objects sit in memory behind the one pointer that the server keeps for a key.

use std::cell::Cell;
use std::ffi::c_void;
use std::{ptr, thread};

use super::epoch::{self, Epoch};
use super::prefetch::prefetch;
use super::reminder::Reminder;
use crate::model::codec::{Reader, Writer};
use crate::model::entry::Entry;
use crate::model::place::Place;
use crate::model::stored::Stored;

/// Giving back this much memory takes the kernel a millisecond or more.
const SLOW_TO_FREE_BYTES: usize = 32 << 20;

thread_local! {
    pub static IS_MAIN_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// The owner of one allocation that the server's own allocator made, and may move.
pub trait Resident: Sized + Send + 'static {
    type Object: Stored;

    fn settle(object: Self::Object, body: &[u8], place: Option<Place>) -> Self;

    /// The object, caught up with every recovery, and its body.
    fn view<R>(&mut self, look: impl FnOnce(&Self::Object, &[u8]) -> R) -> R;

    fn bytes(&self) -> usize;

    fn into_raw(self) -> *mut c_void;

    /// # Safety
    /// `raw` came from `into_raw`, and nothing else owns it.
    unsafe fn from_raw(raw: *mut c_void) -> Self;
}

/// A guard, a lock or a sequence, which commands change in place.
pub struct Boxed<T> {
    object: T,
    epoch: Epoch,
    reminder: Option<Reminder>,
}

impl<T: Stored> Boxed<T> {
    /// # Safety
    /// `raw` came from `into_raw`, and nothing else uses it during `'a`.
    pub unsafe fn borrow<'a>(raw: *mut c_void) -> &'a mut Self {
        // SAFETY: the caller's promise.
        unsafe { &mut *raw.cast() }
    }

    #[inline]
    pub fn object(&mut self) -> &mut T {
        self.epoch = epoch::catch_up(&mut self.object, self.epoch);
        &mut self.object
    }

    pub fn remind(&mut self, place: Option<Place>) {
        self.reminder = self
            .object
            .abandoned_at()
            .map(|due| Reminder::new(due, place));
    }

    /// A later end needs nothing: the sweep finds that out when the reminder falls due.
    pub fn remind_earlier(&mut self, place: impl FnOnce() -> Place) {
        let planned = self.reminder.as_ref().zip(self.object.abandoned_at());
        if !planned.is_some_and(|(reminder, moment)| reminder.covers(moment)) {
            self.remind(Some(place()));
        }
    }
}

impl<T: Stored> Resident for Box<Boxed<T>> {
    type Object = T;

    fn settle(object: T, _: &[u8], place: Option<Place>) -> Self {
        const {
            assert!(
                align_of::<Boxed<T>>() <= 8,
                "defrag needs the server's own pointer"
            )
        };
        let mut boxed = Box::new(Boxed {
            object,
            epoch: epoch::of_new_object(),
            reminder: None,
        });
        boxed.remind(place);
        boxed
    }

    fn view<R>(&mut self, look: impl FnOnce(&T, &[u8]) -> R) -> R {
        look(self.object(), &[])
    }

    fn bytes(&self) -> usize {
        size_of::<Boxed<T>>() + self.object.heap_bytes()
    }

    fn into_raw(self) -> *mut c_void {
        Box::into_raw(self).cast()
    }

    unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Box::from_raw(raw.cast()) }
    }
}

/// A cache entry, as one allocation: its own length, its epoch, the encoded entry, the value.
/// Commands never change it; they replace it.
pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(entry: &Entry, value: &[u8]) -> Self {
        let mut state = Writer::default();
        entry.encode(&mut state);
        let len = size_of::<usize>() + size_of::<Epoch>() + state.bytes().len() + value.len();
        let mut bytes = Vec::with_capacity(len);
        bytes.extend_from_slice(&len.to_ne_bytes());
        bytes.extend_from_slice(&epoch::of_new_object().to_ne_bytes());
        bytes.extend_from_slice(state.bytes());
        bytes.extend_from_slice(value);
        Self(bytes.into())
    }

    /// # Safety
    /// `raw` came from `into_raw`, and is not freed during `'a`.
    #[inline]
    pub unsafe fn borrow<'a>(raw: *mut c_void) -> (Entry, &'a [u8]) {
        Self::prefetch(raw);
        // SAFETY: the caller's promise.
        Self::unpack(unsafe { &*Self::widen(raw) })
    }

    /// Asks for the state and the start of the value together.
    #[inline]
    pub fn prefetch(raw: *mut c_void) {
        for offset in [0, 64] {
            prefetch(raw.wrapping_byte_add(offset));
        }
    }

    /// # Safety
    /// `raw` came from `into_raw`.
    unsafe fn widen(raw: *mut c_void) -> *mut [u8] {
        // SAFETY: the allocation starts with its length.
        ptr::slice_from_raw_parts_mut(raw.cast(), unsafe { raw.cast::<usize>().read_unaligned() })
    }

    #[inline]
    fn unpack(bytes: &[u8]) -> (Entry, &[u8]) {
        let mut input = Reader::new(&bytes[size_of::<usize>()..]);
        let epoch = Epoch::from_ne_bytes(input.array().expect("we packed an epoch"));
        let mut entry = Entry::decode(&mut input).expect("we packed an entry");
        epoch::catch_up(&mut entry, epoch);
        (entry, input.rest())
    }
}

impl Resident for Packed {
    type Object = Entry;

    fn settle(entry: Entry, value: &[u8], _: Option<Place>) -> Self {
        Self::new(&entry, value)
    }

    fn view<R>(&mut self, look: impl FnOnce(&Entry, &[u8]) -> R) -> R {
        let (entry, value) = Self::unpack(&self.0);
        look(&entry, value)
    }

    fn bytes(&self) -> usize {
        self.0.len()
    }

    fn into_raw(self) -> *mut c_void {
        Box::into_raw(self.0).cast()
    }

    unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Box::from_raw(Self::widen(raw)) })
    }
}

/// Frees something large on another thread, unless the server is waiting for the memory:
/// eviction would go on taking other keys until it saw the memory come back.
#[inline]
pub fn drop_without_stalling(bytes: usize, object: impl Send + 'static) {
    // SAFETY: it takes nothing, and we are on the main thread.
    let is_short = || unsafe { api!(RedisModule_GetUsedMemoryRatio()) } > 1.0;
    if bytes >= SLOW_TO_FREE_BYTES && IS_MAIN_THREAD.get() && !is_short() {
        // If no thread can be had, the closure is dropped here, and the object with it.
        let _ = thread::Builder::new().spawn(move || drop(object));
    }
}
