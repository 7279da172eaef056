//! A value of any of our four types, outside a key.

use super::entry::Entry;
use super::guard::Guard;
use super::lock::Lock;
use super::sequence::Sequence;

pub enum Value {
    Guard(Box<Guard>),
    /// Without the bytes of its cached value.
    Entry(Entry),
    Lock(Lock),
    Sequence(Sequence),
}
