//! Withholds free locks after a recovery, which may have lost a hold whose holder is still at work.

use std::time::Duration;

use crate::command::args::Options;
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::server::Server;
use crate::command::spec::Arg;
use crate::model::time::Millis;
use crate::node::requests::LockRequest;

pub const QUARANTINE: Arg = Arg::millis(0).option(
    "QUARANTINE",
    "Replaces the quarantine after a recovery: answers nil while this node has been a primary for less than this. 0 for none.",
);

/// When the default quarantine ends for this request, if it hasn't yet. A lost hold is taken to be
/// no longer than the one asked for.
#[inline]
pub fn ends_at<S: Server>(ctx: &CommandCtx<S>, request: &LockRequest) -> Option<Millis> {
    let recovery = ctx.node.last_recovery.filter(|_| request.quarantine)?;
    Some(recovery.at + request.ttl_ms.min(recovery.margin_ms)).filter(|&end| ctx.now() < end)
}

/// Fails during the default quarantine. The lock is free, and nil would mean "held".
pub fn require_over<S: Server>(ctx: &CommandCtx<S>, request: &LockRequest) -> CommandResult {
    ends_at(ctx, request).map_or(Ok(()), |end| {
        Err(Error::Quarantined {
            ms: end - ctx.now(),
        })
    })
}

/// Whether the caller's own `QUARANTINE` is still running.
pub fn is_asked_for<S: Server>(
    ctx: &CommandCtx<S>,
    options: &Options<S::Str>,
) -> CommandResult<bool> {
    let both = options.integer(&QUARANTINE)?.zip(ctx.node.primary_since);
    Ok(both.is_some_and(|(ms, since)| ctx.server.monotonic() < since + Duration::from_millis(ms)))
}
