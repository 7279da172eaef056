//! The LOCK commands, against a real server.

mod arguments;
mod bound;
mod cleanup;
mod eviction;
mod exclusive;
mod modes;
mod multiple;
mod quarantine;
mod queue;
mod storage;
mod support;
mod waiting;
