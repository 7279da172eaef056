//! Streams binlog events, and tracks the last position from which reading can resume.

use std::cmp::Ordering;
use std::fmt;

use futures_util::StreamExt;
use mysql_async::binlog::events::{Event, RotateEvent};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Error, Opts};
use serde::{Deserialize, Serialize};

use crate::exit::Exit;
use crate::mysql::{classify_error, connect};

/// Event types. Those from 160 on are MariaDB's.
pub mod kind {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT: u8 = 15;
    pub const COMMIT: u8 = 16;
    pub const TABLE_MAP: u8 = 19;
    pub const HEARTBEAT: u8 = 27;
    pub const XA_PREPARE: u8 = 38;
    pub const MARIADB_GTID: u8 = 162;
    pub const COMPRESSED_QUERY: u8 = 165;
    /// Each opens a transaction.
    pub const GTIDS: [u8; 4] = [33, 34, 42, MARIADB_GTID];
    /// The rest of those that change no row. The driver unpacks MySQL's compressed ones (40).
    pub const BOOKKEEPING: [u8; 18] = [
        3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 40, 41, 160, 161, 163, 164,
    ];
}

/// Heartbeats four times a second, and MariaDB's events as they are, not as an old replica's.
const SESSION: &str = "SET @master_heartbeat_period = 250000000, \
    @source_heartbeat_period = 250000000, @mariadb_slave_capability = 4";
const CANNOT_READ_BINLOG: u16 = 1236;

/// A binlog file and an offset in it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub file: String,
    pub offset: u64,
}

/// Distinguishes a binlog file from one of the same name on another server, or after `RESET
/// MASTER`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileIdentity {
    pub server_id: u32,
    created: u32,
}

/// A position between two transactions.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ResumePoint {
    #[serde(flatten)]
    pub position: Position,
    #[serde(flatten)]
    pub identity: FileIdentity,
}

/// The database no longer has the events that come next.
#[derive(Debug, thiserror::Error)]
#[error("the binlog cannot be read on from {0}")]
pub struct Gap(String);

/// A replication connection.
pub struct Binlog {
    stream: BinlogStream,
    /// Just past the last event.
    pub end: Position,
    /// Unknown until a file's first event.
    identity: Option<FileIdentity>,
    expected_identity: Option<FileIdentity>,
    has_begun: bool,
    pub resume_point: Option<ResumePoint>,
}

impl Binlog {
    pub async fn open(
        source: &Opts,
        at: Position,
        identity: Option<FileIdentity>,
    ) -> anyhow::Result<Self> {
        let mut connection = connect(source).await?;
        connection
            .query_drop(SESSION)
            .await
            .map_err(classify_error)?;
        // The server drops a replica when another comes with its id.
        let request = BinlogStreamRequest::new(rand::random_range(1 << 31..u32::MAX))
            .with_filename(at.file.as_bytes())
            .with_pos(at.offset);
        let stream = connection
            .get_binlog_stream(request)
            .await
            .map_err(|error| {
                classify_error(error)
                    .context("reading the binlog takes the REPLICATION SLAVE privilege")
            })?;
        Ok(Self {
            stream,
            end: at,
            identity: None,
            expected_identity: identity,
            has_begun: false,
            resume_point: None,
        })
    }

    /// The next event, with `resume_point` updated for it. Cancellation safe.
    pub async fn next(&mut self) -> anyhow::Result<Event> {
        let event = match self.stream.next().await {
            Some(Err(Error::Server(error))) if error.code == CANNOT_READ_BINLOG => {
                return Err(Gap(format!("{}: {}", self.end, error.message)).into());
            }
            Some(event) => event.map_err(classify_error)?,
            None => return Err(Exit::Unavailable.because("the database ended the binlog stream")),
        };
        self.advance(&event)?;
        Ok(event)
    }

    fn advance(&mut self, event: &Event) -> anyhow::Result<()> {
        let header = event.header();
        match header.event_type_raw() {
            kind::FORMAT => self.begin_file(FileIdentity {
                server_id: header.server_id(),
                created: header.timestamp(),
            })?,
            // Skip the first ROTATE: it only echoes our request, and comes before the format event
            // that says whether its name ends in a checksum.
            kind::ROTATE if self.has_begun => {
                let rotate: RotateEvent = event.read_event()?;
                self.identity = None;
                self.end = Position {
                    file: rotate.name().into(),
                    offset: rotate.position(),
                };
            }
            kind::ROTATE => {}
            kind::HEARTBEAT => self.set_resume_point(),
            other => {
                if kind::GTIDS.contains(&other) {
                    self.set_resume_point();
                }
                // Artificial and decompressed events have no position.
                self.end.offset = self.end.offset.max(header.log_pos().into());
                if other == kind::COMMIT {
                    self.set_resume_point();
                }
            }
        }
        Ok(())
    }

    fn begin_file(&mut self, identity: FileIdentity) -> Result<(), Gap> {
        if self
            .expected_identity
            .take()
            .is_some_and(|expected| expected != identity)
        {
            let end = &self.end;
            return Err(Gap(format!(
                "{end}: the server has changed, or its binlog was reset"
            )));
        }
        (self.identity, self.has_begun) = (Some(identity), true);
        self.set_resume_point();
        Ok(())
    }

    fn set_resume_point(&mut self) {
        if let Some(identity) = self.identity {
            let position = self.end.clone();
            self.resume_point = Some(ResumePoint { position, identity });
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
        write!(f, "{}:{}", self.file, self.offset)
    }
}
