//! Panics on demand, so that tests can see the server survive. Not in release builds.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Command;
use super::args::Args;
use super::context::CommandCtx;
use super::error::CommandResult;
use super::reply::{Reply, send};
use super::server::Server;
use super::spec::{Access, Arg, CommandSpec};

const SAVES: Arg = Arg::flag("SAVES", "Panics in every save from now on, instead.");

pub static PANICS_IN_SAVES: AtomicBool = AtomicBool::new(false);

pub struct Panic;

impl Command for Panic {
    const SPEC: CommandSpec = CommandSpec {
        name: "cacheguard.panic",
        summary: "Panics.",
        reply: "An error.",
        complexity: "O(1)",
        access: Access::Internal,
        args: &[SAVES],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, args: Args<S::Str>) -> CommandResult {
        assert!(args.options()?.has(&SAVES), "asked to");
        PANICS_IN_SAVES.store(true, Relaxed);
        send(ctx.server, Reply::Ok)
    }
}
