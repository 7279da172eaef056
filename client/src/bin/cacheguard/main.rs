//! The `cacheguard` command: parses the arguments and runs a subcommand.

mod collation;
mod exit;
mod failover;
mod follow;
mod followers;
mod guard_info;
mod load;
mod lock;
mod mysql;
mod options;
mod pipeline;
mod postgres;
mod scan;
mod status;
mod stop;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use options::Options;

/// Load, follow, lock, inspect and fail over servers that run the cacheguard module
#[derive(Parser)]
#[command(name = "cacheguard", version, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    Load(Box<load::Args>),
    Follow(follow::Args),
    Lock(lock::Args),
    Status(status::Args),
    Failover(failover::Args),
}

async fn run(command: Command, options: &Options) -> anyhow::Result<ExitCode> {
    match command {
        Command::Lock(args) => lock::run(args, options).await,
        Command::Load(args) => load::run(*args, options).await,
        Command::Follow(args) => follow::run(args, options).await,
        Command::Status(args) => status::run(args, options).await,
        Command::Failover(args) => failover::run(args, options).await,
    }
}

fn main() -> ExitCode {
    let matches = Options::accept_urls(Arguments::command()).try_get_matches();
    let matches = matches.unwrap_or_else(|error| exit::redact_credentials(error).exit());
    let mut arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    arguments.options.collect_urls(&matches);
    let Arguments { command, options } = arguments;
    let outcome = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(command, &options));
            // A thread may be stuck reading standard input.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| exit::report(&error, options.json))
}
