//! `CACHE.INFO` and `CACHE.STATS`.

use super::READ_KEY;
use super::edit::{entry_in, node_windows};
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::reply::{Reply, send, send_map};
use crate::command::server::{CachedEntry, Key, Server};
use crate::command::spec::{Access, CommandSpec};
use crate::command::{Command, blocking};
use crate::model::entry::EntryState;
use crate::model::stored::Stored;
use crate::model::time::{Millis, NEVER};
use crate::node::prefixes::Counter;

pub struct Info;

impl Command for Info {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.info",
        summary: "Describes an entry.",
        reply: "A map of `state`, `bytes`, `fresh-ms`, `ttl-ms`, `lease-ms`, `writers`, `backoff-ms`, `settle-ms`, \
                `version` and `waiters`; nil if the key is missing and has no settle window or version floor.",
        complexity: "O(1)",
        access: Access::Read,
        args: &[READ_KEY],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&READ_KEY)?;
        let (key, now) = (ctx.server.read(name), ctx.now());
        let window = node_windows(ctx, name).own();
        if !key.exists() && window.ends_at() <= now {
            return send(ctx.server, Reply::Nil);
        }
        let CachedEntry {
            mut entry,
            value,
            plain,
        } = entry_in(ctx, &key)?.unwrap_or_default();
        entry.drop_ended(now);
        let left = |until: Option<Millis>| match until {
            Some(NEVER) => Reply::Integer(-1),
            _ => until.map(|until| until.saturating_sub(now)).into(),
        };
        let (content, lease) = (entry.content(now), entry.live_lease(now));
        let state = match entry.state(false, now) {
            _ if plain => "plain",
            EntryState::Writing { .. } => "writing",
            EntryState::Fresh { .. } => "fresh",
            EntryState::Stale => "stale",
            EntryState::Absent => "absent",
            EntryState::Nothing if entry.backoff_until(now).is_some() => "backoff",
            EntryState::Nothing if lease.is_some() => "loading",
            EntryState::Nothing => "empty",
        };
        let fields = [
            ("state", state.into()),
            ("bytes", entry.has_value().then_some(value.len()).into()),
            (
                "fresh-ms",
                left(content.map(|content| content.fresh_until())),
            ),
            ("ttl-ms", left(content.map(|content| content.gone_at()))),
            ("lease-ms", left(lease.map(|lease| lease.until))),
            ("writers", entry.marks(now).count().into()),
            ("backoff-ms", left(entry.backoff_until(now))),
            (
                "settle-ms",
                left(entry.settle_until(now).max(window.settle_until(now))),
            ),
            (
                "version",
                entry.lowest_version().max(window.floor(now)).into(),
            ),
            ("waiters", blocking::waiters_on(ctx, name).into()),
        ];
        send_map(ctx.server, &fields)
    }
}

pub struct Stats;

impl Command for Stats {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.stats",
        summary: "Lists this node's counters for each key prefix: the bytes before the first colon, up to 32 of them.",
        reply: "An array of maps of `prefix`, `hits`, `loads`, `load-ms`, `blocked`, `refused-fills` and \
                `silent-changes`. It has up to 256 prefixes, and a nil one for the rest.",
        complexity: "O(prefixes)",
        access: Access::Read,
        args: &[],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, _: Args<S::Str>) -> CommandResult {
        let prefixes = &ctx.node.stats.prefixes;
        ctx.server.reply(Reply::Array(prefixes.iter().count()));
        prefixes.iter().try_for_each(|(prefix, counters)| {
            let counters = Counter::NAMES.into_iter().zip(counters.map(Reply::from));
            let prefix = ("prefix", prefix.map(Reply::Bytes).into());
            send_map(
                ctx.server,
                &Vec::from_iter([prefix].into_iter().chain(counters)),
            )
        })
    }
}
