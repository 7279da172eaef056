//! The client library and the `lock` and `status` commands, against real servers.

mod batches;
mod cluster;
#[cfg(feature = "cli")]
mod command;
mod connection;
mod local_cache;
mod locks;
mod manual;
mod nesting;
mod outages;
mod reads;
mod redlock;
mod sentinel;
mod sequences;
mod single_flight;
mod support;
mod tags;
mod tls;
mod writes;
