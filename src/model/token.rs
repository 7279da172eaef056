//! The one source of lease, write-mark, rebuild and fencing tokens.

use std::ops::RangeInclusive;

use super::time::{MAX_DURATION_MS, Micros};

pub type Token = u64;

/// Below 2^53, so that JavaScript and Lua hold every token exactly.
pub const TOKENS: RangeInclusive<Token> = 1..=(1 << 53) - 1;

/// Leaves room above any stored token for decades of new ones.
pub const STORED: RangeInclusive<Token> = 1..=7 << 50;

/// How far ahead of our clock a restored token may be. Its node's clock may once have jumped.
const MAX_LEAD: Micros = MAX_DURATION_MS * 1_000;

/// Tokens further ahead of the clock than this can't count on it to keep later ones higher.
const SKEW: Micros = 1_000_000;

#[derive(Default)]
pub struct Tokens {
    last: Token,
}

impl Tokens {
    pub fn issue(&mut self, now: Micros) -> Token {
        self.last = now.max(self.last + 1);
        self.last
    }

    /// Keeps later tokens above one that was loaded or replicated.
    pub fn observe(&mut self, token: Token) {
        self.last = self.last.max(token);
    }

    /// Whether a client may restore this token. Every later one would have to be above it.
    pub fn is_plausible(&self, token: Token, now: Micros) -> bool {
        token <= self.last.max(now + MAX_LEAD)
    }

    /// Whether a clock that was once ahead has left the tokens above the time.
    pub fn is_ahead_of(&self, now: Micros) -> bool {
        self.last > now + SKEW
    }

    /// Moves past the tokens that a crash or a failover may have lost.
    pub fn skip_lost(&mut self, now: Micros, margin: Micros) {
        // Normally the clock is above them all, but it may yet step back.
        let margin = if self.is_ahead_of(now) { margin } else { 0 };
        self.last = now.max(self.last + margin);
    }

    pub fn last(&self) -> Token {
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_rise_while_the_clock_stands_or_steps_back() {
        let mut tokens = Tokens::default();
        let issued = [500, 500, 100, 900].map(|now| tokens.issue(now));
        assert_eq!(issued, [500, 501, 502, 900]);
        tokens.observe(2000);
        assert_eq!(tokens.issue(901), 2001);
    }
}
