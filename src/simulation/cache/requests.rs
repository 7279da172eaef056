//! The options that clients draw at random, and how they are written.

use std::fmt::{self, Display};

use fastrand::Rng;

pub const BUDGET: usize = 2;

pub const TAGS: usize = 4;

/// A bit for each tag.
pub type TagSet = u8;

/// The tag that a key's values always have, if they have any. Two keys share one.
pub fn own_tag(key: usize) -> usize {
    key % 2
}

pub fn tags_in(set: TagSet) -> impl Iterator<Item = usize> {
    (0..TAGS).filter(move |tag| set >> tag & 1 == 1)
}

/// The simulation's own units, as it shares nothing with the model.
pub type Ms = u64;

fn sometimes<T>(rng: &mut Rng, one_in: u8, draw: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..one_in) == 0).then(|| draw(rng))
}

fn option(out: &mut fmt::Formatter, word: &str, value: Option<impl Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(out, " {word} {value}"))
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub lease_ms: Ms,
    pub no_stale: bool,
    min_fresh_ms: Option<Ms>,
    pub not_after: Option<Ms>,
    pub budgeted: bool,
}

impl Reading {
    pub fn draw(rng: &mut Rng, now: Ms) -> Self {
        Self {
            lease_ms: rng.u64(1..150),
            no_stale: rng.u8(..4) == 0,
            min_fresh_ms: sometimes(rng, 6, |rng| rng.u64(..200)),
            not_after: sometimes(rng, 5, |rng| now + rng.u64(..150)),
            budgeted: rng.bool(),
        }
    }
}

impl Display for Reading {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "LEASE {}", self.lease_ms)?;
        option(out, "NOSTALE", self.no_stale.then_some(""))?;
        option(out, "MINFRESH", self.min_fresh_ms)?;
        option(out, "NOTAFTER", self.not_after)?;
        option(out, "BUDGET db", self.budgeted.then_some(BUDGET))
    }
}

/// What the database held at one moment.
#[derive(Clone, Copy, Default)]
pub struct Row {
    pub version: u64,
    pub deleted: bool,
}

#[derive(Clone, Copy)]
pub struct Storing {
    pub row: Row,
    pub life_ms: Ms,
    pub stale_ms: Option<Ms>,
    pub idle_ms: Option<Ms>,
    pub version: Option<u64>,
    pub tags: TagSet,
}

impl Storing {
    pub fn draw(rng: &mut Rng, row: Row, versioned: bool, own_tag: Option<usize>) -> Self {
        let mut span = |one_in| sometimes(rng, one_in, |rng| rng.u64(1..300));
        Self {
            row,
            stale_ms: span(2).filter(|_| !row.deleted),
            idle_ms: span(5).filter(|_| !row.deleted),
            life_ms: rng.u64(1..200),
            version: Some(row.version).filter(|_| versioned && rng.u8(..20) > 0),
            tags: own_tag.map_or(0, |own| 1 << own | 1 << rng.usize(..TAGS)),
        }
    }
}

/// Starts with the value, unless it is for `CACHE.ABSENT`.
impl Display for Storing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        option(
            out,
            "",
            Some(self.row.version).filter(|_| !self.row.deleted),
        )?;
        write!(out, " PX {}", self.life_ms)?;
        option(out, "STALE", self.stale_ms)?;
        option(out, "IDLE", self.idle_ms)?;
        option(out, "VERSION", self.version)?;
        option(
            out,
            "TAGS",
            Some(self.tags.count_ones()).filter(|&count| count > 0),
        )?;
        tags_in(self.tags).try_for_each(|tag| write!(out, " t{tag}"))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Invalidating {
    pub stale_ms: Option<Ms>,
    pub settle_ms: Option<Ms>,
    pub version: Option<u64>,
}

impl Invalidating {
    pub fn draw(rng: &mut Rng, version: Option<u64>) -> Self {
        Self {
            stale_ms: sometimes(rng, 3, |rng| rng.u64(..200)),
            settle_ms: sometimes(rng, 5, |rng| rng.u64(..200)),
            version,
        }
    }
}

impl Display for Invalidating {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        option(out, "STALE", self.stale_ms)?;
        option(out, "SETTLE", self.settle_ms)?;
        option(out, "VERSION", self.version)
    }
}
