//! The one source of lease, write-mark, rebuild and fencing tokens.

use std::ops::RangeInclusive;

use super::time::Micros;

pub type Token = u64;

/// Below 2^53, so that JavaScript and Lua hold every token exactly.
pub const TOKENS: RangeInclusive<Token> = 1..=(1 << 53) - 1;

/// Leaves room above any stored token for decades of new ones.
pub const STORED: RangeInclusive<Token> = 1..=7 << 50;

/// How far ahead of ours another node's clock may plausibly be.
const CLOCK_LEAD: Micros = 3_600_000_000;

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

    /// One token from the far future would drag every later one there.
    pub fn is_plausible(&self, token: Token, now: Micros) -> bool {
        token <= self.last.max(now + CLOCK_LEAD)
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
