//! Exit statuses, and how an error reaches the user.

use std::fmt::{self, Display};
use std::process::ExitCode;

use cacheguard_client::Error;
use clap::error::{ContextKind, ContextValue};

pub const HELP: &str = "\
Exit status:
  0   done
  1   failed, a guard is not blocking, or a follower is down
  2   bad options, URL or configuration
  65  bad input data
  69  a server cannot be reached, or has just recovered; try again later
  75  the lock is held by someone else
  76  the lock was lost
  77  a login or a permission was refused";

/// The numbers above 2 come from `sysexits.h`, and seldom clash with those of a locked command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    Usage = 2,
    BadInput = 65,
    Unavailable = 69,
    LockHeld = 75,
    LockLost = 76,
    Denied = 77,
    CannotRun = 126,
    NotFound = 127,
    Interrupted = 130,
}

impl Exit {
    /// An error that ends the command with this status, however much context is added to it.
    pub fn because(self, message: impl Display) -> anyhow::Error {
        anyhow::Error::new(Failure {
            exit: self,
            message: message.to_string(),
        })
    }

    /// The status of the first cause that has one.
    pub fn for_error(error: &anyhow::Error) -> Self {
        error.chain().find_map(Self::of).unwrap_or(Self::Failed)
    }

    fn of(cause: &(dyn std::error::Error + 'static)) -> Option<Self> {
        if let Some(failure) = cause.downcast_ref::<Failure>() {
            return Some(failure.exit);
        }
        cause.downcast_ref().map(Self::of_client)
    }

    fn of_client(error: &Error) -> Self {
        match error {
            Error::NoMajority { cause, .. } => Self::of_client(cause),
            Error::Config(_) => Self::Usage,
            Error::Login { .. } => Self::Denied,
            error if error.code() == Some("NOPERM") => Self::Denied,
            error if error.is_transient() => Self::Unavailable,
            _ => Self::Failed,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug)]
struct Failure {
    exit: Exit,
    message: String,
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Prints an error and its causes as one line of standard error.
pub fn report(error: &anyhow::Error, json: bool) -> ExitCode {
    let exit = Exit::for_error(error);
    let message = format!("{error:#}");
    if json {
        eprintln!(
            "{}",
            serde_json::json!({ "error": message, "exit": exit as u8 })
        );
    } else {
        eprintln!("cacheguard: {message}");
    }
    exit.into()
}

/// Hides a URL's login in a usage error, which quotes the offending argument.
pub fn redact_credentials(mut error: clap::Error) -> clap::Error {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested};
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        if let Some(ContextValue::String(word)) = error.get(kind)
            && let Some((scheme, rest)) = word.split_once("://")
            && let Some((_, host)) = rest.rsplit_once('@')
        {
            error.insert(kind, ContextValue::String(format!("{scheme}://***@{host}")));
            error.remove(Suggested);
        }
    }
    error
}
