//! A failover by the server's own `FAILOVER` or `CLUSTER FAILOVER`. Both pause the primary until
//! the replica has everything, and the module recognises them. Neither is ever forced.

use std::time::Duration;

use anyhow::{Context, bail};
use cacheguard_client::Node;
use cacheguard_client::redis::cmd;

use super::info::{Info, Replica};
use super::{Candidate, poll};
use crate::exit::Exit;

pub async fn fail_over(
    primary: &Node,
    to: Option<&str>,
    is_cluster: bool,
    wait: Duration,
) -> anyhow::Result<Candidate> {
    let replica = choose(primary, to).await?;
    let candidate = Candidate::of(&Info::fetch(&replica.node).await?)?;
    if is_cluster {
        in_cluster(primary, &replica.node, wait).await?;
    } else {
        standalone(primary, &replica, wait).await?;
    }
    Ok(candidate)
}

async fn choose(primary: &Node, to: Option<&str>) -> anyhow::Result<Replica> {
    let info = Info::fetch(primary).await?;
    info.require_primary()?;
    let mut replicas = info.replicas();
    let names: Vec<_> = replicas.iter().map(|r| r.node.to_string()).collect();
    if names.is_empty() {
        bail!("{primary} has no replica online");
    }
    let chosen = names.iter().position(|name| to.is_none_or(|to| to == name));
    chosen.map(|index| replicas.remove(index)).ok_or_else(|| {
        let names = names.join(", ");
        Exit::Usage.because(format!("--to must be a replica of {primary}: {names}"))
    })
}

async fn standalone(primary: &Node, replica: &Replica, wait: Duration) -> anyhow::Result<()> {
    let mut order = cmd("FAILOVER");
    order.arg("TO").arg(&replica.host).arg(replica.port);
    order.arg("TIMEOUT").arg(wait.as_millis() as u64);
    primary.query::<()>(&order).await?;
    // `TIMEOUT` covers only the catching up, not the swap of roles.
    let ended = poll::until(2 * wait, async || {
        let info = Info::fetch(primary).await.ok()?;
        (info.text("master_failover_state") == "no-failover").then_some(info)
    });
    let replica = &replica.node;
    let info = ended.await.with_context(|| {
        format!(
            "{primary} is still failing over, and takes no writes; \
             if {replica} is down or still a replica, send FAILOVER ABORT to {primary}"
        )
    })?;
    if info.is_primary() {
        bail!("{primary} is still the primary: {replica} did not catch up in time, or refused it");
    }
    Ok(())
}

async fn in_cluster(primary: &Node, replica: &Node, wait: Duration) -> anyhow::Result<()> {
    let old_id: String = primary.query(cmd("CLUSTER").arg("MYID")).await?;
    replica.query::<()>(cmd("CLUSTER").arg("FAILOVER")).await?;
    let promoted = poll::until(wait, async || {
        Info::fetch(replica).await.ok().filter(Info::is_primary)
    });
    promoted.await.with_context(|| {
        format!("{replica} was not promoted in time; the cluster gives an attempt up by itself")
    })?;
    // Until the new primary has seen this, the module may yet count a recovery.
    let stepped_down = poll::until(wait, async || {
        let nodes: String = replica.query(cmd("CLUSTER").arg("NODES")).await.ok()?;
        let line = nodes.lines().find(|line| line.starts_with(&old_id))?;
        line.split(' ').nth(2)?.contains("slave").then_some(())
    });
    stepped_down.await.with_context(|| {
        format!("{replica} is promoted, but {primary} has not stepped down; expect a recovery")
    })
}
