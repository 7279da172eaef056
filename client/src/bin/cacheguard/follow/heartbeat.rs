//! Tells each primary how far the follower is behind. Its guards block only while that is little.

use std::convert::Infallible;
use std::time::Duration;

use cacheguard_client::Node;
use cacheguard_client::redis::cmd;
use futures_util::future::try_join_all;

use super::session::Shared;
use crate::followers::{Heartbeat, LAG_LIMIT};

const EVERY: Duration = Duration::from_millis(250);

/// Runs until a primary may have lost writes. Such a one must hear nothing from this session.
pub async fn send(shared: &Shared<'_>) -> anyhow::Result<Infallible> {
    let mut log = shared.log.without_repeats();
    loop {
        let nodes = shared.primaries.unchanged().await?;
        let sent = try_join_all(nodes.iter().map(|node| send_to(node, shared))).await;
        shared.is_heard.set(sent.is_ok());
        // Invalidating goes on, as with an older module or an ACL that lacks the command.
        if let Err(error) = sent {
            log.write(format!(
                "no guard is kept until a heartbeat is accepted: {error:#}"
            ));
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn send_to(node: &Node, shared: &Shared<'_>) -> anyhow::Result<()> {
    let name = &shared.config.name;
    let lag = shared.lag.borrow().get();
    if lag >= LAG_LIMIT {
        // A follower of the same name may be running beside this one, or have just stopped.
        let others = Heartbeat::fetch_all(node).await?;
        if (others.iter()).any(|other| other.name == *name && other.is_caught_up()) {
            return Ok(());
        }
    }
    let mut heartbeat = cmd("CACHEGUARD.HEARTBEAT");
    heartbeat.arg((name, lag.as_millis() as u64));
    Ok(node.query(&heartbeat).await?)
}
