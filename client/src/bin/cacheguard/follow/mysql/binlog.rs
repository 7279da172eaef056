//! Streams binlog events, and tracks the last position from which reading can resume.

use futures_util::StreamExt;
use mysql_async::binlog::events::{Event, RotateEvent};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Error};
use tokio::time::{Instant, timeout_at};

use crate::exit::Exit;
use crate::follow::position::{LogIdentity, Position, ResumePoint};
use crate::follow::source::{TIMEOUT, silence};
use crate::mysql::{classify_error, connect, parse_url};

/// Event types. Those from 160 on are MariaDB's.
pub mod kind {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT: u8 = 15;
    pub const COMMIT: u8 = 16;
    pub const TABLE_MAP: u8 = 19;
    pub const HEARTBEAT: u8 = 27;
    pub const MYSQL_GTID: u8 = 33;
    pub const XA_PREPARE: u8 = 38;
    /// A compressed transaction of MySQL's. The driver gives its events next.
    pub const PAYLOAD: u8 = 40;
    pub const MARIADB_GTID: u8 = 162;
    pub const COMPRESSED_QUERY: u8 = 165;
    /// Each opens a transaction.
    pub const GTIDS: [u8; 4] = [MYSQL_GTID, 34, 42, MARIADB_GTID];
    /// The rest of those that change no row.
    pub const BOOKKEEPING: [u8; 17] = [
        3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 41, 160, 161, 163, 164,
    ];
}

/// Heartbeats four times a second, and MariaDB's events as they are, not as an old replica's.
const SESSION: &str = "SET @master_heartbeat_period = 250000000, \
    @source_heartbeat_period = 250000000, @mariadb_slave_capability = 4";
const CANNOT_READ_BINLOG: u16 = 1236;
/// After a byte of flags and the server's UUID.
const GTID_NUMBER_AT: usize = 17;
/// The protocol's offsets have 32 bits. A file passes that only in its last transactions.
const LARGEST_OFFSET: u64 = u32::MAX as u64;

/// A replication connection.
pub struct Binlog {
    stream: BinlogStream,
    /// Just past the last event.
    pub end: Position,
    /// Unknown until a file's first event.
    identity: Option<LogIdentity>,
    expected_identity: Option<LogIdentity>,
    has_begun: bool,
    pub resume_point: Option<ResumePoint>,
    /// The low bits of the number in the transaction's GTID, on MySQL.
    pub transaction: Option<u32>,
    last_event: Instant,
}

impl Binlog {
    pub async fn open(
        url: &str,
        at: Position,
        identity: Option<LogIdentity>,
    ) -> anyhow::Result<Self> {
        if at.offset > LARGEST_OFFSET {
            return Err(match identity {
                Some(_) => at.gap("the offset is past 4 GiB"),
                None => {
                    Exit::Unavailable.because("the binlog file is past 4 GiB, and about to end")
                }
            });
        }
        let mut connection = connect(&parse_url(url)?).await?;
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
            transaction: None,
            last_event: Instant::now(),
        })
    }

    /// The next event, with `resume_point` updated for it. Cancellation safe.
    pub async fn next(&mut self) -> anyhow::Result<Event> {
        // An idle database sends heartbeats.
        let next = timeout_at(self.last_event + TIMEOUT, self.stream.next()).await;
        let event = match next.map_err(|_| silence())? {
            Some(Err(Error::Server(error))) if error.code == CANNOT_READ_BINLOG => {
                return Err(self.end.gap(error.message));
            }
            Some(event) => event.map_err(classify_error)?,
            None => return Err(Exit::Unavailable.because("the database ended the binlog stream")),
        };
        self.last_event = Instant::now();
        self.advance(&event)?;
        Ok(event)
    }

    fn advance(&mut self, event: &Event) -> anyhow::Result<()> {
        let header = event.header();
        match header.event_type_raw() {
            kind::FORMAT => self.begin_file(LogIdentity {
                server_id: header.server_id().into(),
                epoch: header.timestamp(),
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
                    let number = event
                        .data()
                        .get(GTID_NUMBER_AT..)
                        .filter(|_| other == kind::MYSQL_GTID);
                    self.transaction =
                        number.and_then(|n| Some(u32::from_le_bytes(*n.first_chunk()?)));
                }
                self.end.offset = offset_after(self.end.offset, header.log_pos());
                if other == kind::COMMIT {
                    self.set_resume_point();
                }
            }
        }
        Ok(())
    }

    fn begin_file(&mut self, identity: LogIdentity) -> anyhow::Result<()> {
        if self
            .expected_identity
            .take()
            .is_some_and(|expected| expected != identity)
        {
            return Err(self
                .end
                .gap("the server has changed, or its binlog was reset"));
        }
        (self.identity, self.has_begun) = (Some(identity), true);
        self.set_resume_point();
        Ok(())
    }

    fn set_resume_point(&mut self) {
        if let Some(identity) = self.identity.filter(|_| self.end.offset <= LARGEST_OFFSET) {
            let position = self.end.clone();
            self.resume_point = Some(ResumePoint { position, identity });
        }
    }
}

/// The end of an event, from the end of the one before and the low 32 bits in its header.
fn offset_after(before: u64, log_pos: u32) -> u64 {
    let step = log_pos.wrapping_sub(before as u32);
    // Artificial and decompressed events have no position, and no event has 2 GiB.
    match log_pos == 0 || step > i32::MAX as u32 {
        true => before,
        false => before + u64::from(step),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_go_on_past_four_gibibytes() {
        const WRAP: u64 = 1 << 32;
        assert_eq!(offset_after(100, 150), 150);
        assert_eq!(offset_after(150, 100), 150);
        assert_eq!(offset_after(WRAP - 10, 0), WRAP - 10);
        assert_eq!(offset_after(WRAP - 10, 30), WRAP + 30);
        assert_eq!(offset_after(WRAP + 30, 90), WRAP + 90);
    }
}
