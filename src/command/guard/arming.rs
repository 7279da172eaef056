//! `GUARD.ARM` and `GUARD.DISARM`.

use super::followers::{FOLLOWER, set_follower};
use super::info::why_not_blocking;
use super::{WRITE_FILTER, change_guard};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::reply::{Reply, send};
use crate::command::server::{Key, Server};
use crate::command::spec::{Access, Arg, CommandSpec, TOKEN};
use crate::model::guard::{Guard, GuardChange, State};
use crate::model::recovery::Cause;
use crate::node::apply_record::Event;

const SWAP_IN: Arg = TOKEN.option("TOKEN", "Swaps that rebuild in first, atomically.");
const MINITEMS: Arg = Arg::integer("n", 0..=i64::MAX as u64)
    .option("MINITEMS", "Refuses a filter with fewer items. Default 1.");
const KEEP: Arg = Arg::flag(
    "KEEP",
    "For a set that doesn't change: blocks on replicas and after recoveries too.",
);
const NOFOLLOWER: Arg = Arg::flag(
    "NOFOLLOWER",
    "Unties it from its follower. Applications must add its items from now on.",
);
const REBUILD: Arg = Arg::flag(
    "REBUILD",
    "It lacks items: marks it as due for a rebuild, and voids one in progress.",
);

/// For a guard that relies on applications' adds, some of which may still be going to the primary
/// that this node replaced.
pub fn require_margin_over<S: Server>(ctx: &CommandCtx<S>) -> CommandResult {
    let promotion = ctx
        .node
        .last_recovery
        .filter(|recovery| recovery.cause == Cause::Promotion);
    match promotion.map_or(0, |recovery| {
        recovery.margin_ends_at().saturating_sub(ctx.now())
    }) {
        0 => Ok(()),
        ms => Err(Error::InMargin { ms }),
    }
}

pub struct Arm;

impl Command for Arm {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.arm",
        summary: "States that a filter holds every existing row, so that it may block.",
        reply: "Its item count. `NOFILTER` if it is missing; `NOREBUILD` if the token is void; `TRYAGAIN` within a promotion's margin.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[
            WRITE_FILTER,
            SWAP_IN,
            MINITEMS,
            KEEP,
            Arg::either("feed", &[FOLLOWER, NOFOLLOWER]),
        ],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_FILTER)?;
        let options = args.options()?;
        let (token, min) = (
            options.integer(&SWAP_IN)?,
            options.integer(&MINITEMS)?.unwrap_or(1),
        );
        let (follower, unties) = (options.bytes(&FOLLOWER)?, options.has(&NOFOLLOWER));
        let state = if options.has(&KEEP) {
            State::Kept
        } else {
            State::Armed
        };

        let mut key = ctx.server.write(name);
        let missing = if token.is_some() {
            Error::NoRebuild
        } else {
            Error::NoFilter
        };
        let guard = key.get::<Guard>()?.ok_or(missing)?;
        let (items, change) = match token {
            Some(token) => {
                let items = guard.rebuilding(token).ok_or(Error::NoRebuild)?.items();
                if state != State::Kept && guard.rebuild.as_ref().is_some_and(|it| it.keep_only) {
                    return Err(Error::KeepOnly);
                }
                (items, Some(GuardChange::SwapIn(state)))
            }
            None => (
                guard.filter.items(),
                (guard.state() != state).then_some(GuardChange::Become(state)),
            ),
        };
        if follower.is_some() {
            require_follower_may_arm(guard.state(), token.is_some())?;
        } else if state != State::Kept && (unties || guard.follower.is_none()) {
            require_margin_over(ctx)?;
        }
        if items < min {
            return Err(Error::TooFewItems { items, min });
        }
        drop(key);
        if follower.is_some() || unties {
            set_follower(ctx, name, follower)?;
        }
        if let Some(change) = change {
            change_guard(ctx, ctx.server.write(name), name, change, Event::GuardArm)?;
        }
        send(ctx.server, items)
    }
}

/// A follower can't undo `GUARD.DISARM`. Without a rebuild, it may arm only after a recovery.
fn require_follower_may_arm(state: State, has_rebuilt: bool) -> CommandResult {
    let may_arm =
        state != State::Disarmed && (has_rebuilt || state.is_armed() || state == State::Recovered);
    may_arm
        .then_some(())
        .ok_or_else(|| Error::NotForFollower(why_not_blocking(state)))
}

pub struct Disarm;

impl Command for Disarm {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.disarm",
        summary: "Makes a guard let every lookup through. Without `REBUILD`, its follower leaves it so.",
        reply: "OK.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[WRITE_FILTER, REBUILD],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_FILTER)?;
        let lacks_items = args.options()?.has(&REBUILD);
        let mut key = ctx.server.write(name);
        if let Some(guard) = key.get::<Guard>()? {
            let was_armed = guard.state().is_armed();
            let change = match guard.state() {
                State::Disarmed => {
                    (lacks_items && guard.rebuild.is_some()).then_some(GuardChange::VoidRebuild)
                }
                _ if lacks_items => Some(GuardChange::Become(State::Incomplete)),
                // Any other reason would have its follower arm it again.
                _ => (was_armed || guard.follower.is_some())
                    .then_some(GuardChange::Become(State::Disarmed)),
            };
            ctx.node.stats.disarms += u64::from(was_armed);
            if let Some(change) = change {
                change_guard(ctx, key, name, change, Event::GuardDisarm)?;
            }
        }
        send(ctx.server, Reply::Ok)
    }
}
