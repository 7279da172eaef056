//! The counters of `CACHE.STATS`, for a bounded number of key prefixes.

use std::time::Duration;

use rustc_hash::FxHashMap;

const MAX_PREFIXES: usize = 256;
const MAX_PREFIX_BYTES: usize = 32;
/// In a full table, a prefix that has been idle this long makes room.
const IDLE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub enum Counter {
    Hits,
    Loads,
    LoadMs,
    Blocked,
    RefusedFills,
    SilentChanges,
}

impl Counter {
    pub const NAMES: [&str; 6] = [
        "hits",
        "loads",
        "load-ms",
        "blocked",
        "refused-fills",
        "silent-changes",
    ];
}

pub type Counters = [u64; Counter::NAMES.len()];

#[derive(Default)]
struct Row {
    counters: Counters,
    at_last_check: Counters,
}

#[derive(Default)]
pub struct Prefixes {
    rows: FxHashMap<Box<[u8]>, Row>,
    others: Counters,
    checked_at: Duration,
}

impl Prefixes {
    #[inline]
    pub fn add(&mut self, key: &[u8], counter: Counter, amount: u64) {
        let prefix = prefix_of(key);
        let counters = match self.rows.get_mut(prefix) {
            Some(row) => &mut row.counters,
            None => self.admit(prefix),
        };
        counters[counter as usize] += amount;
    }

    /// `None` stands for all the prefixes that have no row.
    pub fn iter(&self) -> impl Iterator<Item = (Option<&[u8]>, Counters)> {
        let others = Some((None, self.others)).filter(|_| self.others != Counters::default());
        self.rows
            .iter()
            .map(|(prefix, row)| (Some(&**prefix), row.counters))
            .chain(others)
    }

    pub fn total(&self, counter: Counter) -> u64 {
        self.iter()
            .map(|(_, counters)| counters[counter as usize])
            .sum()
    }

    /// Keeps a burst of odd keys from taking the table for good. `now` is monotonic.
    pub fn fold_idle(&mut self, now: Duration) {
        if self.rows.len() < MAX_PREFIXES || now < self.checked_at + IDLE {
            return;
        }
        self.checked_at = now;
        self.rows.retain(|_, row| {
            let is_idle = std::mem::replace(&mut row.at_last_check, row.counters) == row.counters;
            if is_idle {
                (self.others.iter_mut().zip(row.counters)).for_each(|(sum, count)| *sum += count);
            }
            !is_idle
        });
    }

    #[cold]
    fn admit(&mut self, prefix: &[u8]) -> &mut Counters {
        if self.rows.len() >= MAX_PREFIXES {
            return &mut self.others;
        }
        &mut self.rows.entry(prefix.into()).or_default().counters
    }
}

#[inline]
fn prefix_of(key: &[u8]) -> &[u8] {
    let colon = key.iter().position(|&byte| byte == b':');
    &key[..colon.unwrap_or(0).min(MAX_PREFIX_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_prefixes_make_room_and_lose_no_count() {
        let mut prefixes = Prefixes::default();
        (0..1_000).for_each(|n| prefixes.add(format!("{n}:x").as_bytes(), Counter::Hits, 1));
        assert_eq!(prefixes.iter().count(), MAX_PREFIXES + 1);
        for round in 1..=2 {
            prefixes.add(b"7:y", Counter::Hits, 1);
            prefixes.fold_idle(IDLE * round);
        }
        let left = Vec::from_iter(
            prefixes
                .iter()
                .map(|(prefix, counters)| (prefix, counters[0])),
        );
        assert_eq!(left, [(Some(&b"7"[..]), 3), (None, 999)]);
    }
}
