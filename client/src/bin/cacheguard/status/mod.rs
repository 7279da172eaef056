//! `cacheguard status`: how the cache and its guards are doing, over all primaries.

mod counters;
mod exporter;
mod followers;
mod guards;
mod http;
mod metrics;
mod prefixes;
mod primary;
mod text;

use std::net::SocketAddr;
use std::process::ExitCode;

use futures_util::future::try_join_all;

use crate::exit::Exit;
use crate::options::{Options, key};
use counters::Counters;
use followers::{Follower, State};
use guards::{Guard, Health};
use prefixes::Prefix;
use primary::Figures;

const EXAMPLES: &str = "\
Examples:
  # Every guard there is. This scans all keys.
  cacheguard status -u redis://cache.internal

  # A health check: no scan, and a guard that has vanished fails it too.
  cacheguard status users orders || alert

  cacheguard status --json | jq .hit_rate

  # Serve http://127.0.0.1:9737/metrics to Prometheus, until stopped.
  cacheguard status --listen 9737

Exit status: 1 if a guard is not blocking or a follower is down, 69 if a primary cannot be reached.";

/// Show the hit rate, the busiest and slowest key prefixes, and each guard's and follower's health
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Guards that must be blocking, sharded or not [default: all that exist]
    #[arg(value_name = "FILTER", value_parser = key)]
    filters: Vec<String>,
    /// Serve the figures to Prometheus: at PORT on loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = http::address)]
    listen: Option<SocketAddr>,
}

#[derive(serde::Serialize)]
struct Report {
    primaries: Vec<String>,
    #[serde(flatten)]
    counters: Counters,
    /// The busiest first.
    prefixes: Vec<Prefix>,
    guards: Vec<Health>,
    followers: Vec<Follower>,
    healthy: bool,
}

pub async fn run(args: Args, options: &Options) -> anyhow::Result<ExitCode> {
    let mut wanted: Vec<_> = args.filters.iter().map(|name| Guard::named(name)).collect();
    if let Some(address) = args.listen {
        return exporter::run(address, wanted, options).await;
    }
    let connection = options.connect().await?;
    let primaries = connection.primaries().await?;
    let figures = try_join_all(primaries.iter().map(Figures::read)).await?;
    if wanted.is_empty() {
        wanted = guards::discover(&primaries).await?;
    }
    let mut guards = Vec::new();
    for guard in wanted {
        guards.push(guard.inspect(&connection).await?);
    }
    let followers = followers::sum_up(figures.iter().flat_map(|node| &node.heartbeats));
    let report = Report {
        primaries: primaries.iter().map(ToString::to_string).collect(),
        counters: Counters::sum(figures.iter().map(|node| &node.info)),
        prefixes: prefixes::sum(figures.iter().flat_map(|node| &node.prefixes)),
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
