//! `cacheguard lock`: run a command while holding a lock.

mod job;
mod processes;
mod signals;

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Context;
use cacheguard_client::{Connection, LockGuard, LockMode, LockOptions, Redlock};

use crate::exit::Exit;
use crate::options::{Options, duration, key, positive_duration};
use job::{Job, Termination};
use signals::Signals;

const EXAMPLES: &str = "\
Examples:
  # In every host's crontab. While one runs the report, the others exit with 75.
  cacheguard lock nightly-report -- ./report.sh

  # The same, but once a day for the whole fleet: a success keeps the lock.
  cacheguard lock report:$(date -u +%F) --keep 2d -- ./report.sh

  # Queue for up to ten minutes, and pass the fence on.
  cacheguard lock deploy --wait 10m -- sh -c './deploy --fence $CACHEGUARD_FENCE'

  # Redlock over three independent servers.
  cacheguard lock migrate -u redis://a -u redis://b -u redis://c -- ./migrate

Exit status: the command's, or 128 plus the signal that ended it; 75 if the lock is held;
76 if it was lost or could not be kept; 69 if a server cannot be reached or the lock is in
quarantine; 126 or 127 if the command cannot be run.";

/// Run a command while holding a lock, and stop it if the lock is lost
///
/// The command finds the lock's fencing token in CACHEGUARD_FENCE. Several --url mean Redlock.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The lock's key
    #[arg(value_parser = key)]
    key: String,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// How long the lock outlives this process if it dies; renewed at a third
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_duration)]
    ttl: Duration,
    /// How long to wait for the lock, or `forever`
    #[arg(short, long, value_name = "TIME", default_value = "0s", value_parser = max_wait)]
    wait: Duration,
    /// If the command succeeds, keep the lock this long, so that nobody runs it again
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    #[arg(conflicts_with_all = ["shared", "permits"])]
    keep: Option<Duration>,
    /// Hold the lock together with other --shared holders
    #[arg(short, long)]
    shared: bool,
    /// Be one of at most this many holders
    #[arg(long, value_name = "N", conflicts_with = "shared")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    permits: Option<u32>,
    /// Time between SIGTERM and SIGKILL; at most a third of the ttl when the lock is lost
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    grace: Duration,
    /// Take no lock from a server that has been a primary for less; 0s for no quarantine
    /// [default: the server's own, after a recovery; Redlock: the ttl]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    quarantine: Option<Duration>,
    /// How long each server of a Redlock has to answer [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    node_timeout: Option<Duration>,
}

fn max_wait(text: &str) -> Result<Duration, String> {
    match text {
        "forever" => Ok(Duration::MAX),
        time => duration(time),
    }
}

pub async fn run(args: Args, options: &Options) -> anyhow::Result<ExitCode> {
    if args.keep.is_some_and(|keep| keep <= args.wait) {
        let fault = "--wait must be shorter than --keep, or a waiter would run the command again";
        return Err(Exit::Usage.because(fault));
    }
    let lock = acquire(&args, options).await?;
    let termination = supervise(&args, &lock).await;
    let succeeded = matches!(termination, Ok(Some(Termination::Status(0))));
    let keep = args.keep.filter(|_| succeeded);
    let was_held = keep_or_release(lock, keep).await;
    let lost = |what| Exit::LockLost.because(format!("lost the lock {:?} {what}", args.key));
    match (termination?, was_held) {
        (None, _) => Err(lost("and stopped the command")),
        (Some(_), Ok(false)) => Err(lost("before the command ended")),
        (Some(termination), Ok(true)) => Ok(termination.exit_code()),
        (Some(_), Err(error)) if keep.is_some() => Err(Exit::LockLost.because(format!(
            "the command succeeded, but may be run again: cannot keep the lock {:?}: {error}",
            args.key
        ))),
        (Some(termination), Err(error)) => {
            eprintln!("cacheguard: the lock is left to run out: {error}");
            Ok(termination.exit_code())
        }
    }
}

/// Gives up about when the lock would have run out anyway.
async fn keep_or_release(lock: LockGuard, keep: Option<Duration>) -> anyhow::Result<bool> {
    let (held, max_wait) = (lock.is_held(), lock.validity() + Duration::from_secs(1));
    let end = async {
        match keep {
            Some(time) => lock.keep_for(time).await,
            None => lock.release().await,
        }
    };
    match tokio::time::timeout(max_wait, end).await {
        Ok(was_held) => Ok(was_held?),
        Err(_) if !held => Ok(false),
        Err(elapsed) => Err(elapsed.into()),
    }
}

async fn acquire(args: &Args, options: &Options) -> anyhow::Result<LockGuard> {
    let (configs, wanted) = (options.configs()?, args.lock_options());
    let lock = if let [config] = &configs[..] {
        let connection = Connection::with_config(config).await?;
        connection.lock(&args.key, &wanted).await?
    } else {
        let mut redlock = Redlock::connect(&configs).await?;
        if let Some(timeout) = args.node_timeout {
            redlock = redlock.with_node_timeout(timeout);
        }
        redlock.lock(&args.key, &wanted).await?
    };
    lock.ok_or_else(|| Exit::LockHeld.because(format!("the lock {:?} is held", args.key)))
}

impl Args {
    fn lock_options(&self) -> LockOptions {
        LockOptions {
            ttl: self.ttl,
            wait: self.wait,
            quarantine: self.quarantine,
            mode: match self.permits {
                Some(permits) => LockMode::Permits(permits),
                None if self.shared => LockMode::Shared,
                None => LockMode::Exclusive,
            },
        }
    }
}

/// How the command ended, or `None` if we stopped it because the lock was lost.
async fn supervise(args: &Args, lock: &LockGuard) -> anyhow::Result<Option<Termination>> {
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let mut command = Command::new(&args.command[0]);
    command
        .args(&args.command[1..])
        .env("CACHEGUARD_FENCE", lock.token().to_string());
    let mut job = Job::start(command)?;
    // Stop this early when renewals fail, so that the command is dead before the lock expires.
    let notice = args.grace.min(args.ttl / 3);
    let termination = tokio::select! {
        termination = job.finish(&mut signals, args.grace) => Some(termination),
        () = lock.ending_within(notice) => None,
    };
    if termination.is_none() {
        job.stop(notice).await;
    }
    job.detach();
    Ok(termination)
}
