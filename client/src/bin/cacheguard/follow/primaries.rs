//! Notices that a Redis primary may have lost writes: each recovery changes its replication id.

use std::cell::RefCell;

use anyhow::Context;
use cacheguard_client::redis::cmd;
use cacheguard_client::{Connection, Node};
use futures_util::future::try_join_all;

use crate::exit::Exit;

/// The primaries that a session has written to.
pub struct Primaries {
    connection: Connection,
    replication_ids: RefCell<Vec<String>>,
}

impl Primaries {
    pub async fn new(connection: &Connection) -> anyhow::Result<Self> {
        let this = Self {
            connection: connection.clone(),
            replication_ids: RefCell::default(),
        };
        this.unchanged().await?;
        Ok(this)
    }

    /// The primaries as they are now. Fails if one has restarted or been replaced.
    pub async fn unchanged(&self) -> anyhow::Result<Vec<Node>> {
        // The connection polls any Sentinels by itself, and does without them while they are down.
        let nodes = match self.connection.is_cluster() {
            true => self.connection.primaries().await?,
            false => vec![self.connection.primary_of(0)],
        };
        let ids = try_join_all(nodes.iter().map(replication_id)).await?;
        let mut known = self.replication_ids.borrow_mut();
        if !known.iter().all(|id| ids.contains(id)) {
            let fault = "a Redis primary has restarted or been replaced, and may have lost writes";
            return Err(Exit::Unavailable.because(fault));
        }
        *known = ids;
        Ok(nodes)
    }

    /// Separated by spaces.
    pub fn replication_ids(&self) -> String {
        self.replication_ids.borrow().join(" ")
    }
}

async fn replication_id(node: &Node) -> anyhow::Result<String> {
    let info: String = node.query(cmd("INFO").arg("replication")).await?;
    let id = (info.lines()).find_map(|line| line.strip_prefix("master_replid:"));
    id.map(String::from).context("INFO has no master_replid")
}
