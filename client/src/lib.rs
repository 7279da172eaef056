//! A client for the cacheguard Redis module, on tokio: one server, Sentinel or Cluster.
//!
//! Open a [`Connection`], then read and write through a [`Cache`], take a [`Connection::lock`] or a
//! [`Redlock`], or draw from a [`Sequence`]. The manual is `docs/client.md`.

mod cache;
mod connection;
mod error;
mod guard;
mod lock;
mod sequence;
pub mod slot;
mod task;
mod time;

pub use bytes::Bytes;
pub use cache::{Cache, CacheOptions, Change, Key, LocalOptions, ReadError, Row, WriteError};
pub use connection::{Config, Connection, Node, Request, Tls};
pub use error::{Error, Result};
pub use guard::Guard;
pub use lock::{LockGuard, LockMode, LockOptions, Redlock};
pub use redis;
pub use sequence::{Period, Sequence, SequenceOptions};
