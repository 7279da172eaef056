//! A sequence of serial numbers that never repeat.
//!
//! ```text
//! header    varint start; optional string prefix; optional varint width;
//!           optional { byte unit; string zone }; progress
//! progress  u64 next;
//!           optional { varint label; u64 starts_at; u64 ends_at }           the open period
//!           optional { varint rate; u64 spent; u64 skipped; varint horizon }  the rate limiter
//! ```
//!
//! A draw replicates the progress alone.

mod period;
mod rate_limiter;

use std::ops::RangeInclusive;

use super::codec::{Corrupt, Reader, Writer, require};
use super::recovery::Recovery;
use super::stored::{Format, Kind, Object, Stored};
use super::time::{Micros, Millis};
use super::value::Value;
use period::Period;
use rate_limiter::RateLimiter;

pub use period::{Calendar, Unit};
pub use rate_limiter::RATES;

pub const LAST_NUMBER: u64 = i64::MAX as u64;
pub const MAX_PREFIX_BYTES: usize = 1_024;
pub const MAX_WIDTH: u64 = 64;

/// What `SEQ.CREATE` fixes for good.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SequenceOptions {
    pub start: u64,
    pub prefix: Option<Box<[u8]>>,
    pub width: Option<u64>,
    pub calendar: Option<Calendar>,
}

/// The part that changes, which is all that a draw replicates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// One past `LAST_NUMBER` once the numbers have run out.
    next: u64,
    period: Option<Period>,
    limiter: Option<RateLimiter>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DrawError {
    TooFast { rate: u64 },
    AboveRate { rate: u64 },
    Exhausted,
    NoCalendar,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sequence {
    pub options: SequenceOptions,
    pub progress: Progress,
}

impl Sequence {
    /// Without a rate there is no limit, and no skip after a recovery.
    pub fn new(
        options: SequenceOptions,
        rate: Option<u64>,
        now: Micros,
    ) -> Result<Self, DrawError> {
        let calendar = options.calendar.as_ref();
        let period =
            calendar.map(|calendar| calendar.period_at(now / 1_000).ok_or(DrawError::NoCalendar));
        let progress = Progress {
            next: options.start,
            period: period.transpose()?,
            limiter: rate.map(|rate| RateLimiter::new(rate, now)),
        };
        Ok(Self { options, progress })
    }

    /// The progress as it stands once any new period has opened.
    pub fn progress_at(&self, now: Millis) -> Result<Progress, DrawError> {
        let mut progress = self.progress;
        if let (Some(calendar), Some(open)) = (&self.options.calendar, progress.period)
            && open.ends_at <= now
        {
            let period = calendar.period_at(now).ok_or(DrawError::NoCalendar)?;
            if period.label > open.label {
                progress.period = Some(period);
                progress.next = self.options.start;
                progress.skip(
                    progress
                        .limiter
                        .map_or(0, |limiter| limiter.lost_since(period.starts_at)),
                );
            }
        }
        Ok(progress)
    }

    pub fn draw(&mut self, count: u64, now: Micros) -> Result<RangeInclusive<u64>, DrawError> {
        let mut progress = self.progress_at(now / 1_000)?;
        let numbers = progress.next..=progress.next + count - 1;
        if *numbers.end() > LAST_NUMBER {
            return Err(DrawError::Exhausted);
        }
        if let Some(limiter) = &mut progress.limiter {
            let rate = limiter.rate();
            if count > rate {
                return Err(DrawError::AboveRate { rate });
            }
            *limiter = limiter
                .after_issuing(count, now)
                .ok_or(DrawError::TooFast { rate })?;
        }
        progress.next += count;
        self.progress = progress;
        Ok(numbers)
    }

    /// Whether that raised the counter.
    pub fn advance(&mut self, floor: u64, now: Millis) -> Result<bool, DrawError> {
        let progress = self.progress_at(now)?;
        let raised = progress.next <= floor;
        if raised {
            let next = floor + 1;
            self.progress = Progress { next, ..progress };
        }
        Ok(raised)
    }

    pub fn has_text(&self) -> bool {
        self.options.prefix.is_some()
            || self.options.width.is_some()
            || self.options.calendar.is_some()
    }

    /// The text of a number that was just drawn.
    pub fn format(&self, number: u64, out: &mut Writer) {
        let mut digits = itoa::Buffer::new();
        out.raw(self.options.prefix.as_deref().unwrap_or_default());
        if let Some(label) = self.progress.label() {
            out.raw(digits.format(label).as_bytes());
        }
        let digits = digits.format(number).as_bytes();
        for _ in digits.len() as u64..self.options.width.unwrap_or(0) {
            out.byte(b'0');
        }
        out.raw(digits);
    }
}

impl Progress {
    /// The last number issued or skipped; one below `START` before the first.
    pub fn counter(&self) -> i64 {
        self.next.wrapping_sub(1) as i64
    }

    pub fn label(&self) -> Option<u64> {
        self.period.map(|period| period.label)
    }

    pub fn rate(&self) -> Option<u64> {
        self.limiter.map(|limiter| limiter.rate())
    }

    /// Whether a sequence with these options can have made this progress.
    pub fn is_valid_for(&self, options: &SequenceOptions) -> bool {
        options.calendar.is_some() == self.period.is_some()
    }

    fn skip(&mut self, count: u64) {
        self.next = self.next.saturating_add(count).min(LAST_NUMBER + 1);
    }

    pub fn encode(&self, out: &mut Writer) {
        out.u64(self.next);
        out.optional(self.period.as_ref(), Period::encode);
        out.optional(self.limiter.as_ref(), RateLimiter::encode);
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            next: input.u64(0..=LAST_NUMBER + 1)?,
            period: input.optional(Period::decode)?,
            limiter: input.optional(RateLimiter::decode)?,
        })
    }
}

impl Stored for Sequence {
    const KIND: Kind = Kind::Sequence;

    fn encode(&self, out: &mut Writer) {
        let options = &self.options;
        out.varint(options.start);
        out.optional(options.prefix.as_ref(), |prefix, out| out.string(prefix));
        out.optional(options.width.as_ref(), |&width, out| out.varint(width));
        out.optional(options.calendar.as_ref(), Calendar::encode);
        self.progress.encode(out);
    }

    fn decode(input: &mut Reader, _: Format) -> Result<Self, Corrupt> {
        let options = SequenceOptions {
            start: input.varint(0..=LAST_NUMBER)?,
            prefix: input.optional(|input| input.string(MAX_PREFIX_BYTES).map(Box::from))?,
            width: input.optional(|input| input.varint(1..=MAX_WIDTH))?,
            calendar: input.optional(Calendar::decode)?,
        };
        let progress = Progress::decode(input)?;
        require(progress.is_valid_for(&options))?;
        Ok(Self { options, progress })
    }

    fn heap_bytes(&self) -> usize {
        let SequenceOptions {
            prefix, calendar, ..
        } = &self.options;
        prefix.as_ref().map_or(0, |prefix| prefix.len())
            + calendar.as_ref().map_or(0, |calendar| calendar.zone.len())
    }

    /// A later period gets its skip when it is first used.
    fn recover(&mut self, recovery: &Recovery) {
        let limiter = self.progress.limiter.as_mut();
        let lost = limiter.map_or(0, |limiter| limiter.recover(recovery));
        self.progress.skip(lost);
    }
}

impl Object for Sequence {
    fn survives_eviction(&self) -> bool {
        true
    }

    fn into_value(self) -> Value {
        Value::Sequence(self)
    }
}
