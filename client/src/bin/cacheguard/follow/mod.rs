//! `cacheguard follow`: keeps a cache and its guards in sync with a MySQL or MariaDB row binlog.
//!
//! `binlog` reads events, `translate` turns them into `changes`, and `cache` applies those. Every
//! change is idempotent, so after any outage a new `session` starts from the `checkpoint` that
//! Redis still has. Where the binlog doesn't say which rows changed, the table needs a resync:
//! `sweep` invalidates all its keys, and disarms its guards if rows may have appeared.

mod binlog;
mod cache;
mod changes;
mod checkpoint;
mod config;
mod database;
mod rows;
mod schema;
mod session;
mod sql;
mod sweep;
mod template;
mod translate;
mod value;

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use crate::exit::Exit;
use crate::options::Options;
use config::Config;
use session::Follower;

const EXAMPLES: &str = r#"Example, for `cacheguard follow follow.toml`:
  source = "mysql://follower:password@db/shop"

  [[table]]
  name = "users"
  keys = ["user:{id}", "user:email:{email:lower}"]
  guards = [{ filter = "users", item = "{id}" }]"#;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Invalidate keys and add to guards as a MySQL or MariaDB database changes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A TOML file that maps tables to keys and guards
    config: PathBuf,
    /// If Redis has no checkpoint at the start, trust the cache and the guards as they are
    #[arg(long)]
    from_now: bool,
    /// Check the configuration against the database, and change nothing
    #[arg(long)]
    check: bool,
}

pub async fn run(args: Args, options: &Options) -> anyhow::Result<ExitCode> {
    let log = Log { json: options.json };
    let config = Config::read(&args.config)?;
    let mut follower = Follower::new(&config, options.config()?, args.from_now, log);
    if args.check {
        follower.check().await?;
        log.write("the database and the configuration agree");
        return Ok(ExitCode::SUCCESS);
    }
    tokio::select! {
        Ok(()) = crate::stop::requested() => Ok(ExitCode::SUCCESS),
        fault = follow_through_outages(&mut follower, log) => Err(fault),
    }
}

/// Restarts the session with back-off. Returns only an error that retrying can't fix.
async fn follow_through_outages(follower: &mut Follower<'_>, log: Log) -> anyhow::Error {
    let mut pause = FIRST_PAUSE;
    let mut last_message = String::new();
    loop {
        let sessions_before = follower.sessions_begun;
        let Err(error) = follower.follow().await;
        match Exit::for_error(&error) {
            Exit::Unavailable => {}
            _ if follower.sessions_begun == 0 => return error,
            Exit::Usage | Exit::Denied => {
                follower.disarm_guards().await;
                return error;
            }
            _ => {}
        }
        let message = format!("{error:#}; trying again");
        if follower.sessions_begun > sessions_before {
            (pause, last_message) = (FIRST_PAUSE, String::new());
        }
        if message != last_message {
            log.write(&message);
            last_message = message;
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[derive(Clone, Copy)]
struct Log {
    json: bool,
}

impl Log {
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
