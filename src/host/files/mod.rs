//! The files that we keep beside the server's own.
//!
//! RDB aux data would be the usual place, but Redis 7.0 writes that even when it is empty, and a
//! server without the module could then never load the file.

pub mod clean_shutdown;
pub mod node_state;
pub mod token_floor;

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::api::server_info::db_filename;

/// `<dbfilename><suffix>`. It is relative: the server's working directory is its `dir`.
fn path_of(suffix: &str) -> Option<PathBuf> {
    let mut name = db_filename()?;
    name.push(suffix);
    Some(name.into())
}

/// Replaces a file so that a crash leaves the old one or the new one.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".draft");
    fs::write(&draft, contents)?;
    fs::rename(&draft, path)
}
