//! The client's error type. No message contains a password.

use std::time::Duration;

use redis::RedisError;

/// A result whose error is [`Error`] by default.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to configure, reach or use a server.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, a certificate or an option is unusable.
    #[error("{0}")]
    Config(String),
    /// The command was not run.
    #[error("cannot reach {address}: {reason}")]
    Unreachable { address: String, reason: String },
    /// The command was sent, and may or may not have run.
    #[error("no reply from {address}: {reason}")]
    NoReply { address: String, reason: String },
    /// The server refused the credentials.
    #[error("{address} refused the login: {reason}")]
    Login { address: String, reason: String },
    /// The server doesn't know the module's commands.
    #[error("{address} does not have the cacheguard module loaded")]
    NoModule { address: String },
    /// The server's error reply, such as `NOSEQ` or `OOM`.
    #[error("{code} {message}")]
    Server { code: String, message: String },
    /// The lock is free, but the server may have lost a holder that is still at work.
    #[error("the lock is in quarantine: a restart or a failover may have lost its holder")]
    Quarantined,
    /// Too few of a Redlock's servers answered. `cause` is the error from one of the others.
    #[error("no majority, with {agreed} of {servers} servers: {cause}")]
    NoMajority {
        agreed: usize,
        servers: usize,
        cause: Box<Error>,
    },
    /// A loader read a key that it is loading, directly or through other loaders of this process.
    #[error("the loader of {0} reads its own key")]
    OwnKey(String),
    /// The reply did not have the expected form.
    #[error("unexpected reply: {0}")]
    Reply(String),
}

impl Error {
    /// The first word of the server's error reply.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Server { code, .. } => Some(code),
            _ => None,
        }
    }

    /// Whether a retry may succeed: an outage, a failover, a quarantine or a slot migration.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::NoMajority { cause, .. } => cause.is_transient(),
            Self::NoReply { .. } | Self::Quarantined => true,
            _ => self.is_safe_to_retry(),
        }
    }

    /// How long the server asks to wait, when it refuses a command because of a recent recovery.
    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Server { code, message } = self else {
            return None;
        };
        let (millis, _) = message.split_once("try again in ")?.1.split_once(" ms")?;
        let millis = millis.parse().ok().filter(|_| code == "TRYAGAIN");
        millis.map(Duration::from_millis)
    }

    /// Whether the command surely did not run, and may succeed later or elsewhere.
    pub(crate) fn is_safe_to_retry(&self) -> bool {
        const CODES: [&str; 9] = [
            "ASK",
            "BUSY",
            "CLUSTERDOWN",
            "LOADING",
            "MASTERDOWN",
            "MOVED",
            "READONLY",
            "TRYAGAIN",
            "UNBLOCKED",
        ];
        matches!(self, Self::Unreachable { .. }) || self.code().is_some_and(|c| CODES.contains(&c))
    }

    pub(crate) fn unreachable(address: impl ToString, reason: impl ToString) -> Self {
        Self::Unreachable {
            address: address.to_string(),
            reason: reason.to_string(),
        }
    }

    pub(crate) fn no_reply(address: impl ToString, reason: impl ToString) -> Self {
        Self::NoReply {
            address: address.to_string(),
            reason: reason.to_string(),
        }
    }

    pub(crate) fn while_connecting(address: impl ToString, error: RedisError) -> Self {
        let refused = error.kind() == redis::ErrorKind::AuthenticationFailed;
        let reason = match error.code() {
            Some("NOAUTH") => "it needs a password",
            Some("WRONGPASS") => "wrong user or password",
            _ if refused => "wrong user or password",
            _ => return Self::unreachable(address, error),
        };
        Self::Login {
            address: address.to_string(),
            reason: reason.into(),
        }
    }
}

impl From<redis::ParsingError> for Error {
    fn from(error: redis::ParsingError) -> Self {
        Self::Reply(error.to_string())
    }
}
