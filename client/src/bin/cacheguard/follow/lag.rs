//! Measures how far the follower is behind, on its own clock alone.
//!
//! The end of the log is sampled. Once a sample has been applied, so has everything that was
//! committed before it was asked for. The lag is the time since then.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::position::Position;
use crate::followers::LAG_LIMIT;

const MOST_SAMPLES: usize = 4096;

pub struct Lag {
    started: Instant,
    applied: Option<Position>,
    /// The samples that have not been applied yet, oldest first.
    heads: VecDeque<(Instant, Position)>,
    caught_up_at: Option<Instant>,
}

impl Lag {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            applied: None,
            heads: VecDeque::new(),
            caught_up_at: None,
        }
    }

    /// Over the limit until a first sample has been applied.
    pub fn get(&self) -> Duration {
        match self.caught_up_at {
            Some(at) => at.elapsed(),
            None => LAG_LIMIT + self.started.elapsed(),
        }
    }

    pub fn note_head(&mut self, asked_at: Instant, head: Position) {
        self.heads.truncate(MOST_SAMPLES - 1);
        self.heads.push_back((asked_at, head));
        self.advance();
    }

    pub fn note_applied(&mut self, position: Position) {
        self.applied = Some(position);
        self.advance();
    }

    fn advance(&mut self) {
        let is_applied = |(_, head): &(_, Position)| Some(head) <= self.applied.as_ref();
        if let Some(last) = self.heads.iter().rposition(is_applied) {
            self.caught_up_at = Some(self.heads[last].0);
            self.heads.drain(..=last);
        }
    }
}
