//! Places in a database's log.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A binlog file and an offset in it, or PostgreSQL's LSN and no file.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub file: String,
    pub offset: u64,
}

/// Distinguishes a log from another that has the same positions, as after a failover.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LogIdentity {
    pub server_id: u64,
    /// When the binlog file was created, or PostgreSQL's timeline.
    #[serde(rename = "created")]
    pub epoch: u32,
}

/// A position between two transactions.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ResumePoint {
    #[serde(flatten)]
    pub position: Position,
    #[serde(flatten)]
    pub identity: LogIdentity,
}

/// The database no longer has the events that come next.
#[derive(Debug, thiserror::Error)]
#[error("the log cannot be read on from {0}")]
pub struct Gap(String);

impl Position {
    pub fn lsn(offset: u64) -> Self {
        let file = String::new();
        Self { file, offset }
    }

    pub fn gap(&self, why: impl fmt::Display) -> anyhow::Error {
        Gap(format!("{self}: {why}")).into()
    }
}

impl ResumePoint {
    /// Whether the two positions can be compared.
    pub fn is_in_log_of(&self, other: &Self) -> bool {
        match self.position.file == other.position.file {
            true => self.identity == other.identity,
            false => self.identity.server_id == other.identity.server_id,
        }
    }
}

/// Compares the names' lengths first, because a file's number can outgrow its six digits.
impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        let own = (self.file.len(), &self.file, self.offset);
        own.cmp(&(other.file.len(), &other.file, other.offset))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.file.as_str() {
            "" => write!(f, "{:X}/{:X}", self.offset >> 32, self.offset as u32),
            file => write!(f, "{file}:{}", self.offset),
        }
    }
}
