//! Starts real servers on loopback for the tests, the benchmark and the demo.
//!
//! Whatever goes wrong here panics, with the command or the server's log in the message.

mod build;
mod catalogue;
mod client;
mod clock;
mod cluster;
mod command;
mod defrag;
mod eviction;
mod mariadb;
mod pgbouncer;
mod port;
mod postgres;
mod preload;
mod process;
mod relay;
mod reply;
mod sentinel;
mod server;
mod setting;
mod skip;
mod specimens;
mod trio;
mod wait;

pub use build::{cargo, make, module_path, workspace_root};
pub use catalogue::Call;
pub use client::{Client, Info};
pub use clock::{Clock, frozen};
pub use cluster::{Cluster, ClusterClient, Migration, SLOTS, SlotMove, port_of_slot, slot_of};
pub use command::{Arg, Command, split_words};
pub use eviction::{Crowded, POLICIES};
pub use mariadb::{Mariadb, Session};
pub use pgbouncer::Pgbouncer;
pub use port::Port;
pub use postgres::Postgres;
pub use process::Process;
pub use relay::Relay;
pub use reply::{Read, Reply};
pub use sentinel::Sentinels;
pub use server::{Server, ServerBuilder};
pub use setting::setting;
pub use skip::report_skip;
pub use specimens::Specimen;
pub use tempfile::{TempDir, tempdir};
pub use trio::Trio;
pub use wait::{PATIENCE, eventually, eventually_some, within};
