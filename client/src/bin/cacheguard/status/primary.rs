//! Reads all that one primary says of itself.

use cacheguard_client::Node;

use super::counters::{self, Info};
use super::prefixes::{self, Prefix};
use crate::followers::Heartbeat;

pub struct Figures {
    pub info: Info,
    pub prefixes: Vec<Prefix>,
    pub heartbeats: Vec<Heartbeat>,
}

impl Figures {
    pub async fn read(node: &Node) -> anyhow::Result<Self> {
        let info = counters::read(node).await?;
        let (prefixes, heartbeats) =
            tokio::try_join!(prefixes::read(node), Heartbeat::fetch_all(node))?;
        Ok(Self {
            info,
            prefixes,
            heartbeats,
        })
    }
}
