//! `GUARD.CREATE`, `GUARD.REBUILD` and `GUARD.CANCEL`.

use super::arming::require_margin_over;
use super::followers::{FOLLOWER, set_follower};
use super::{DEFAULT_PLAN, WRITE_FILTER, change_guard, create_guard, new_filter};
use crate::command::Command;
use crate::command::args::{Args, Options};
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::reply::send;
use crate::command::server::{Key, RedisStr, Server};
use crate::command::spec::{Access, Arg, CommandSpec, TOKEN};
use crate::model::filter::{self, Layout, Plan};
use crate::model::guard::{self, Guard, GuardChange, State};
use crate::node::apply_record::Event;

const BLOOM: Arg = Arg::flag("BLOOM", "The default kind. It can't delete.");
const CUCKOO: Arg = Arg::flag("CUCKOO", "A kind that counts adds, and can delete.");
const CAPACITY: Arg = Arg::integer("n", filter::CAPACITY).option(
    "CAPACITY",
    "Items that fit before the filter first grows. Default 10,000.",
);
const ERROR: Arg = Arg::decimal("rate", filter::ERROR).option("ERROR", "Bounds the false-positive rate, however far the filter grows. Default 0.01; 0.0001 for cuckoo.");
const COMPACT: Arg = Arg::flag(
    "COMPACT",
    "The classic Bloom layout: smaller at low error rates, but slower. Implies `BLOOM`.",
);
const KIND: Arg = Arg::either("kind", &[BLOOM, CUCKOO]);
const KEEP: Arg = Arg::flag(
    "KEEP",
    "For a set that doesn't change: may start within a promotion's margin, and can only be armed with `KEEP`.",
);

const DEFAULT_CUCKOO_ERROR: f64 = 0.0001;

/// The parts of a plan that the caller gave.
struct PlanOptions {
    layout: Option<Layout>,
    capacity: Option<u64>,
    error: Option<f64>,
}

impl PlanOptions {
    fn parse(options: &Options<impl RedisStr>) -> CommandResult<Self> {
        let layout = match (options.has(&CUCKOO), options.has(&COMPACT)) {
            (true, true) => return Err(Error::Conflict(CUCKOO.word, COMPACT.word)),
            (true, false) => Some(Layout::Cuckoo),
            (false, true) => Some(Layout::Compact),
            (false, false) => options.has(&BLOOM).then_some(Layout::Blocked),
        };
        Ok(Self {
            layout,
            capacity: options.integer(&CAPACITY)?,
            error: options.decimal(&ERROR)?,
        })
    }

    fn over(&self, base: Plan) -> Plan {
        Plan {
            layout: self.layout.unwrap_or(base.layout),
            capacity: self.capacity.unwrap_or(base.capacity),
            error: self.error.unwrap_or(base.error),
        }
    }

    fn for_new_filter(&self) -> Plan {
        let is_cuckoo = self.layout == Some(Layout::Cuckoo);
        let error = if is_cuckoo {
            DEFAULT_CUCKOO_ERROR
        } else {
            DEFAULT_PLAN.error
        };
        self.over(Plan {
            error,
            ..DEFAULT_PLAN
        })
    }

    fn for_rebuild_of(&self, guard: &Guard) -> Plan {
        let old = &guard.filter;
        // Until its first swap, a guard that a rebuild created has only a stand-in to inherit from.
        let first_build = guard
            .rebuild
            .as_ref()
            .filter(|_| guard.state() == State::NeverArmed);
        let base = first_build.map_or(old, |rebuild| &rebuild.filter).plan();
        let mut plan = self.over(base);
        // The count misses adds that were false positives, and more arrive during the rebuild.
        let roomy = (old.items() as f64 * 1.1 / (1.0 - old.plan().error)) as u64;
        if self.capacity.is_none_or(|asked| asked < old.items()) {
            plan.capacity = plan.capacity.max(roomy).min(*filter::CAPACITY.end());
        }
        plan
    }
}

pub struct Create;

impl Command for Create {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.create",
        summary: "Creates an empty filter, not armed.",
        reply: "1, or 0 if it exists.",
        complexity: "O(1)",
        access: Access::Allocates,
        args: &[WRITE_FILTER, KIND, CAPACITY, ERROR, COMPACT],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_FILTER)?;
        let plan = PlanOptions::parse(&args.options()?)?.for_new_filter();
        let is_new = ctx.server.write(name).get::<Guard>()?.is_none();
        if is_new {
            create_guard(ctx, name, plan)?;
        }
        send(ctx.server, is_new)
    }
}

pub struct Rebuild;

impl Command for Rebuild {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.rebuild",
        summary: "Starts a second generation beside the one that answers, voiding any earlier rebuild. \
                  Options left out are inherited, and capacity is at least the present item count.",
        reply: "The rebuild's token, for `GUARD.LOAD`, `GUARD.ARM` and `GUARD.CANCEL`. `TRYAGAIN` within a promotion's margin.",
        complexity: "O(1)",
        access: Access::Allocates,
        args: &[WRITE_FILTER, KIND, CAPACITY, ERROR, COMPACT, KEEP, FOLLOWER],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_FILTER)?;
        let options = args.options()?;
        let choices = PlanOptions::parse(&options)?;
        let (keep_only, follower) = (options.has(&KEEP), options.bytes(&FOLLOWER)?);
        let mut key = ctx.server.write(name);
        let old = key.get::<Guard>()?;
        if !(keep_only
            || follower.is_some()
            || old.as_ref().is_some_and(|old| old.follower.is_some()))
        {
            require_margin_over(ctx)?;
        }
        let inherited = old.map(|guard| choices.for_rebuild_of(guard));
        drop(key);
        let plan = inherited.unwrap_or_else(|| choices.for_new_filter());
        let (token, filter) = (ctx.new_token()?, new_filter(ctx, plan)?);
        if inherited.is_none() {
            // This generation only stands in until the swap.
            let capacity = plan.capacity.min(DEFAULT_PLAN.capacity);
            create_guard(ctx, name, Plan { capacity, ..plan })?;
        }
        let start = GuardChange::StartRebuild(Box::new(guard::Rebuild {
            token,
            filter,
            keep_only,
        }));
        if follower.is_some() {
            set_follower(ctx, name, follower)?;
        }
        change_guard(
            ctx,
            ctx.server.write(name),
            name,
            start,
            Event::GuardRebuild,
        )?;
        send(ctx.server, token)
    }
}

pub struct Cancel;

impl Command for Cancel {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.cancel",
        summary: "Drops a rebuild.",
        reply: "1, or 0 if the token is void.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[WRITE_FILTER, TOKEN],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let (name, token) = (args.next(&WRITE_FILTER)?, args.integer(&TOKEN)?);
        let mut key = ctx.server.write(name);
        let found = key
            .get::<Guard>()?
            .and_then(|guard| guard.rebuilding(token))
            .is_some();
        if found {
            change_guard(ctx, key, name, GuardChange::VoidRebuild, Event::GuardCancel)?;
        }
        send(ctx.server, found)
    }
}
