//! The options that every subcommand takes.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use cacheguard_client::{Config, Connection, Tls};
use clap::{Arg, ArgAction, ArgMatches};

use crate::exit::Exit;

const HEADING: &str = "Connection";
const DEFAULT_URL: &str = "redis://127.0.0.1:6379";

#[derive(clap::Args)]
#[command(next_help_heading = HEADING, about = None, long_about = None)]
pub struct Options {
    #[arg(skip)]
    urls: Vec<String>,
    /// ACL user, unless the URL names one
    #[arg(long = "user", value_name = "NAME", global = true)]
    redis_user: Option<String>,
    /// Password, unless the URL has one
    #[arg(short = 'a', long = "pass", value_name = "PASSWORD", global = true)]
    #[arg(
        env = "REDISCLI_AUTH",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    redis_password: Option<String>,
    /// ACL user of the Sentinels
    #[arg(long, value_name = "NAME", global = true)]
    sentinel_user: Option<String>,
    /// Password of the Sentinels
    #[arg(
        long,
        value_name = "PASSWORD",
        global = true,
        allow_hyphen_values = true
    )]
    #[arg(env = "CACHEGUARD_SENTINEL_AUTH", hide_env_values = true)]
    sentinel_pass: Option<String>,
    /// Use TLS, as rediss:// and each of the next five options do
    #[arg(long, global = true)]
    tls: bool,
    /// Trust this authority and not the system's
    #[arg(long, value_name = "FILE", global = true)]
    cacert: Option<PathBuf>,
    /// Client certificate
    #[arg(long = "cert", value_name = "FILE", global = true)]
    tls_cert: Option<PathBuf>,
    /// Private key of the client certificate
    #[arg(long = "key", value_name = "FILE", global = true)]
    tls_key: Option<PathBuf>,
    /// Accept a trusted certificate issued for another host name
    #[arg(long, global = true)]
    any_hostname: bool,
    /// Accept any certificate
    #[arg(long, global = true)]
    insecure: bool,
    /// Longest wait for a connection or a reply
    #[arg(long = "timeout", value_name = "TIME", global = true)]
    #[arg(default_value = "5s", value_parser = positive_duration)]
    redis_timeout: Duration,
    /// Report as JSON, and errors as JSON on standard error
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
}

impl Options {
    /// Adds `--url` on both sides of the subcommand. As a global option, those after it would
    /// replace those before it, and a Redlock would silently lose servers.
    pub fn accept_urls(command: clap::Command) -> clap::Command {
        let url = Arg::new("redis_url")
            .short('u')
            .long("url")
            .value_name("URL")
            .action(ArgAction::Append)
            .help_heading(HEADING)
            .display_order(0)
            .help(format!(
                "redis[s]://[[user:]password@]host[:port][/db] (a server, or any node of a cluster),\n\
                 redis[s]+sentinel://host[:port],.../name[/db] or unix:///path\n\
                 [env: CACHEGUARD_URL] [default: {DEFAULT_URL}]"
            ));
        command.arg(&url).mut_subcommands(|sub| sub.arg(&url))
    }

    pub fn collect_urls(&mut self, matches: &ArgMatches) {
        let levels = std::iter::once(matches).chain(matches.subcommand().map(|(_, sub)| sub));
        let given = levels.filter_map(|level| level.get_many::<String>("redis_url"));
        self.urls = given.flatten().cloned().collect();
        if self.urls.is_empty() {
            let url = std::env::var_os("CACHEGUARD_URL").unwrap_or(DEFAULT_URL.into());
            self.urls.push(url.to_string_lossy().into());
        }
    }

    /// One for each `--url`.
    pub fn configs(&self) -> anyhow::Result<Vec<Config>> {
        self.urls.iter().map(|url| self.config_for(url)).collect()
    }

    /// For the subcommands that work on one deployment.
    pub fn config(&self) -> anyhow::Result<Config> {
        match &self.configs()?[..] {
            [config] => Ok(config.clone()),
            _ => Err(Exit::Usage.because(
                "only `lock` takes several --url; list a cluster's seeds as redis://a:6379,b:6379",
            )),
        }
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        Ok(Connection::with_config(&self.config()?).await?)
    }

    fn config_for(&self, url: &str) -> anyhow::Result<Config> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let mut config = Config::from_url(url)?;
        config.user = config.user.or(given(&self.redis_user));
        config.password = config.password.or(given(&self.redis_password));
        config.sentinel_user = given(&self.sentinel_user);
        config.sentinel_password = given(&self.sentinel_pass);
        config.tls = self.tls_settings().or(config.tls);
        config.timeout = self.redis_timeout;
        Ok(config)
    }

    fn tls_settings(&self) -> Option<Tls> {
        let has_files = self.cacert.is_some() || self.tls_cert.is_some() || self.tls_key.is_some();
        (self.tls || has_files || self.any_hostname || self.insecure).then(|| Tls {
            cacert: self.cacert.clone(),
            cert: self.tls_cert.clone(),
            key: self.tls_key.clone(),
            any_hostname: self.any_hostname,
            insecure: self.insecure,
        })
    }

    /// Says on standard error why the command is taking time.
    pub fn notice(&self, message: impl Display) {
        match self.json {
            true => eprintln!("{}", serde_json::json!({ "notice": message.to_string() })),
            false => eprintln!("cacheguard: {message}"),
        }
    }

    /// Prints a report to standard output: `data` with `--json`, else `text`.
    pub fn print(&self, data: &impl serde::Serialize, text: impl Display) -> anyhow::Result<()> {
        let report = match self.json {
            true => serde_json::to_string(data)?,
            false => text.to_string(),
        };
        match writeln!(std::io::stdout(), "{report}") {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

/// Reads `500ms`, `30s`, `5m`, `2h` or `1d`. The unit is required: the server counts in
/// milliseconds and `flock` in seconds, so a bare number could mean either.
pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(3650 * 86_400);
    let duration = humantime::parse_duration(text)
        .ok()
        .filter(|&d| d <= LONGEST);
    duration
        .ok_or_else(|| "give a time with its unit, such as 500ms, 30s or 5m, up to 3650d".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = Some(duration(text)?).filter(|duration| duration.as_millis() > 0);
    duration.ok_or_else(|| "it must be at least 1ms".into())
}

/// Refuses an empty key, as from an unset variable, and a URL that has lost its `--url`: that
/// would send its password to the default server.
pub fn key(text: &str) -> Result<String, String> {
    match text {
        "" => Err("it is empty".into()),
        _ if text.contains("://") && Config::from_url(text).is_ok() => {
            Err("a URL goes after --url".into())
        }
        _ => Ok(text.into()),
    }
}
