//! The options that say how long a stored value lives.

use crate::command::args::Options;
use crate::command::error::CommandResult;
use crate::command::server::RedisStr;
use crate::command::spec::Arg;
use crate::model::entry::{End, Lifetime};
use crate::model::time::{MAX_DURATION_MS, MAX_TIME_MS};
use crate::node::settings::{JITTER_PERCENT, Setting};

pub const EX: Arg = Arg::integer("s", 1..=MAX_DURATION_MS / 1_000)
    .option("EX", "Stays fresh for this many seconds.");
pub const PX: Arg = Arg::millis(1).option("PX", "Stays fresh for this many milliseconds.");
const EXAT: Arg = Arg::integer("unix-s", 1..=MAX_TIME_MS / 1_000)
    .option("EXAT", "Stays fresh until this moment.");
const PXAT: Arg =
    Arg::integer("unix-ms", 1..=MAX_TIME_MS).option("PXAT", "Stays fresh until this moment.");
const PERSIST: Arg = Arg::flag("PERSIST", "Stays fresh for ever.");
pub const END: Arg = Arg::either("lifetime", &[EX, PX, EXAT, PXAT, PERSIST]);
pub const STALE: Arg = Arg::millis(0).option(
    "STALE",
    "May be served as stale for this long once it is no longer fresh.",
);
pub const JITTER: Arg = Arg::integer("percent", 0..=100).option("JITTER", "Shortens the lifetime by a random share up to this; never a fixed deadline. Default `cacheguard.jitter-percent`.");
pub const IDLE: Arg = Arg::millis(1).option(
    "IDLE",
    "Also ends once no `CACHE.LOCKGET` has read it for this long.",
);

pub fn parse(
    options: &Options<impl RedisStr>,
    default: &Setting,
    rng: &mut fastrand::Rng,
) -> CommandResult<Lifetime> {
    let in_millis = |seconds, millis| -> CommandResult<_> {
        Ok(options
            .integer(seconds)?
            .map(|seconds| seconds * 1_000)
            .or(options.integer(millis)?))
    };
    let jitter = options
        .integer(&JITTER)?
        .unwrap_or_else(|| JITTER_PERCENT.get());
    let end = if let Some(moment) = in_millis(&EXAT, &PXAT)? {
        End::At(moment)
    } else if options.has(&PERSIST) {
        End::Never
    } else {
        let life_ms = in_millis(&EX, &PX)?.unwrap_or_else(|| default.get());
        End::After((life_ms - rng.u64(..=life_ms * jitter / 100)).max(1))
    };
    Ok(Lifetime {
        end,
        stale_ms: options.integer(&STALE)?.unwrap_or(0),
        idle_ms: options.integer(&IDLE)?,
    })
}
