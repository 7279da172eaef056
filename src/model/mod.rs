//! What keys hold: pure state machines and their stored forms. Time and randomness are passed in.
//!
//! A new stored field goes in its type's struct and in the file that opens with that type's byte
//! layout. [`stored`] says how to add the format version that it needs.

pub mod codec;
pub mod entry;
pub mod filter;
pub mod guard;
pub mod lines;
pub mod lock;
pub mod name;
pub mod recovery;
pub mod sequence;
pub mod slot;
pub mod stored;
pub mod time;
pub mod token;
pub mod value;
