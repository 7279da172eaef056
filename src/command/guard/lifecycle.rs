//! Creating, arming and rebuilding a guard.

use super::{DEFAULT_PLAN, WRITE_FILTER, change_guard, create_guard, new_filter};
use crate::command::Command;
use crate::command::args::{Args, Options};
use crate::command::context::CommandCtx;
use crate::command::error::{CommandResult, Error};
use crate::command::reply::{Reply, send};
use crate::command::server::{Key, RedisStr, Server};
use crate::command::spec::{Access, Arg, CommandSpec, TOKEN};
use crate::model::filter::{self, Layout, Plan};
use crate::model::guard::{self, Guard, GuardChange, State};
use crate::node::record::Event;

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
const PLAN_ARGS: &[Arg] = &[
    WRITE_FILTER,
    Arg::either("kind", &[BLOOM, CUCKOO]),
    CAPACITY,
    ERROR,
    COMPACT,
];

const SWAP_IN: Arg = TOKEN.option("TOKEN", "Swaps that rebuild in first, atomically.");
const MINITEMS: Arg = Arg::integer("n", 0..=i64::MAX as u64)
    .option("MINITEMS", "Refuses a filter with fewer items. Default 1.");
const KEEP: Arg = Arg::flag(
    "KEEP",
    "For a set that doesn't change: blocks on replicas and after recoveries too.",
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
        // The count misses the items that looked old, and more arrive during the rebuild.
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
        args: PLAN_ARGS,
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
        reply: "The rebuild's token, for `GUARD.LOAD`, `GUARD.ARM` and `GUARD.CANCEL`.",
        complexity: "O(1)",
        access: Access::Allocates,
        args: PLAN_ARGS,
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_FILTER)?;
        let choices = PlanOptions::parse(&args.options()?)?;
        let inherited = ctx
            .server
            .write(name)
            .get::<Guard>()?
            .map(|guard| choices.for_rebuild_of(guard));
        let plan = inherited.unwrap_or_else(|| choices.for_new_filter());
        let (token, filter) = (ctx.new_token()?, new_filter(ctx, plan)?);
        if inherited.is_none() {
            // This generation only stands in until the swap.
            let capacity = plan.capacity.min(DEFAULT_PLAN.capacity);
            create_guard(ctx, name, Plan { capacity, ..plan })?;
        }
        let start = GuardChange::StartRebuild(Box::new(guard::Rebuild { token, filter }));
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

pub struct Arm;

impl Command for Arm {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.arm",
        summary: "States that a filter holds every existing row, so that it may block.",
        reply: "Its item count. `NOFILTER` if it is missing; `NOREBUILD` if the token is void.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[WRITE_FILTER, SWAP_IN, MINITEMS, KEEP],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_FILTER)?;
        let options = args.options()?;
        let (token, min) = (
            options.integer(&SWAP_IN)?,
            options.integer(&MINITEMS)?.unwrap_or(1),
        );
        let state = if options.has(&KEEP) {
            State::Kept
        } else {
            State::Armed
        };
        let mut key = ctx.server.write(name);
        let guard = key.get::<Guard>()?;
        let (items, change) = if let Some(token) = token {
            let rebuilt = guard
                .and_then(|guard| guard.rebuilding(token))
                .ok_or(Error::NoRebuild)?;
            (rebuilt.items(), Some(GuardChange::SwapIn(state)))
        } else {
            let guard = guard.ok_or(Error::NoFilter)?;
            (
                guard.filter.items(),
                (guard.state() != state).then_some(GuardChange::Become(state)),
            )
        };
        if items < min {
            return Err(Error::TooFewItems { items, min });
        }
        if let Some(change) = change {
            change_guard(ctx, key, name, change, Event::GuardArm)?;
        }
        send(ctx.server, items)
    }
}

pub struct Disarm;

impl Command for Disarm {
    const SPEC: CommandSpec = CommandSpec {
        name: "guard.disarm",
        summary: "Makes a guard let every lookup through.",
        reply: "OK.",
        complexity: "O(1)",
        access: Access::Write,
        args: &[WRITE_FILTER],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let name = args.next(&WRITE_FILTER)?;
        let mut key = ctx.server.write(name);
        if key
            .get::<Guard>()?
            .is_some_and(|guard| guard.state().is_armed())
        {
            ctx.node.stats.disarms += 1;
            change_guard(
                ctx,
                key,
                name,
                GuardChange::Become(State::Disarmed),
                Event::GuardDisarm,
            )?;
        }
        send(ctx.server, Reply::Ok)
    }
}
