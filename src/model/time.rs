//! Time, as the model is told it.

/// A duration, or a moment counted from the Unix epoch.
pub type Millis = u64;
pub type Micros = u64;

/// No expiry.
pub const NEVER: Millis = Millis::MAX;

/// Ten years.
pub const MAX_DURATION_MS: Millis = 3650 * 86_400_000;

/// The end of the year 9999: the latest moment a caller may name.
pub const MAX_TIME_MS: Millis = 253_402_300_799_999;

/// Every deadline we compute is at most `MAX_TIME_MS` plus a few durations.
pub const STORED: std::ops::RangeInclusive<Millis> = 0..=2 * MAX_TIME_MS;
