//! Proof that the files a server starts from hold every write it ever acknowledged.
//!
//! A shutdown that saved everything leaves a marker that names those very files, by inode, change
//! time and size. The next start removes it, durably, before anything is written. So a crash, a
//! restored backup and a second start from the same files all find no proof.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use redis_module::raw;

use super::path_of;
use crate::command::server::Server;
use crate::host::api::context::Context;
use crate::host::api::gil::GilCell;
use crate::host::api::server_info::{Section, config_get};
use crate::host::value::recoveries;
use crate::model::token::Token;

const SUFFIX: &str = ".cacheguard-clean";

/// The last snapshot that the main process wrote.
struct Snapshot {
    identity: String,
    /// The server's count of saves at that time.
    saves: Option<u64>,
}

static IS_SAVING: GilCell<Cell<bool>> = GilCell::new(Cell::new(false));
static SNAPSHOT: GilCell<RefCell<Option<Snapshot>>> = GilCell::new(RefCell::new(None));

/// The file is identified now, not at shutdown: a backup may be copied over it in between.
pub fn track_save(server: &Context, subevent: u64) {
    let was_saving =
        IS_SAVING.replace(subevent == raw::REDISMODULE_SUBEVENT_PERSISTENCE_SYNC_RDB_START);
    if was_saving && subevent == raw::REDISMODULE_SUBEVENT_PERSISTENCE_ENDED {
        let saves = Section::read(server, c"persistence").number(c"rdb_saves");
        SNAPSHOT.replace(rdb_identity(server).map(|identity| Snapshot { identity, saves }));
    }
}

pub fn forget_save() {
    SNAPSHOT.take();
}

pub fn leave_marker(server: &Context, last_token: Token) {
    let (Some(identity), Some(path)) = (complete_files(server), path_of(SUFFIX)) else {
        return;
    };
    if (recoveries::has_held_values() || super::token_floor::exists())
        && let Err(error) = fs::write(&path, format!("{last_token}\n{identity}\n"))
    {
        server.warn(&format!(
            "can't write {path:?}, so the next start will be a recovery: {error}"
        ));
    }
}

/// The last token issued before the shutdown, if the shutdown is proven clean.
pub fn take_marker(server: &Context) -> Option<Token> {
    let path = path_of(SUFFIX)?;
    let marker = match consume(&path) {
        Ok(marker) => marker,
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => {
            server.warn(&format!("can't use and remove {path:?}: {error}"));
            return None;
        }
    };
    let identity = if uses_aof(server) {
        identity_of(&aof_files(server)?)
    } else {
        rdb_identity(server)
    }?;
    let (last_token, vouched_for) = marker.split_once('\n')?;
    last_token
        .parse()
        .ok()
        .filter(|_| vouched_for.strip_suffix('\n') == Some(&identity))
}

fn consume(path: &Path) -> io::Result<String> {
    let marker = fs::read_to_string(path)?;
    fs::remove_file(path)?;
    File::open(".")?.sync_all()?;
    Ok(marker)
}

/// The identity of the files that the next start will load, if they hold everything.
fn complete_files(server: &Context) -> Option<String> {
    let persistence = Section::read(server, c"persistence");
    let is_zero = |field| persistence.number(field) == Some(0);
    if !uses_aof(server) {
        let snapshot = SNAPSHOT
            .take()
            .filter(|snapshot| snapshot.saves == persistence.number(c"rdb_saves"))?;
        return is_zero(c"rdb_changes_since_last_save").then_some(snapshot.identity);
    }
    let files = aof_files(server)?;
    let name_of = |path: &PathBuf| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    // A temporary file, or a rewrite that has yet to start, means that the AOF is not yet whole.
    let is_whole = is_zero(c"aof_buffer_length")
        && is_zero(c"aof_rewrite_scheduled")
        && !files.iter().any(|path| name_of(path).starts_with("temp-"));
    let bytes_of = |is_counted: fn(&str) -> bool| {
        let parts = files.iter().filter(|path| is_counted(&name_of(path)));
        parts
            .map(|path| Some(fs::metadata(path).ok()?.len()))
            .sum::<Option<u64>>()
    };
    // The server doesn't count the empty base file that it writes at its very first start.
    let size = Some(persistence.number(c"aof_current_size")?);
    let is_ours = size == bytes_of(|name| !name.ends_with(".manifest"))
        || size == bytes_of(|name| name.ends_with(".incr.aof"));
    (is_whole && is_ours).then(|| identity_of(&files))?
}

fn uses_aof(server: &Context) -> bool {
    config_get(server, c"appendonly").is_some_and(|value| value == "yes")
}

fn rdb_identity(server: &Context) -> Option<String> {
    identity_of(&[config_get(server, c"dbfilename")?.into()])
}

fn aof_files(server: &Context) -> Option<Vec<PathBuf>> {
    let entries = fs::read_dir(config_get(server, c"appenddirname")?).ok()?;
    let mut files = entries
        .map(|entry| Some(entry.ok()?.path()))
        .collect::<Option<Vec<_>>>()?;
    files.sort();
    Some(files)
}

fn identity_of(files: &[PathBuf]) -> Option<String> {
    let lines = files.iter().map(|path| {
        let file = fs::metadata(path).ok()?;
        Some(format!(
            "{path:?} {} {}.{:09} {}",
            file.ino(),
            file.ctime(),
            file.ctime_nsec(),
            file.len()
        ))
    });
    Some(lines.collect::<Option<Vec<_>>>()?.join("\n"))
}
