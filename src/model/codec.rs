//! The encodings that every byte layout is written in.
//!
//! | name | bytes |
//! |---|---|
//! | `byte`, `flag` | one; a flag is 0 or 1 |
//! | `varint` | an unsigned LEB128 integer |
//! | `u64` | eight, little-endian |
//! | `string` | a `varint` for the length, then that many |
//! | `optional x` | a `flag`, then x if it is 1 |
//!
//! Reading checks every length and range, because `RESTORE` hands us whatever a client sent.

use std::ops::RangeInclusive;

/// Stored bytes that this release cannot have written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Corrupt;

/// Refuses a stored form in which `holds` is false.
pub fn require(holds: bool) -> Result<(), Corrupt> {
    if holds { Ok(()) } else { Err(Corrupt) }
}

const INLINE_BYTES: usize = 128;

/// A byte buffer that starts on the stack, since nearly everything written to it is short.
pub struct Writer {
    inline: [u8; INLINE_BYTES],
    len: usize,
    /// All the bytes, once there are more than fit inline.
    spilled: Vec<u8>,
}

impl Default for Writer {
    #[inline]
    fn default() -> Self {
        Self {
            inline: [0; INLINE_BYTES],
            len: 0,
            spilled: Vec::new(),
        }
    }
}

impl Writer {
    #[inline]
    pub fn byte(&mut self, byte: u8) {
        self.raw(&[byte]);
    }

    #[inline]
    pub fn flag(&mut self, flag: bool) {
        self.byte(flag.into());
    }

    /// For counts and other numbers that are usually small.
    #[inline]
    pub fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    /// For times, tokens and hashes, which are always large.
    #[inline]
    pub fn u64(&mut self, number: u64) {
        self.raw(&number.to_le_bytes());
    }

    pub fn string(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.raw(bytes);
    }

    pub fn optional<T>(&mut self, part: Option<&T>, encode: impl FnOnce(&T, &mut Self)) {
        self.flag(part.is_some());
        if let Some(part) = part {
            encode(part, self);
        }
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        match self.inline.get_mut(self.len..self.len + bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.spill(bytes),
        }
        self.len += bytes.len();
    }

    #[cold]
    fn spill(&mut self, bytes: &[u8]) {
        if let Some(so_far) = self.inline.get(..self.len) {
            self.spilled.extend_from_slice(so_far);
        }
        self.spilled.extend_from_slice(bytes);
    }

    pub fn bytes(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.spilled)
    }
}

pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Corrupt> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    pub fn flag(&mut self) -> Result<bool, Corrupt> {
        Ok(self.varint(0..=1)? == 1)
    }

    #[inline(always)]
    pub fn varint(&mut self, valid: RangeInclusive<u64>) -> Result<u64, Corrupt> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return require(valid.contains(&number)).map(|()| number);
            }
        }
        Err(Corrupt)
    }

    #[inline]
    pub fn u64(&mut self, valid: RangeInclusive<u64>) -> Result<u64, Corrupt> {
        let number = u64::from_le_bytes(self.array()?);
        require(valid.contains(&number)).map(|()| number)
    }

    pub fn string(&mut self, max_len: usize) -> Result<&'a [u8], Corrupt> {
        let len = self.varint(0..=max_len as u64)?;
        self.raw(len as usize)
    }

    #[inline]
    pub fn raw(&mut self, len: usize) -> Result<&'a [u8], Corrupt> {
        self.0.split_off(..len).ok_or(Corrupt)
    }

    /// The choice at the index that the next byte gives.
    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> Result<T, Corrupt> {
        choices
            .get(usize::from(self.byte()?))
            .copied()
            .ok_or(Corrupt)
    }

    #[inline]
    pub fn optional<T>(
        &mut self,
        decode: impl FnOnce(&mut Self) -> Result<T, Corrupt>,
    ) -> Result<Option<T>, Corrupt> {
        self.flag()?.then(|| decode(self)).transpose()
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Corrupt> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Corrupt)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finish(self) -> Result<(), Corrupt> {
        require(self.0.is_empty())
    }
}
