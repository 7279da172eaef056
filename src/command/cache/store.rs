//! `CACHE.FILL`, `CACHE.ABSENT` and `CACHE.SET`. Their TTL options are in `lifetime.rs`.

use super::edit::{Edit, edit_entry, node_windows};
use super::lease::with_lease;
use super::lifetime::{self, END, EX, IDLE, JITTER, PX, STALE};
use super::purge::{TAGS, parse_tags};
use super::{VERSION, WRITE_KEY};
use crate::command::Command;
use crate::command::args::Args;
use crate::command::context::CommandCtx;
use crate::command::error::CommandResult;
use crate::command::guard::on_probe_found_row;
use crate::command::reply::send;
use crate::command::server::RedisStr;
use crate::command::server::Server;
use crate::command::spec::{Access, Arg, CommandSpec, TOKEN};
use crate::model::entry::{FillResult, StoreOptions};
use crate::model::time::NEVER;
use crate::model::token::Token;
use crate::node::apply_record::Event;
use crate::node::settings::{ABSENT_MS, LIFETIME_MS};

const VALUE: Arg = Arg::bytes("value");

fn parse_store<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    args: Args<S::Str>,
    lease: Option<Token>,
    found: bool,
) -> CommandResult<StoreOptions> {
    let options = args.options()?;
    let default = if found { &LIFETIME_MS } else { &ABSENT_MS };
    let version = options.integer(&VERSION)?;
    let tags = parse_tags(ctx, &options, lease)?;
    let purges = &ctx.node.purges;
    Ok(StoreOptions {
        is_purged: tags
            .as_ref()
            .is_some_and(|tags| purges.stale_until(tags.borrow()) != NEVER),
        settle_ends: tags
            .as_ref()
            .map(|tags| purges.settle_ends(tags.borrow()).collect())
            .unwrap_or_default(),
        tags,
        found,
        lifetime: lifetime::parse(&options, default, &mut ctx.node.rng)?,
        version,
        node_floor: node_windows(ctx, name).floor(version.is_some(), ctx.now()),
        margin_ends_at: ctx.node.margin_ends_at(),
    })
}

/// Without a value, the load found no row.
fn finish_load<S: Server>(
    ctx: &mut CommandCtx<S>,
    name: &S::Str,
    token: Token,
    value: Option<&S::Str>,
    options: Args<S::Str>,
) -> CommandResult {
    let store = parse_store(ctx, name, options, Some(token), value.is_some())?;
    let mut has_changed_silently = false;
    let filled = with_lease(ctx, name, token, |entry, old_value, now| {
        has_changed_silently =
            entry.is_trusted(now) && value.map(RedisStr::bytes) != Some(old_value);
        let filled = entry.fill(token, &store, now);
        let edit = match (filled, value) {
            (FillResult::Stored { .. }, Some(value)) => Edit::Value(Event::CacheFill, value),
            (FillResult::Stored { .. }, None) => Edit::State(Event::CacheAbsent),
            (FillResult::Refused, _) => Edit::State(Event::CacheAbort),
            (FillResult::NoLease, _) => Edit::Nothing,
        };
        (filled, edit)
    })?;
    let stats = &mut ctx.node.stats;
    match filled {
        FillResult::Stored { load_ms } => {
            stats.count_load(name.bytes(), load_ms, has_changed_silently)
        }
        FillResult::Refused | FillResult::NoLease => stats.count_refused_fill(name.bytes()),
    }
    let stored = matches!(filled, FillResult::Stored { .. });
    if filled != FillResult::NoLease
        && let Some(probe) = ctx
            .node
            .probes
            .end(token)
            .filter(|_| stored && value.is_some())
    {
        on_probe_found_row(ctx, &probe);
    }
    send(ctx.server, stored)
}

pub struct Fill;

impl Command for Fill {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.fill",
        summary: "Stores the value that a lease holder loaded, and wakes the waiters. The default lifetime is `cacheguard.lifetime-ms`.",
        reply: "1, or 0 if it is refused; the caller may still use its row.",
        complexity: "O(waiters)",
        access: Access::Allocates,
        args: &[
            WRITE_KEY, TOKEN, VALUE, END, STALE, JITTER, IDLE, VERSION, TAGS,
        ],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, token, value) = (
            args.next(&WRITE_KEY)?,
            args.integer(&TOKEN)?,
            args.next(&VALUE)?,
        );
        finish_load(ctx, name, token, Some(value), args)
    }
}

pub struct Absent;

impl Command for Absent {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.absent",
        summary: "Stores that a lease holder found no row, and wakes the waiters. The default lifetime is `cacheguard.absent-ms`.",
        reply: "1, or 0 if it is refused.",
        complexity: "O(waiters)",
        access: Access::Write,
        args: &[
            WRITE_KEY,
            TOKEN,
            Arg::either("lifetime", &[EX, PX]),
            VERSION,
            TAGS,
        ],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, token) = (args.next(&WRITE_KEY)?, args.integer(&TOKEN)?);
        finish_load(ctx, name, token, None, args)
    }
}

pub struct Set;

impl Command for Set {
    const SPEC: CommandSpec = CommandSpec {
        name: "cache.set",
        summary: "Stores a value without a lease, and voids all leases. The default lifetime is `cacheguard.lifetime-ms`.",
        reply: "1, or 0 under a write mark or a higher version floor.",
        complexity: "O(waiters)",
        access: Access::Allocates,
        args: &[WRITE_KEY, VALUE, END, STALE, JITTER, IDLE, VERSION, TAGS],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, value) = (args.next(&WRITE_KEY)?, args.next(&VALUE)?);
        let store = parse_store(ctx, name, args, None, true)?;
        let stored = edit_entry(ctx, name, |entry, _, now| {
            let stored = entry.set(&store, now);
            (
                stored,
                if stored {
                    Edit::Value(Event::CacheSet, value)
                } else {
                    Edit::Nothing
                },
            )
        })?;
        send(ctx.server, stored)
    }
}
