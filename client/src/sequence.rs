//! The client for `SEQ.*`: serial numbers that never repeat.

use bytes::Bytes;
use redis::FromRedisValue;

use crate::{Connection, Request, Result};

/// A sequence. Its numbers read as `u64`, or as `String` with a prefix, a width or a period.
///
/// A command whose reply is lost is sent again, which leaves a gap and never a repeat.
#[derive(Clone)]
pub struct Sequence {
    connection: Connection,
    key: Bytes,
}

/// The options of `SEQ.CREATE`. Those left out take the server's defaults.
#[derive(Clone, Debug, Default)]
pub struct SequenceOptions {
    /// The first number.
    pub start: Option<u64>,
    /// Text before each number.
    pub prefix: Option<String>,
    /// Pads the counter with zeros to this many digits.
    pub width: Option<u8>,
    /// When the counter restarts, and in which time zone, such as `Europe/Paris`.
    pub period: Option<(Period, String)>,
    /// The most numbers per second. A low rate keeps the gap after a recovery small.
    pub rate: Option<u64>,
    /// No rate limit and no gap after a recovery, so numbers may then repeat.
    pub no_skip: bool,
}

/// How often a sequence's counter restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    Month,
    Year,
}

impl Period {
    fn word(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Month => "month",
            Self::Year => "year",
        }
    }
}

impl Sequence {
    /// A handle on the sequence at `key`. Sends nothing.
    pub fn new(connection: &Connection, key: impl AsRef<[u8]>) -> Self {
        Self {
            connection: connection.clone(),
            key: connection.prefixed(key.as_ref().to_vec()),
        }
    }

    /// False if it exists already, in which case nothing changes.
    pub async fn create(&self, options: &SequenceOptions) -> Result<bool> {
        let period = options.period.as_ref();
        let create = self
            .request("SEQ.CREATE")
            .option("START", options.start)
            .option("PREFIX", options.prefix.as_ref())
            .option("WIDTH", options.width)
            .option("PERIOD", period.map(|(period, _)| period.word()))
            .option("TZ", period.map(|(_, zone)| zone))
            .option("RATE", options.rate)
            .arg(options.no_skip.then_some("NOSKIP"));
        self.connection.query(&create).await
    }

    /// Fails with the code `NOSEQ` if the sequence is missing, and `RATELIMIT` past its rate.
    pub async fn next<T: FromRedisValue>(&self) -> Result<T> {
        self.connection.query(&self.request("SEQ.NEXT")).await
    }

    /// Reserves `count` numbers, and gives the first and the last.
    pub async fn range<T: FromRedisValue>(&self, count: u64) -> Result<(T, T)> {
        self.connection
            .query(&self.request("SEQ.RANGE").arg(count))
            .await
    }

    /// Raises the counter to at least `floor`, and gives the counter.
    pub async fn advance(&self, floor: u64) -> Result<u64> {
        self.connection
            .query(&self.request("SEQ.ADVANCE").arg(floor))
            .await
    }

    fn request(&self, name: &str) -> Request {
        Request::keyed(name, &self.key).repeatable()
    }
}
