//! A failover under Sentinel, which by itself promotes a replica while the primary takes writes.
//!
//! 1. Pause the primary's writes, and wait until each replica that might be chosen has them all.
//! 2. Say so to those replicas, with `CACHEGUARD.HANDOVER BEGIN`.
//! 3. Have a Sentinel promote one.
//! 4. Make the old primary its replica, send `HANDOVER END`, and lift the pause.
//!
//! If this process dies, the pause outlasts the handover, and a promotion without `END` becomes an
//! ordinary recovery. The pause is lifted early only on a replica, or on a primary that is surely
//! not being replaced.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use cacheguard_client::redis::{Cmd, cmd};
use cacheguard_client::{Error, Node};
use futures_util::future::{join_all, try_join_all};
use tokio::time::Instant;

use super::info::{Info, Replica};
use super::sentinels::{Sentinels, View};
use super::{Candidate, poll};

/// By how much the pause outlasts the handover, at least.
const PAUSE_MARGIN: Duration = Duration::from_secs(1);

struct Failover<'a> {
    sentinels: Sentinels<'a>,
    /// The view, from before the pause, of the Sentinel that is to promote.
    leader: View<'a>,
    primary: &'a Node,
    run_id: String,
    candidates: Vec<Candidate>,
    wait: Duration,
    /// Whether `HANDOVER BEGIN` may have reached a candidate.
    has_begun: bool,
}

pub async fn fail_over(
    sentinels: Sentinels<'_>,
    primary: &Node,
    wait: Duration,
) -> anyhow::Result<Candidate> {
    let planned = Failover::plan(sentinels, primary, wait).await;
    let mut failover = planned.context("nothing was changed")?;
    match failover.promote().await {
        Ok(promoted) => failover.finish(promoted).await,
        Err(error) if failover.call_off().await => {
            Err(error.context(format!("{primary} is still the primary")))
        }
        Err(error) => Err(error.context(failover.left_paused())),
    }
}

impl<'a> Failover<'a> {
    /// Checks all that can be checked without a pause.
    async fn plan(
        sentinels: Sentinels<'a>,
        primary: &'a Node,
        wait: Duration,
    ) -> anyhow::Result<Self> {
        let leader = sentinels.any_view().await?;
        let info = Info::fetch(primary).await?;
        let mut failover = Self {
            sentinels,
            leader,
            primary,
            run_id: info.text("run_id").into(),
            candidates: Vec::new(),
            wait,
            has_begun: false,
        };
        ensure!(
            info.is_primary() && failover.sentinels_are_at_rest().await,
            "another failover is under way"
        );
        failover.candidates = failover.find_candidates(&info).await?;
        ensure!(
            !failover.candidates.is_empty(),
            "Sentinel knows no replica of {primary} that it may promote"
        );
        failover.catch_up(wait).await?;
        Ok(failover)
    }

    /// Every replica that Sentinel might choose. It compares offsets that are seconds old, so it may
    /// well choose one that lags.
    async fn find_candidates(&self, primary: &Info) -> anyhow::Result<Vec<Candidate>> {
        let known = self.sentinels.replicas(self.leader.sentinel, self.primary);
        let known = known.await?;
        let is_known = |node: &Node| known.iter().any(|(k, _)| k.to_string() == node.to_string());
        let mut candidates = Vec::new();
        for (node, _) in known.iter().filter(|(_, is_eligible)| *is_eligible) {
            candidates.push(Candidate::of(&Info::fetch(node).await?)?);
        }
        // It may find a new replica at any moment, and doesn't list one with `replica-announced no`.
        for replica in primary.replicas().iter().filter(|r| !is_known(&r.node)) {
            let info = Info::fetch(&replica.node).await?;
            if info.text("slave_priority") != "0" {
                candidates.push(Candidate::of(&info)?);
            }
        }
        Ok(candidates)
    }

    /// Steps 1 to 3.
    async fn promote(&mut self) -> anyhow::Result<Replica> {
        let pause = self.pause().as_millis() as u64;
        let paused_until = Instant::now() + self.pause();
        let order = command(&["CLIENT", "PAUSE", &pause.to_string(), "WRITE"]);
        self.primary.query::<()>(&order).await?;
        // The pause holds up the Sentinels' pings too, and they must not take the primary for dead.
        self.catch_up(self.wait.min(self.leader.down_after / 2))
            .await?;

        self.has_begun = true;
        let handover = self.wait.as_millis().to_string();
        let begin = command(&["CACHEGUARD.HANDOVER", "BEGIN", &handover]);
        try_join_all(self.nodes().map(|node| node.query::<()>(&begin))).await?;
        ensure!(
            Instant::now() + self.wait + PAUSE_MARGIN <= paused_until,
            "the replicas were too slow to answer"
        );

        match self.sentinels.ask(self.leader.sentinel, "FAILOVER").await {
            // Without a reply, the order may well have arrived.
            Ok(()) | Err(Error::NoReply { .. }) => {}
            Err(error) => return Err(anyhow!(error).context("Sentinel did not start a failover")),
        }
        let promoted = poll::until(self.wait, async || {
            let views = self.sentinels.views().await.into_iter();
            let mut named = views.map(|view| view.primary);
            named.find(|primary| *primary != self.leader.primary)
        });
        let (host, port) = (promoted.await).context("Sentinel promoted no replica in time")?;
        Ok(Replica::new(self.primary, &host, port))
    }

    /// Step 4.
    async fn finish(mut self, promoted: Replica) -> anyhow::Result<Candidate> {
        let (old, new) = (self.primary, promoted.node.to_string());
        let demoted = self.demote(&promoted).await;
        let old_info = demoted.with_context(|| {
            format!(
                "{new} is promoted, which will be a recovery; {}",
                self.left_paused()
            )
        })?;
        // A restart lifts the pause. Then the handover must run out, and be a recovery.
        let was_paused = old_info.text("run_id") == self.run_id;
        let ended = match was_paused {
            true => self.end_handovers().await,
            false => Vec::new(),
        };
        let released = self.release_clients().await;
        let index = self.nodes().position(|node| node.to_string() == new);
        let outcome = match index {
            _ if !was_paused => Err(anyhow!("{old} restarted meanwhile")),
            Some(index) => ended[index].clone().map(|()| index).map_err(Into::into),
            None => Err(anyhow!("Sentinel had not listed it as a candidate")),
        };
        let index = outcome
            .with_context(|| format!("{new} is the primary now, but expect a recovery there"))?;
        released
            .with_context(|| format!("{new} is the primary now, but {old} kept its clients"))?;
        Ok(self.candidates.swap_remove(index))
    }

    async fn demote(&self, promoted: &Replica) -> cacheguard_client::Result<Info> {
        let port = promoted.port.to_string();
        self.send(self.primary, &["REPLICAOF", &promoted.host, &port])
            .await?;
        poll::retrying(self.wait, || Info::fetch(self.primary)).await
    }

    /// Closes the old primary's clients, so that they ask a Sentinel again.
    async fn release_clients(&self) -> cacheguard_client::Result<()> {
        for kind in ["normal", "pubsub"] {
            self.send(self.primary, &["CLIENT", "KILL", "TYPE", kind])
                .await?;
        }
        self.send(self.primary, &["CLIENT", "UNPAUSE"]).await?;
        // As Sentinel does after `REPLICAOF`. It fails on a server without a config file.
        let _ = self.send(self.primary, &["CONFIG", "REWRITE"]).await;
        Ok(())
    }

    /// Lets the primary take writes again, if it surely stays the primary.
    async fn call_off(&self) -> bool {
        if self.has_begun {
            // On a promoted node, `END` would claim that the old primary is a replica.
            let is_cancelled = self.nothing_is_promoted().await
                && self.end_handovers().await.iter().all(has_no_handover)
                && self.nothing_is_promoted().await;
            if !is_cancelled {
                return false;
            }
        } else if !self.sentinels_are_at_rest().await {
            return false;
        }
        let unpaused = self.send(self.primary, &["CLIENT", "UNPAUSE"]).await;
        // A user who may not pause has paused nothing.
        unpaused.is_ok() || !self.has_begun && unpaused.is_err_and(|e| !e.is_transient())
    }

    async fn nothing_is_promoted(&self) -> bool {
        let is_replica = async |node| Info::fetch(node).await.is_ok_and(|info| !info.is_primary());
        // A silent leader may be about to promote one.
        let leader = Sentinels {
            nodes: std::slice::from_ref(self.leader.sentinel),
            ..self.sentinels
        };
        !leader.views().await.is_empty()
            && self.sentinels_are_at_rest().await
            && !join_all(self.nodes().map(is_replica))
                .await
                .contains(&false)
    }

    async fn sentinels_are_at_rest(&self) -> bool {
        let at_rest = |view: &View| !view.is_failing_over && view.primary == self.leader.primary;
        self.sentinels.views().await.iter().all(at_rest)
    }

    /// Waits until every candidate has what the primary has written so far.
    async fn catch_up(&self, limit: Duration) -> anyhow::Result<()> {
        let primary = Info::fetch(self.primary).await?;
        let catch_up = async |node: &Node| {
            let probe = async || {
                let info = Info::fetch(node).await.ok()?;
                info.has_caught_up_with(&primary).then_some(())
            };
            match poll::until(limit, probe).await {
                Some(()) => Ok(()),
                None => bail!(
                    "{node} did not catch up in time, and Sentinel might choose it; \
                     try again, or set its replica-priority to 0"
                ),
            }
        };
        try_join_all(self.nodes().map(catch_up)).await.map(drop)
    }

    /// Completes the handover on a promoted candidate, and cancels it on the others.
    async fn end_handovers(&self) -> Vec<cacheguard_client::Result<()>> {
        let end = |node| self.send(node, &["CACHEGUARD.HANDOVER", "END"]);
        join_all(self.nodes().map(end)).await
    }

    /// Retries, since Sentinel closes the clients of each server that it reconfigures.
    async fn send(&self, node: &Node, words: &[&str]) -> cacheguard_client::Result<()> {
        let command = command(words);
        poll::retrying(self.wait, || node.query(&command)).await
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.candidates.iter().map(|candidate| &candidate.node)
    }

    /// Time to catch up, and then for the handover.
    fn pause(&self) -> Duration {
        2 * self.wait + PAUSE_MARGIN
    }

    fn left_paused(&self) -> String {
        let (primary, pause) = (self.primary, humantime::format_duration(self.pause()));
        format!("{primary} may be replaced, so its writes stay paused for up to {pause}")
    }
}

/// After `END`. A node that refuses the command has refused `BEGIN` too.
fn has_no_handover(ended: &cacheguard_client::Result<()>) -> bool {
    !ended.as_ref().is_err_and(Error::is_transient)
}

fn command(words: &[&str]) -> Cmd {
    let mut command = cmd(words[0]);
    command.arg(&words[1..]);
    command
}
