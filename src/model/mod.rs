//! Pure state machines.

pub mod codec;
