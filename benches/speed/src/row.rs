//! One result: our figure, the peer's, and the target.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    Nanos,
    Micros,
    Millis,
    Seconds,
    Bits,
    Bytes,
    Percent,
    Count,
    /// The only unit of which more is better.
    PerSecond,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    /// At least this many times as fast as the peer.
    Faster(f64),
    /// At most this many times the peer's cost.
    Within(f64),
    /// At most this, in the row's unit.
    AtMost(f64),
    /// At least this, in the row's unit.
    AtLeast(f64),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub work: String,
    pub unit: Unit,
    pub ours: f64,
    pub peer: Option<(String, f64)>,
    pub target: Option<Target>,
}

impl Row {
    pub fn new(name: &str, work: &str, unit: Unit, ours: f64) -> Self {
        Self {
            name: name.into(),
            work: work.into(),
            unit,
            ours,
            peer: None,
            target: None,
        }
    }

    pub fn beside(mut self, peer: &str, theirs: f64) -> Self {
        self.peer = Some((peer.into(), theirs));
        self
    }

    pub fn target(mut self, target: impl Into<Option<Target>>) -> Self {
        self.target = target.into();
        self
    }

    /// Our cost over the peer's: below 1 is better.
    pub fn relative_cost(&self) -> Option<f64> {
        let (_, theirs) = self.peer.as_ref()?;
        Some(match self.unit {
            Unit::PerSecond => theirs / self.ours,
            _ => self.ours / theirs,
        })
    }

    pub fn meets_target(&self) -> Option<bool> {
        Some(match self.target? {
            Target::Faster(times) => self.relative_cost()? * times <= 1.0,
            Target::Within(times) => self.relative_cost()? <= times,
            Target::AtMost(limit) => self.ours <= limit,
            Target::AtLeast(limit) => self.ours >= limit,
        })
    }

    pub fn ratio_text(&self) -> String {
        let Some(cost) = self.relative_cost() else {
            return String::new();
        };
        match self.unit {
            Unit::Bits | Unit::Bytes | Unit::Percent | Unit::Count => {
                format!("{}x as much", number(cost))
            }
            _ if cost < 0.95 => format!("{}x faster", number(1.0 / cost)),
            _ => format!("{}x the cost", number(cost)),
        }
    }

    pub fn target_text(&self) -> String {
        let target = match self.target {
            Some(Target::Faster(times)) => format!("{times}x faster"),
            Some(Target::Within(times)) => format!("at most {times}x"),
            Some(Target::AtMost(limit)) => format!("at most {limit}{}", self.unit.suffix()),
            Some(Target::AtLeast(limit)) => format!("at least {limit}{}", self.unit.suffix()),
            None => return String::new(),
        };
        match self.meets_target() {
            Some(true) => format!("{target}: met"),
            _ => format!("{target}: MISSED"),
        }
    }

    /// The peer's name and figure, or blanks.
    pub fn peer_text(&self) -> (&str, String) {
        match &self.peer {
            Some((name, theirs)) => (name, self.unit.text(*theirs)),
            None => ("", String::new()),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (peer, theirs) = self.peer_text();
        let (name, ours) = (&self.name, self.unit.text(self.ours));
        let (ratio, target) = (self.ratio_text(), self.target_text());
        let peer = peer.replace('`', "");
        let line = format!("{name:<28}{ours:>12} {theirs:>12} {peer:<26} {ratio:<15} {target}");
        f.write_str(line.trim_end())
    }
}

impl Unit {
    pub fn text(self, figure: f64) -> String {
        match self {
            Self::Count if figure.fract() == 0.0 => figure.to_string(),
            _ => number(figure) + self.suffix(),
        }
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Nanos => " ns",
            Self::Micros => " µs",
            Self::Millis => " ms",
            Self::Seconds => " s",
            Self::Bits => " bits",
            Self::Bytes => " B",
            Self::Percent => "%",
            Self::Count => "",
            Self::PerSecond => "/s",
        }
    }
}

/// At least three digits, and commas between thousands.
fn number(figure: f64) -> String {
    match figure {
        ..10.0 => format!("{figure:.2}"),
        ..100.0 => format!("{figure:.1}"),
        _ => thousands(figure.round() as u64),
    }
}

pub fn thousands(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", thousands(count / 1000), count % 1000),
    }
}
