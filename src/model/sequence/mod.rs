//! A sequence of serial numbers that never repeat.

mod pace;
mod period;

use std::ops::RangeInclusive;

use pace::Pace;
pub use pace::RATES;
use period::Period;
pub use period::{Calendar, Unit};

use super::codec::{Damaged, Reader, Writer, require};
use super::stored::{Kind, Recovery, Stored};
use super::time::{Micros, Millis};

pub const LAST_NUMBER: u64 = i64::MAX as u64;
pub const MAX_PREFIX_BYTES: usize = 1_024;
pub const MAX_WIDTH: u64 = 64;

/// What `SEQ.CREATE` fixes for good.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shape {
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
    pace: Option<Pace>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    TooFast { rate: u64 },
    AboveRate { rate: u64 },
    Exhausted,
    NoCalendar,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sequence {
    pub shape: Shape,
    pub progress: Progress,
}

impl Sequence {
    /// Without a rate there is no limit, and no skip after a recovery.
    pub fn new(shape: Shape, rate: Option<u64>, now: Micros) -> Result<Self, Refusal> {
        let calendar = shape.calendar.as_ref();
        let period =
            calendar.map(|calendar| calendar.period_at(now / 1_000).ok_or(Refusal::NoCalendar));
        let progress = Progress {
            next: shape.start,
            period: period.transpose()?,
            pace: rate.map(|rate| Pace::new(rate, now)),
        };
        Ok(Self { shape, progress })
    }

    /// The progress as it stands once any new period has opened.
    pub fn progress_at(&self, now: Millis) -> Result<Progress, Refusal> {
        let mut progress = self.progress;
        if let (Some(calendar), Some(open)) = (&self.shape.calendar, progress.period)
            && open.ends_at <= now
        {
            let period = calendar.period_at(now).ok_or(Refusal::NoCalendar)?;
            if period.label > open.label {
                progress.period = Some(period);
                progress.next = self.shape.start;
                progress.skip(
                    progress
                        .pace
                        .map_or(0, |pace| pace.lost_since(period.starts_at)),
                );
            }
        }
        Ok(progress)
    }

    pub fn draw(&mut self, count: u64, now: Micros) -> Result<RangeInclusive<u64>, Refusal> {
        let mut progress = self.progress_at(now / 1_000)?;
        let numbers = progress.next..=progress.next + count - 1;
        if *numbers.end() > LAST_NUMBER {
            return Err(Refusal::Exhausted);
        }
        if let Some(pace) = &mut progress.pace {
            let rate = pace.rate();
            if count > rate {
                return Err(Refusal::AboveRate { rate });
            }
            *pace = pace
                .after_issuing(count, now)
                .ok_or(Refusal::TooFast { rate })?;
        }
        progress.next += count;
        self.progress = progress;
        Ok(numbers)
    }

    /// Whether that raised the counter.
    pub fn advance(&mut self, floor: u64, now: Millis) -> Result<bool, Refusal> {
        let progress = self.progress_at(now)?;
        let raised = progress.next <= floor;
        if raised {
            let next = floor + 1;
            self.progress = Progress { next, ..progress };
        }
        Ok(raised)
    }

    pub fn has_text(&self) -> bool {
        self.shape.prefix.is_some() || self.shape.width.is_some() || self.shape.calendar.is_some()
    }

    /// The text of a number that was just drawn.
    pub fn spell(&self, number: u64, out: &mut Writer) {
        let mut digits = itoa::Buffer::new();
        out.raw(self.shape.prefix.as_deref().unwrap_or_default());
        if let Some(label) = self.progress.label() {
            out.raw(digits.format(label).as_bytes());
        }
        let digits = digits.format(number).as_bytes();
        for _ in digits.len() as u64..self.shape.width.unwrap_or(0) {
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
        self.pace.map(|pace| pace.rate())
    }

    fn skip(&mut self, count: u64) {
        self.next = self.next.saturating_add(count).min(LAST_NUMBER + 1);
    }

    pub fn encode(&self, out: &mut Writer) {
        out.word(self.next);
        out.optional(self.period.as_ref(), Period::encode);
        out.optional(self.pace.as_ref(), Pace::encode);
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Damaged> {
        Ok(Self {
            next: input.word(0..=LAST_NUMBER + 1)?,
            period: input.optional(Period::decode)?,
            pace: input.optional(Pace::decode)?,
        })
    }
}

impl Stored for Sequence {
    const KIND: Kind = Kind::Sequence;

    fn encode(&self, out: &mut Writer) {
        let shape = &self.shape;
        out.number(shape.start);
        out.optional(shape.prefix.as_ref(), |prefix, out| out.string(prefix));
        out.optional(shape.width.as_ref(), |&width, out| out.number(width));
        out.optional(shape.calendar.as_ref(), Calendar::encode);
        self.progress.encode(out);
    }

    fn decode(input: &mut Reader) -> Result<Self, Damaged> {
        let shape = Shape {
            start: input.number(0..=LAST_NUMBER)?,
            prefix: input.optional(|input| input.string(MAX_PREFIX_BYTES).map(Box::from))?,
            width: input.optional(|input| input.number(1..=MAX_WIDTH))?,
            calendar: input.optional(Calendar::decode)?,
        };
        let progress = Progress::decode(input)?;
        require(shape.calendar.is_some() == progress.period.is_some())?;
        Ok(Self { shape, progress })
    }

    fn heap_bytes(&self) -> usize {
        let Shape {
            prefix, calendar, ..
        } = &self.shape;
        prefix.as_ref().map_or(0, |prefix| prefix.len())
            + calendar.as_ref().map_or(0, |calendar| calendar.zone.len())
    }

    /// A period that has opened since is skipped into when it is first used.
    fn recover(&mut self, recovery: &Recovery) {
        let pace = self.progress.pace.as_mut();
        let lost = pace.map_or(0, |pace| pace.recover(recovery));
        self.progress.skip(lost);
    }
}
