//! Tells a planned failover, which loses nothing, from any other promotion, which is a recovery.
//!
//! | promotion by | why nothing is lost | why the old primary takes no more |
//! |---|---|---|
//! | `FAILOVER` | its `PSYNC` names an offset that we have reached | it is a replica already |
//! | `CLUSTER FAILOVER` | the server waits for the paused primary's offset | we see it step down |
//! | `CACHEGUARD.HANDOVER` | the operator says so | the operator says so |
//!
//! If the old primary's pause ends before it is known to have stepped down, the recovery comes then.

use std::mem;
use std::time::Duration;

use super::args::Args;
use super::context::CommandCtx;
use super::error::{CommandResult, Error};
use super::reply::{Reply, send};
use super::server::{Peer, Server};
use super::spec::{Access, Arg, CommandSpec};
use super::{Command, recovery};
use crate::model::recovery::Cause;
use crate::model::stored::Format;
use crate::node::handover::{Dataset, Handover, Pause};

/// A forced failover may still be under way this long after it was asked for.
const FORCED_ATTEMPT: Duration = Duration::from_secs(10);

/// Shown the first words of each command that a replica receives, before any check on it.
pub fn on_command<S: Server>(ctx: &mut CommandCtx<S>, words: &[&[u8]]) {
    let (server, handover) = (ctx.server, &mut ctx.node.handover);
    let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    handover.is_lossless = false;
    match *words {
        [psync, _, wanted, failover] if is(psync, "PSYNC") && is(failover, "FAILOVER") => {
            // It asks for the first byte that it lacks. After `FORCE`, we may lack earlier ones.
            let wanted = str::from_utf8(wanted)
                .ok()
                .and_then(|text| text.parse().ok());
            handover.is_lossless = wanted == Some(server.replication_offset() + 1);
        }
        [cluster, failover, ref options @ ..]
            if is(cluster, "CLUSTER") && is(failover, "FAILOVER") =>
        {
            let now = server.monotonic();
            if !options.is_empty() {
                handover.forced_at = Some(now);
            }
            let may_be_forced = handover
                .forced_at
                .is_some_and(|at| now < at + FORCED_ATTEMPT);
            let primary = server
                .cluster_primary()
                .filter(|id| !may_be_forced && server.cluster_peer(id) == Peer::Primary);
            // The primary asks for a pause of twice the timeout, but lifts it at the timeout. A
            // repeated command may never reach it, and so extends nothing.
            let running = handover.pause.map(|pause| pause.until);
            let until = running
                .filter(|&until| now < until)
                .unwrap_or(now + server.cluster_failover_timeout() * 9 / 10);
            handover.pause = primary.map(|id| Pause {
                until,
                primary: Some(id),
            });
        }
        _ => {}
    }
}

/// Shown the format of each record that the primary sends.
pub fn on_record<S: Server>(ctx: &mut CommandCtx<S>, format: Format) {
    let dataset = &mut ctx.node.handover.dataset;
    if *dataset != Dataset::FromOlderRelease {
        return;
    }
    if format < Format::CURRENT {
        *dataset = Dataset::Whole;
    } else {
        *dataset = Dataset::MayLackWrites;
        ctx.server.warn(
            "this replica resumed from the files of an older release, which may have skipped its \
             primary's writes: restart it without its RDB, or its promotion will be a recovery",
        );
    }
}

/// Whether the promotion that is happening now has lost nothing.
pub fn is_lossless<S: Server>(ctx: &mut CommandCtx<S>) -> bool {
    let Handover {
        is_lossless,
        pause,
        dataset,
        ..
    } = mem::take(&mut ctx.node.handover);
    if dataset == Dataset::MayLackWrites {
        return false;
    }
    let now = ctx.server.monotonic();
    ctx.node.handover.pause = pause.filter(|pause| {
        // While the primary is not failing, only the manual failover can win an election.
        let is_failing = |id| ctx.server.cluster_peer(&id) == Peer::Failing;
        !is_lossless && now < pause.until && !pause.primary.is_some_and(is_failing)
    });
    is_lossless || ctx.node.handover.pause.is_some()
}

/// After a promotion: looks whether the old primary has stepped down, or may be writing again.
pub fn on_cron<S: Server>(ctx: &mut CommandCtx<S>) {
    let Some(pause) = ctx.node.handover.pause.filter(|_| ctx.node.is_primary()) else {
        return;
    };
    if pause
        .primary
        .is_some_and(|id| ctx.server.cluster_peer(&id) == Peer::Replica)
    {
        ctx.node.handover.pause = None;
    } else if ctx.server.monotonic() >= pause.until {
        ctx.node.handover.pause = None;
        recovery::recover(
            ctx,
            Cause::Promotion,
            "a planned failover whose old primary was not seen to step down",
        );
    }
}

const BEGIN: Arg = Arg::integer("ms", 1..=600_000).option(
    "BEGIN",
    "States that this replica has all of its primary's writes, and that the primary takes none for longer than this.",
);
const END: Arg = Arg::flag(
    "END",
    "States that the old primary is now a replica; on a node that was not promoted, withdraws `BEGIN`.",
);

pub struct HandOver;

impl Command for HandOver {
    const SPEC: CommandSpec = CommandSpec {
        name: "cacheguard.handover",
        summary: "Makes this replica's promotion no recovery, if it and `END` both come within the time. `cacheguard failover` sends it.",
        reply: "OK for `BEGIN`. For `END`, 1 if a handover was pending, else 0.",
        complexity: "O(1)",
        access: Access::Admin,
        args: &[Arg::either("step", &[BEGIN, END])],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, args: Args<S::Str>) -> CommandResult {
        let options = args.options()?;
        let Some(ms) = options.integer(&BEGIN)? else {
            options
                .has(&END)
                .then_some(())
                .ok_or(Error::Missing("BEGIN or END"))?;
            on_cron(ctx);
            let pending = ctx.node.handover.pause.take();
            return send(
                ctx.server,
                pending.is_some_and(|pause| ctx.server.monotonic() < pause.until),
            );
        };
        if ctx.node.is_primary() {
            return Err(Error::NotAReplica);
        }
        let until = ctx.server.monotonic() + Duration::from_millis(ms);
        ctx.node.handover.pause = Some(Pause {
            until,
            primary: None,
        });
        send(ctx.server, Reply::Ok)
    }
}
