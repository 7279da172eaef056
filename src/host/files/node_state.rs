//! Saves the node's records beside each snapshot, and loads them at the start.
//!
//! An old file does no harm, so unlike the proof of a clean shutdown it need not match the data.

use std::fs;
use std::io::ErrorKind;

use super::{path_of, replace};
use crate::command::context::CommandCtx;
use crate::command::node_sync;
use crate::command::server::Server;
use crate::host::api::context::Context;
use crate::model::codec::Corrupt;
use crate::node::node_record::NodeRecord;
use crate::node::windows::Scope;

const SUFFIX: &str = ".cacheguard-node";

/// May run in a forked child.
pub fn save(ctx: &CommandCtx<Context>) {
    let Some(path) = path_of(SUFFIX) else {
        return;
    };
    let settling = ctx.node.purges.settling(ctx.now());
    let mut records = node_sync::records(ctx.node, Scope::Key(0), ctx.now())
        .chain(settling.map(NodeRecord::Purge))
        .peekable();
    let saved = match records.peek() {
        Some(_) => replace(&path, NodeRecord::encode_all(records).bytes()),
        None if path.exists() => fs::remove_file(&path),
        None => Ok(()),
    };
    if let Err(error) = saved {
        ctx.server.warn(&format!("can't update {path:?}, so a restart may lose settle windows and version floors: {error}"));
    }
}

pub fn load(ctx: &mut CommandCtx<Context>) {
    let Some(path) = path_of(SUFFIX) else {
        return;
    };
    match fs::read(&path).map(|records| node_sync::apply(ctx, &records)) {
        Ok(Ok(())) => {}
        Ok(Err(Corrupt)) => ctx
            .server
            .warn(&format!("{path:?} is damaged or from a newer release")),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => ctx.server.warn(&format!("can't read {path:?}: {error}")),
    }
}
