//! `GUARD.INFO`.

use super::READ_FILTER;
use crate::command::Command;
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::reply::{Reply, send, send_map};
use crate::command::server::{Key, Server};
use crate::command::spec::{Access, CommandSpec};
use crate::model::filter::Layout;
use crate::model::guard::{Guard, State};

pub struct Info;

impl Command for Info {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.info",
        summary: "Tells whether a guard is blocking and why not, how full it is, and whether a rebuild is due.",
        reply: "A map of `kind`, `layout`, `state`, `blocking`, `reason`, `keep`, `items`, `capacity`, `bytes`, \
                `layers`, `error`, `estimated-error`, `fill`, `rebuild-due`, `rebuilding`, `rebuild-items` and `follower`; \
                nil if the filter is missing.",
        complexity: "O(layers)",
        access: Access::Read,
        args: &[READ_FILTER],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let mut key = ctx.server.read(args.next(&READ_FILTER)?);
        let Some(guard) = key.get::<Guard>()? else {
            return send(ctx.server, Reply::Nil);
        };
        let (filter, state) = (&guard.filter, guard.state());
        let (kind, layout) = match filter.plan().layout {
            Layout::Blocked => ("bloom", "blocked"),
            Layout::Compact => ("bloom", "compact"),
            Layout::Cuckoo => ("cuckoo", "packed"),
        };
        let blocking = super::is_blocking(ctx, guard);
        let is_behind = state.blocks(ctx.node.is_primary());
        let reason = if is_behind {
            "its follower is down or behind"
        } else {
            why_not_blocking(state)
        };
        let rebuild_items = guard.rebuild.as_ref().map(|rebuild| rebuild.filter.items());
        let fields = [
            ("kind", kind.into()),
            ("layout", layout.into()),
            (
                "state",
                if state.is_armed() {
                    "armed"
                } else {
                    "disarmed"
                }
                .into(),
            ),
            ("blocking", blocking.into()),
            ("reason", (!blocking).then_some(reason).into()),
            ("keep", (state == State::Kept).into()),
            ("items", filter.items().into()),
            ("capacity", filter.capacity().into()),
            ("bytes", filter.bytes().into()),
            ("layers", filter.layers().into()),
            ("error", Reply::Decimal(filter.plan().error)),
            ("estimated-error", Reply::Decimal(filter.estimated_error())),
            (
                "fill",
                Reply::Decimal(filter.items() as f64 / filter.capacity() as f64),
            ),
            ("rebuild-due", guard.is_rebuild_due().into()),
            ("rebuilding", rebuild_items.is_some().into()),
            ("rebuild-items", rebuild_items.into()),
            (
                "follower",
                guard.follower.as_deref().map(Reply::Bytes).into(),
            ),
        ];
        send_map(ctx.server, &fields)
    }
}

pub fn why_not_blocking(state: State) -> &'static str {
    match state {
        State::Armed | State::Kept => "replica",
        State::NeverArmed => "never armed",
        State::Disarmed => "disarmed by GUARD.DISARM",
        State::RefusedAnAdd => "an add was refused",
        State::Recovered => "recovery",
        State::Incomplete => "disarmed until it is rebuilt",
        State::MissedARow => "a row was missing",
        State::Restored => "restored from an old dump",
    }
}
