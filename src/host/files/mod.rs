//! The two small files that we keep beside the server's own.
//!
//! RDB aux data would be the usual place, but Redis 7.0 writes that even when it is empty, and a
//! server without the module could then never load the file.

pub mod clean_shutdown;
pub mod token_floor;

use std::path::PathBuf;

use super::api::context::Context;
use super::api::server_info::config_get;

/// `<dbfilename><suffix>`. It is relative: the server's working directory is its `dir`.
fn path_of(server: &Context, suffix: &str) -> Option<PathBuf> {
    let mut name = config_get(server, c"dbfilename")?;
    name.push(suffix);
    Some(name.into())
}
