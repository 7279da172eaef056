//! Pure state machines and their stored forms. Time and entropy are passed in.

pub mod bonds;
pub mod codec;
pub mod entry;
pub mod filter;
pub mod guard;
pub mod ledger;
pub mod lines;
pub mod lock;
pub mod place;
pub mod room;
pub mod sequence;
mod slack;
pub mod slot;
pub mod stored;
pub mod time;
pub mod token;
