//! The commands: each parses its arguments, asks the model, replicates the outcome and replies.
//! They reach the server only through the traits in [`server`].

pub mod args;
mod cache;
pub mod change;
pub mod error;
mod follow;
mod guard;
mod lock;
mod memory;
pub mod node;
#[cfg(test)]
mod reference;
pub mod reply;
mod routing;
mod seq;
pub mod server;
pub mod settings;
pub mod spec;
pub mod stats;
mod upkeep;
mod waiting;

use args::Args;
use error::Outcome;
use node::Call;
use server::Server;
use spec::Spec;

pub trait Command {
    const SPEC: Spec;

    fn run<S: Server>(call: &mut Call<S>, args: Args<S::Text>) -> Outcome;
}

pub trait Visitor {
    fn visit<C: Command>(&mut self);
}

/// Every command, in the order of the reference.
pub fn visit_all(visitor: &mut impl Visitor) {
    guard::visit_all(visitor);
    cache::visit_all(visitor);
    lock::visit_all(visitor);
    seq::visit_all(visitor);
    follow::visit_all(visitor);
    #[cfg(debug_assertions)]
    visitor.visit::<Panic>();
}

#[cfg(debug_assertions)]
struct Panic;

#[cfg(debug_assertions)]
impl Command for Panic {
    const SPEC: Spec = Spec {
        name: "cacheguard.panic",
        summary: "Panics, to test that the server survives. Debug builds only.",
        reply: "An error.",
        complexity: "O(1)",
        access: spec::Access::Internal,
        args: &[],
    };

    fn run<S: Server>(_: &mut Call<S>, _: Args<S::Text>) -> Outcome {
        panic!("asked to")
    }
}
