//! Fetches and parses `CACHEGUARD.FOLLOWERS`.

use std::collections::HashMap;
use std::time::Duration;

use cacheguard_client::Node;
use cacheguard_client::redis::{Value, cmd};

use crate::guard_info::take;

/// The server lets a follower's guards block while its lag plus its age is under this.
pub const LAG_LIMIT: Duration = Duration::from_millis(2500);

/// A follower's last heartbeat on one primary.
pub struct Heartbeat {
    pub name: String,
    pub lag: Duration,
    pub age: Duration,
}

impl Heartbeat {
    pub async fn fetch_all(node: &Node) -> anyhow::Result<Vec<Self>> {
        let listed: Vec<HashMap<String, Value>> =
            match node.query(&cmd("CACHEGUARD.FOLLOWERS")).await {
                // A module from before the command has no followers to show.
                Err(error) if error.to_string().contains("unknown command") => Vec::new(),
                listed => listed?,
            };
        let parse = |mut fields| {
            Ok(Self {
                name: String::from_utf8_lossy(&take::<Vec<u8>>(&mut fields, "name")?).into(),
                lag: Duration::from_millis(take(&mut fields, "lag-ms")?),
                age: Duration::from_millis(take(&mut fields, "age-ms")?),
            })
        };
        listed.into_iter().map(parse).collect()
    }

    pub fn is_caught_up(&self) -> bool {
        self.lag + self.age < LAG_LIMIT
    }
}
