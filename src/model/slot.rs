//! Redis Cluster's hash slots.

pub type Slot = u16;

pub const SLOTS: Slot = 16_384;

/// The slot of a key, or of its `{hash tag}` if it has one.
pub fn slot_of(key: &[u8]) -> Slot {
    let tag = memchr::memchr(b'{', key).and_then(|open| {
        let rest = &key[open + 1..];
        memchr::memchr(b'}', rest).map(|close| &rest[..close])
    });
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed) % SLOTS
}
