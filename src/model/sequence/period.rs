//! Calendar periods in a named time zone.

use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ToSpan};

use crate::model::codec::{Corrupt, Reader, Writer};
use crate::model::time::{self, Millis};

const MAX_ZONE_BYTES: usize = 64;

/// The order is the stored code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Day,
    Month,
    Year,
}

impl Unit {
    pub const ALL: [Self; 3] = [Self::Day, Self::Month, Self::Year];
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Calendar {
    pub unit: Unit,
    pub zone: Box<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period {
    /// yyyy, yyyymm or yyyymmdd.
    pub label: u64,
    pub starts_at: Millis,
    pub ends_at: Millis,
}

/// The zones are compiled in, so that all nodes agree whatever their system has installed.
fn find_zone(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name).ok()
}

impl Calendar {
    /// `None` unless `zone` is an IANA name.
    pub fn new(unit: Unit, zone: &[u8]) -> Option<Self> {
        let zone = find_zone(str::from_utf8(zone).ok()?)?.iana_name()?.into();
        Some(Self { unit, zone })
    }

    /// `None` for a zone that this release doesn't know, or a clock past the year 9999.
    pub fn period_at(&self, now: Millis) -> Option<Period> {
        let zone = find_zone(&self.zone)?;
        let today = zone
            .to_datetime(Timestamp::from_millisecond(now as i64).ok()?)
            .date();
        let [year, month, day] =
            [today.year(), today.month().into(), today.day().into()].map(|part| part as u64);
        let (label, first, length) = match self.unit {
            Unit::Day => (year * 10_000 + month * 100 + day, today, 1.day()),
            Unit::Month => (year * 100 + month, today.first_of_month(), 1.month()),
            Unit::Year => (year, today.first_of_year(), 1.year()),
        };
        let start_of = |date: jiff::civil::Date| {
            let midnight = zone.to_timestamp(date.into()).ok()?;
            Some(midnight.as_millisecond().max(0) as Millis)
        };
        Some(Period {
            label,
            starts_at: start_of(first)?,
            ends_at: start_of(first.checked_add(length).ok()?)?,
        })
    }

    pub fn encode(&self, out: &mut Writer) {
        out.byte(self.unit as u8);
        out.string(self.zone.as_bytes());
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        let unit = input.one_of(&Unit::ALL)?;
        let zone = str::from_utf8(input.string(MAX_ZONE_BYTES)?)
            .or(Err(Corrupt))?
            .into();
        Ok(Self { unit, zone })
    }
}

impl Period {
    pub fn encode(&self, out: &mut Writer) {
        out.varint(self.label);
        out.u64(self.starts_at);
        out.u64(self.ends_at);
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Corrupt> {
        Ok(Self {
            label: input.varint(0..=99_991_231)?,
            starts_at: input.u64(time::STORED)?,
            ends_at: input.u64(time::STORED)?,
        })
    }
}
