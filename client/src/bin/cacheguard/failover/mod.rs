//! `cacheguard failover`: swaps a primary with a replica so that no write is lost, and checks that
//! the module counted no recovery.

mod builtin;
mod info;
mod poll;
mod sentinel;
mod sentinels;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use cacheguard_client::{Connection, Node};

use crate::exit::Exit;
use crate::options::{Options, positive_duration};
use info::Info;

const EXAMPLES: &str = "\
Examples:
  # A primary and its replica, or one primary of a cluster.
  cacheguard failover --url redis://the-primary:6379
  cacheguard failover --url redis://the-primary:6379 --to 10.0.0.7:6379

  # Under Sentinel, always name the Sentinels.
  cacheguard failover --url redis+sentinel://s1,s2,s3/mymaster";

/// Promote a replica without a recovery: no gap, guards armed, values fresh, locks held
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The replica to promote, as the primary's INFO lists it [default: the least behind]
    #[arg(long, value_name = "HOST:PORT")]
    to: Option<String>,
    /// Longest wait for each step, such as the replica's catching up
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = step_limit)]
    wait: Duration,
}

fn step_limit(text: &str) -> Result<Duration, String> {
    /// The module's limit on a handover.
    const LONGEST: Duration = Duration::from_secs(600);
    let limit = Some(positive_duration(text)?).filter(|&limit| limit <= LONGEST);
    limit.ok_or_else(|| "it must be at most 10m".into())
}

/// A replica that may be promoted, and how many recoveries it had counted before.
struct Candidate {
    node: Node,
    recoveries_before: u64,
}

impl Candidate {
    fn of(replica: &Info) -> anyhow::Result<Self> {
        Ok(Self {
            node: replica.node.clone(),
            recoveries_before: replica.recoveries()?,
        })
    }
}

#[derive(serde::Serialize)]
struct Report {
    old_primary: String,
    new_primary: String,
}

pub async fn run(args: Args, options: &Options) -> anyhow::Result<ExitCode> {
    let connection = options.connect().await?;
    let primary = match connection.sentinels() {
        Some(_) => connection.primary_of(0),
        None => Node::standalone(&options.config()?).map_err(|_| {
            Exit::Usage.because("--url must name one server: the primary to replace")
        })?,
    };
    let promoted = uninterrupted(promote(&connection, &primary, &args), options).await?;
    let new_primary = promoted.node.to_string();
    let info = poll::retrying(args.wait, || Info::fetch(&promoted.node)).await?;
    if info.recoveries()? != promoted.recoveries_before {
        bail!("{new_primary} is the primary now, but it counted a recovery; its log says why");
    }
    let report = Report {
        old_primary: primary.to_string(),
        new_primary,
    };
    options.print(&report, &report)?;
    Ok(ExitCode::SUCCESS)
}

async fn promote(
    connection: &Connection,
    primary: &Node,
    args: &Args,
) -> anyhow::Result<Candidate> {
    if let Some((nodes, name)) = connection.sentinels() {
        if args.to.is_some() {
            return Err(Exit::Usage
                .because("Sentinel chooses the replica; set replica-priority in place of --to"));
        }
        let sentinels = sentinels::Sentinels { nodes, name };
        return sentinel::fail_over(sentinels, primary, args.wait).await;
    }
    let to = args.to.as_deref();
    builtin::fail_over(primary, to, connection.is_cluster(), args.wait).await
}

/// Stopping halfway could leave two primaries, or a paused one. Every step has its own time limit.
async fn uninterrupted<T>(work: impl Future<Output = T>, options: &Options) -> T {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        biased;
        Ok(()) = crate::stop::requested() => options.notice("finishing the failover first"),
        output = &mut work => return output,
    }
    work.await
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (old, new) = (&self.old_primary, &self.new_primary);
        write!(
            f,
            "{new} is the primary and {old} its replica; no recovery was counted"
        )
    }
}
