//! `cacheguard status`: how the cache and its guards are doing, over all primaries.

mod counters;
mod followers;
mod guards;
mod text;

use std::process::ExitCode;

use crate::exit::Exit;
use crate::options::{Options, key};
use counters::Counters;
use followers::{Follower, State};
use guards::Health;

const EXAMPLES: &str = "\
Examples:
  # Every guard there is. This scans all keys.
  cacheguard status -u redis://cache.internal

  # A health check: no scan, and a guard that has vanished fails it too.
  cacheguard status users orders || alert

  cacheguard status --json | jq .hit_rate

Exit status: 1 if a guard is not blocking or a follower is down, 69 if a primary cannot be reached.";

/// Show the hit rate, loads saved, waiters, and each guard's and follower's health
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Guards that must be blocking, sharded or not [default: all that exist]
    #[arg(value_name = "FILTER", value_parser = key)]
    filters: Vec<String>,
}

#[derive(serde::Serialize)]
struct Report {
    primaries: Vec<String>,
    #[serde(flatten)]
    counters: Counters,
    guards: Vec<Health>,
    followers: Vec<Follower>,
    healthy: bool,
}

pub async fn run(args: Args, options: &Options) -> anyhow::Result<ExitCode> {
    let connection = options.connect().await?;
    let primaries = connection.primaries().await?;
    let counters = Counters::gather(&primaries).await?;
    let guards = match &args.filters[..] {
        [] => guards::discover(&connection, &primaries).await?,
        names => guards::named(&connection, names).await?,
    };
    let followers = followers::gather(&primaries).await?;
    let report = Report {
        primaries: primaries.iter().map(ToString::to_string).collect(),
        counters,
        healthy: guards.iter().all(|guard| guard.blocking)
            && followers
                .iter()
                .all(|follower| follower.state != State::Down),
        guards,
        followers,
    };
    options.print(&report, &report)?;
    Ok(if report.healthy {
        ExitCode::SUCCESS
    } else {
        Exit::Failed.into()
    })
}
