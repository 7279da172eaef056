//! `--retire`: removes what Redis and the database keep for a follower that has stopped for good.

use cacheguard_client::redis::cmd;
use cacheguard_client::{Connection, Request};

use super::checkpoint::Checkpoints;
use super::config::Config;
use super::source::{Database, with_timeout};
use super::{Log, guards};
use crate::exit::Exit;
use crate::followers::{Heartbeat, LAG_LIMIT};
use crate::guard_info::GuardInfo;
use crate::pipeline;

pub async fn run<D: Database>(
    config: &Config,
    connection: &Connection,
    log: Log,
) -> anyhow::Result<()> {
    let (name, nodes) = (&config.name, connection.primaries().await?);
    for node in &nodes {
        let heartbeats = Heartbeat::fetch_all(node).await?;
        if (heartbeats.iter()).any(|last| last.name == *name && last.age < LAG_LIMIT) {
            let fault = format!("the follower {name} is running: stop it, and wait 3 s");
            return Err(Exit::Failed.because(fault));
        }
    }
    for guard in config.guards() {
        let mut filters = guards::filters(&guard.filter, guard.shard_by.is_some())?;
        let mut infos = GuardInfo::fetch(connection, &filters).await?.into_iter();
        filters.retain(|_| {
            (infos.next().flatten()).is_some_and(|i| i.follower.as_ref() == Some(name))
        });
        // Only `ARM` unties, and the guard has missed every row since the follower stopped.
        let untie = |filter| Request::keyed("GUARD.ARM", filter).arg(("NOFOLLOWER", "MINITEMS", 0));
        let unties: Vec<_> = filters.iter().map(untie).collect();
        let disarms: Vec<_> = filters.iter().map(|f| guards::disarm_request(f)).collect();
        let untied = pipeline::run(connection, &unties).await;
        pipeline::run(connection, &disarms).await?;
        untied?;
        if !filters.is_empty() {
            let filter = &guard.filter;
            log.write(format!(
                "the guard {filter} is disarmed until `cacheguard load` is run"
            ));
        }
    }
    let (checkpoints, _) = Checkpoints::open(connection, name, nodes.clone()).await?;
    checkpoints.delete().await?;
    for node in &nodes {
        let mut retire = cmd("CACHEGUARD.HEARTBEAT");
        node.query::<()>(retire.arg((name, 0, "RETIRE"))).await?;
    }
    with_timeout(async { D::connect(config).await?.retire(log).await }).await?;
    log.write(format!("the follower {name} is retired"));
    Ok(())
}
