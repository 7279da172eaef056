//! The commands: each parses its arguments, asks the model and the node, replicates the outcome
//! and replies. They reach the server only through the traits in [`server`].
//!
//! Each family has a folder: [`cache`], [`guard`], [`lock`] and [`seq`]. A new option is one `Arg`
//! constant in that folder, listed in its command's `SPEC` and read in its `run`; see [`spec`].
//! `make reference` then updates the manual. The other files are what the families share, and
//! the handlers of server events.

pub mod args;
pub mod blocking;
pub mod cache;
pub mod context;
pub mod cron;
#[cfg(debug_assertions)]
pub mod debug;
pub mod error;
pub mod events;
pub mod eviction;
mod guard;
pub mod handover;
pub mod info;
mod lock;
mod memory;
pub mod node_sync;
pub mod recovery;
#[cfg(test)]
mod reference;
mod replication;
pub mod reply;
pub mod restore;
mod routing;
mod seq;
pub mod server;
pub mod spec;

use args::Args;
use context::CommandCtx;
use error::CommandResult;
use server::Server;
use spec::{Access, CommandSpec};

pub trait Command {
    const SPEC: CommandSpec;

    fn run<S: Server>(ctx: &mut CommandCtx<S>, args: Args<S::Str>) -> CommandResult;
}

/// Runs a command on the arguments after its name. The caller replies with the error, if any.
#[inline]
pub fn dispatch<C: Command, S: Server>(ctx: &mut CommandCtx<S>, args: &[&S::Str]) -> CommandResult {
    if !matches!(C::SPEC.access, Access::Read | Access::Node | Access::Admin) {
        recovery::replicate_pending(ctx);
    }
    C::run(ctx, Args::new(const { &C::SPEC }, args))?;
    if matches!(C::SPEC.access, Access::Write | Access::Allocates) {
        // Advance the client's offset even on a no-op, so that `WAIT` covers the earlier write.
        ctx.server.advance_offset();
    }
    Ok(())
}

/// Is shown each command's type in turn.
pub trait Visitor {
    fn visit<C: Command>(&mut self);
}

/// Every command, in the order of the reference.
pub fn visit_all(visitor: &mut impl Visitor) {
    guard::visit_all(visitor);
    cache::visit_all(visitor);
    lock::visit_all(visitor);
    seq::visit_all(visitor);
    visitor.visit::<guard::Heartbeat>();
    visitor.visit::<guard::ListFollowers>();
    visitor.visit::<handover::HandOver>();
    replication::visit_all(visitor);
    #[cfg(debug_assertions)]
    visitor.visit::<debug::Panic>();
}
