//! A client for the cacheguard Redis module, on tokio: one server, Sentinel or Cluster.

mod connection;
mod error;
pub mod slot;

pub use connection::{Config, Connection, Node, Request, Tls};
pub use error::{Error, Result};
pub use redis;
