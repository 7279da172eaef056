//! Pure state machines.

pub mod codec;
pub mod filter;
