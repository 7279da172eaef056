//! `cacheguard load`: fills a second generation of a guard, and arms it once it is complete.
//!
//! A source (`file` or `query`) sends chunks of ids through a bounded channel to `rebuild`.

mod chunk;
mod file;
mod header;
mod id;
mod query;
mod rebuild;
mod records;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use cacheguard_client::Error;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::mpsc;

use crate::collation::Spelling;
use crate::exit::Exit;
use crate::options::{Options, duration};
pub use chunk::Chunk;
use file::File;
pub use query::Query;
pub use rebuild::{GuardOptions, Rebuild, SHARD_BUFFER_BYTES};

const EXAMPLES: &str = "\
Examples:
  cacheguard load users ids.txt
  cacheguard load users export.csv --column user_id
  cacheguard load users --from mysql://app@db/shop --query 'SELECT id FROM users'
  cacheguard load users ids.txt --key-prefix user: --url redis://a-cluster-node";

pub const QUEUED_CHUNKS: usize = 8;

/// Rebuild a guard from a file or a query, and arm it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The guard's key
    #[arg(value_parser = crate::options::key)]
    filter: String,
    /// One id a line, or a table with --column; - is standard input
    #[arg(conflicts_with = "query", default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    format: file::Format,
    /// Take ids exactly as they are, even if they look padded, mangled or binary
    #[arg(long)]
    verbatim: bool,
    /// The primary database for --query: mysql://... or postgres://...
    #[arg(long, value_name = "URL", requires = "query")]
    from: Option<String>,
    /// A query that returns one column of ids
    #[arg(long, value_name = "SQL", requires = "from", conflicts_with_all = ["column", "encoding"])]
    query: Option<String>,
    /// How the application writes a text id, if the column ignores case, accents or spaces
    #[arg(long, value_name = "HOW", requires = "query")]
    spelling: Option<Spelling>,
    /// The rows are written on this database, although it replicates from another
    #[arg(long, requires = "query")]
    is_primary: bool,
    /// Longest wait for a failover's margin to pass, and for open transactions to end
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    wait: Duration,
    /// Refuse fewer ids [default: half of what the guard holds, and at least 1]
    #[arg(long, value_name = "N")]
    min_items: Option<u64>,
    #[command(flatten)]
    guard_options: GuardOptions,
}

enum Source {
    File(File),
    Query(Box<Query>),
}

/// What a source has read.
#[derive(Default, serde::Serialize)]
pub struct Counts {
    ids: u64,
    /// Rows whose id is NULL or an empty cell.
    rows_without_id: u64,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    filter: &'a str,
    #[serde(flatten)]
    counts: Counts,
    shards: usize,
    seconds: f64,
}

pub async fn run(args: Args, options: &Options) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let source = Source::open(&args).await?;
    let mut rebuild =
        Rebuild::plan(options.connect().await?, &args.filter, &args.guard_options).await?;
    let filled = tokio::select! {
        biased;
        Ok(()) = crate::stop::requested() => Err(Exit::Interrupted.because("interrupted")),
        filled = fill(&mut rebuild, source, &args, options) => filled,
    };
    if filled.is_err() {
        rebuild.cancel().await;
    }
    let counts = filled.with_context(|| format!("the guard {:?} is unchanged", args.filter))?;
    rebuild.arm().await?;
    let report = Report {
        filter: &args.filter,
        counts,
        shards: rebuild.shard_count(),
        seconds: started.elapsed().as_secs_f64(),
    };
    options.print(&report, &report)?;
    Ok(ExitCode::SUCCESS)
}

async fn fill(
    rebuild: &mut Rebuild<'_>,
    mut source: Source,
    args: &Args,
    options: &Options,
) -> anyhow::Result<Counts> {
    let expected = match &mut source {
        Source::File(file) => file.line_count,
        Source::Query(query) if rebuild.needs_count() => Some(query.count().await?),
        Source::Query(_) => None,
    };
    begin(rebuild, expected, args.wait, options).await?;
    let progress = progress_bar(expected);
    let (chunks, queue) = mpsc::channel(QUEUED_CHUNKS);
    let first = Chunk::first(rebuild.capacity(expected));
    let (counts, ()) =
        tokio::try_join!(source.read(first, chunks), rebuild.load(queue, &progress))?;
    // Ctrl-C also kills the pipe's producer. Give the signal time to arrive, or the end of input
    // would look like success.
    tokio::time::sleep(Duration::from_millis(1)).await;
    require_enough(counts.ids, args.min_items, rebuild.old_items())?;
    Ok(counts)
}

/// Waits out the margin after a promotion, in which adds may still go to the replaced primary.
async fn begin(
    rebuild: &mut Rebuild<'_>,
    expected: Option<u64>,
    max_wait: Duration,
    options: &Options,
) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let Err(error) = rebuild.begin(expected).await else {
            return Ok(());
        };
        let Some(margin) = error.downcast_ref().and_then(Error::retry_after) else {
            return Err(error);
        };
        if started.elapsed() + margin > max_wait {
            return Err(error.context("a failover's margin outlasts --wait"));
        }
        options.notice(format_args!(
            "waiting {} after a failover: the replaced primary may still be taking adds",
            humantime::format_duration(margin)
        ));
        // The server counts in whole milliseconds.
        tokio::time::sleep(margin + Duration::from_millis(1)).await;
    }
}

/// Refuses too few ids: a wrong `WHERE`, a cut file and a pipe whose producer died all end normally.
fn require_enough(ids: u64, least: Option<u64>, before: u64) -> anyhow::Result<()> {
    let fault = match least {
        Some(least) if ids < least => format!("read {ids} ids, but --min-items is {least}"),
        None if ids == 0 => "there are no ids to load".into(),
        None if ids < before.div_ceil(2) => format!(
            "read {ids} ids, but the guard holds {before}; if that is all of them, pass --min-items"
        ),
        _ => return Ok(()),
    };
    Err(Exit::BadInput.because(fault))
}

/// Drawn on standard error, and only if that is a terminal.
fn progress_bar(expected: Option<u64>) -> ProgressBar {
    let (bar, template) = match expected {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {human_pos} ids, {eta} left",
        ),
        None => (
            ProgressBar::no_length(),
            "{spinner} {human_pos} ids in {elapsed}",
        ),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

impl Source {
    async fn open(args: &Args) -> anyhow::Result<Self> {
        if let (Some(url), Some(sql)) = (&args.from, &args.query) {
            let mut query = Query::prepare(url, sql, args.wait, args.verbatim).await?;
            if !args.is_primary {
                query.require_primary()?;
            }
            query.spell(args.spelling.or(args.verbatim.then_some(Spelling::Stored)))?;
            return Ok(Self::Query(Box::new(query)));
        }
        File::open(&args.file, args.format.clone(), args.verbatim).map(Self::File)
    }

    async fn read(self, first: Chunk, chunks: mpsc::Sender<Chunk>) -> anyhow::Result<Counts> {
        match self {
            Self::File(file) => {
                tokio::task::spawn_blocking(move || file.read(first, &chunks)).await?
            }
            Self::Query(query) => query.read(first, &chunks).await,
        }
    }
}

impl std::fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is armed with {} ids", self.filter, self.counts.ids)?;
        if self.shards > 1 {
            write!(f, " in {} shards", self.shards)?;
        }
        match self.counts.rows_without_id {
            0 => Ok(()),
            rows => write!(f, "; rows without an id: {rows}"),
        }
    }
}
