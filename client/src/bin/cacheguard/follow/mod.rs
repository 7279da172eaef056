//! `cacheguard follow`: keeps a cache and its guards in sync with a database's log.
//!
//! A `source` (`mysql` or `postgres`) turns the log into `changes`, and `cache` applies those.
//! Every change is idempotent, so after any outage a new `session` starts from the `checkpoint`
//! that Redis still has. Where the log doesn't say which rows changed, the table needs a resync:
//! `sweep` invalidates all its keys, and disarms its guards if rows may have appeared. `guards`
//! builds and arms them again.

mod cache;
mod changes;
mod checkpoint;
mod config;
mod guards;
mod heartbeat;
mod lag;
mod monitor;
mod mysql;
mod position;
mod postgres;
mod primaries;
mod retire;
mod schema;
mod session;
mod source;
mod sweep;
mod template;
mod value;
mod visibility;

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use crate::exit::Exit;
use crate::options::Options;
use config::{Config, Engine};
use session::Follower;
use source::Database;

const EXAMPLES: &str = r#"Example, for `cacheguard follow follow.toml`:
  source = "mysql://follower:password@db/shop"   # or postgres://

  [[table]]
  name = "users"
  keys = ["user:{id}", "user:email:{email:lower}"]
  tags = ["team:{team_id}"]
  guards = [{ filter = "users", item = "{id}" }]"#;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Keep keys, tags and guards right as a MySQL, MariaDB or PostgreSQL database changes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A TOML file that maps tables to keys, tags and guards
    config: PathBuf,
    /// If Redis has no checkpoint at the start, trust the cache and the guards as they are
    #[arg(long)]
    from_now: bool,
    /// Check the configuration against the database, and change nothing
    #[arg(long)]
    check: bool,
    /// Remove a stopped follower for good: disarm and untie its guards, and drop its slot
    #[arg(long, conflicts_with_all = ["check", "from_now"])]
    retire: bool,
}

pub async fn run(args: Args, options: &Options) -> anyhow::Result<ExitCode> {
    let config = Config::read(&args.config)?;
    match config.engine {
        Engine::Mysql => run_on::<mysql::Mysql>(&config, args, options).await,
        Engine::Postgres => run_on::<postgres::Postgres>(&config, args, options).await,
    }
}

async fn run_on<D: Database>(
    config: &Config,
    args: Args,
    options: &Options,
) -> anyhow::Result<ExitCode> {
    let log = Log { json: options.json };
    if args.retire {
        retire::run::<D>(config, &options.connect().await?, log).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut follower = Follower::new(config, options.config()?, args.from_now, log);
    if args.check {
        follower.check::<D>().await?;
        log.write("the database and the configuration agree");
        return Ok(ExitCode::SUCCESS);
    }
    tokio::select! {
        Ok(()) = crate::stop::requested() => Ok(ExitCode::SUCCESS),
        fault = follow_through_outages::<D>(&mut follower, log) => Err(fault),
    }
}

/// Restarts the session with back-off. Returns only an error that retrying can't fix.
async fn follow_through_outages<D: Database>(
    follower: &mut Follower<'_>,
    log: Log,
) -> anyhow::Error {
    let mut pause = FIRST_PAUSE;
    let mut quiet = log.without_repeats();
    loop {
        let sessions_before = follower.sessions_begun;
        let Err(error) = follower.follow::<D>().await;
        match Exit::for_error(&error) {
            Exit::Unavailable => {}
            _ if follower.sessions_begun == 0 => return error,
            Exit::Usage | Exit::Denied => return error,
            _ => {}
        }
        if follower.sessions_begun > sessions_before {
            (pause, quiet) = (FIRST_PAUSE, log.without_repeats());
        }
        quiet.write(format!("{error:#}; trying again"));
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[derive(Clone, Copy)]
pub struct Log {
    json: bool,
}

/// Leaves out a message that is the same as the last.
struct QuietLog {
    log: Log,
    last: String,
}

impl QuietLog {
    fn write(&mut self, message: String) {
        if message != self.last {
            self.log.write(&message);
            self.last = message;
        }
    }
}

impl Log {
    fn without_repeats(self) -> QuietLog {
        let last = String::new();
        QuietLog { log: self, last }
    }

    fn write(self, message: impl Display) {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let message = message.to_string();
        let line = match self.json {
            true => serde_json::json!({ "time": time, "message": message }).to_string(),
            false => format!("{time} {}", message.replace(char::is_control, " ")),
        };
        // Ignore a failed write: a full disk or a closed pipe must not stop the follower.
        let _ = writeln!(std::io::stderr(), "{line}");
    }
}
