//! Commands with gaps for keys, items, values and tokens.

use std::io::Write;
use std::ops::Range;

/// With a prefix of five bytes, that makes keys and items of fifteen.
const ID_DIGITS: usize = 10;
/// Ids from here on are never stored.
const FIRST_STRANGER: u64 = 5_000_000_000;
/// A prime, so that stepping by it visits every key before any comes again.
const STRIDE: u64 = 2_654_435_761;

/// The data that a piece of work runs on.
#[derive(Clone)]
pub struct Dataset {
    /// Ids `0..stored` exist already.
    pub stored: u64,
    /// Ids in one command.
    pub batch: u64,
    pub value: Vec<u8>,
}

impl Dataset {
    /// One id a command, and 100-byte values.
    pub fn new(stored: u64) -> Self {
        let (batch, value) = (1, Vec::new());
        let dataset = Self {
            stored,
            batch,
            value,
        };
        dataset.value_bytes(100)
    }

    pub fn stored(&self, stored: u64) -> Self {
        Self {
            stored,
            ..self.clone()
        }
    }

    pub fn batch(&self, batch: u64) -> Self {
        Self {
            batch,
            ..self.clone()
        }
    }

    pub fn value_bytes(&self, bytes: usize) -> Self {
        let value = (b'a'..=b'z').cycle().take(bytes).collect();
        Self {
            value,
            ..self.clone()
        }
    }
}

/// One pass through a piece of work's steps.
pub struct Operation<'a> {
    pub dataset: &'a Dataset,
    /// The last token that a step was granted.
    pub token: i64,
    number: u64,
}

impl<'a> Operation<'a> {
    pub fn new(dataset: &'a Dataset, number: u64) -> Self {
        Self {
            dataset,
            token: 0,
            number,
        }
    }

    /// For each `{probe}`, whether it is stored.
    pub fn probes_stored(&self) -> impl Iterator<Item = bool> {
        self.turns()
            .map(|turn| self.id(Ids::Probe, turn) < self.dataset.stored)
    }

    fn turns(&self) -> Range<u64> {
        self.number * self.dataset.batch..(self.number + 1) * self.dataset.batch
    }

    fn id(&self, ids: Ids, turn: u64) -> u64 {
        match ids {
            Ids::New => self.dataset.stored + turn,
            Ids::Probe if is_heads(turn) => FIRST_STRANGER + turn,
            Ids::Stored | Ids::Probe => turn * STRIDE % self.dataset.stored,
        }
    }
}

/// A coin that the processor's branch predictor can't learn.
fn is_heads(turn: u64) -> bool {
    let mixed = turn.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 29)).count_ones() % 2 == 1
}

#[derive(Clone, Copy)]
enum Ids {
    Stored,
    New,
    Probe,
}

#[derive(Clone, Copy)]
enum Gap {
    None,
    Value,
    Token,
    Ids(Ids),
    Lines,
}

const GAPS: [(&str, Gap); 6] = [
    ("{value}", Gap::Value),
    ("{token}", Gap::Token),
    ("{stored}", Gap::Ids(Ids::Stored)),
    ("{new}", Gap::Ids(Ids::New)),
    ("{probe}", Gap::Ids(Ids::Probe)),
    ("{lines}", Gap::Lines),
];

/// A command line whose words may end in a gap:
///
/// - `{stored}`: an id that exists, in scattered order
/// - `{new}`: the next id that doesn't exist yet
/// - `{probe}`: an id that exists, or with even odds one that never will
/// - `{lines}`: a batch of `{new}` ids as one argument, one a line
/// - `{value}` and `{token}`
///
/// A word with an id is repeated for each id of the batch.
pub struct Template {
    words: Vec<(String, Gap)>,
}

impl Template {
    pub fn parse(line: &str) -> Self {
        let word = |word: &str| {
            let gap = |&(name, gap): &(&str, Gap)| Some((word.strip_suffix(name)?.into(), gap));
            GAPS.iter()
                .find_map(gap)
                .unwrap_or((word.into(), Gap::None))
        };
        let words = line.split_whitespace().map(word).collect();
        Self { words }
    }

    pub fn command(&self) -> &str {
        &self.words[0].0
    }

    pub fn encode(&self, operation: &Operation, wire: &mut Vec<u8>) {
        let batch = operation.dataset.batch as usize;
        let repeats = |(_, gap): &(_, Gap)| if let Gap::Ids(_) = gap { batch } else { 1 };
        header(wire, '*', self.words.iter().map(repeats).sum());
        for (prefix, gap) in &self.words {
            let prefix = prefix.as_bytes();
            match *gap {
                Gap::None => bulk(wire, prefix, b""),
                Gap::Value => bulk(wire, prefix, &operation.dataset.value),
                Gap::Token => bulk(wire, prefix, operation.token.to_string().as_bytes()),
                Gap::Lines => lines(wire, prefix, operation),
                Gap::Ids(ids) => {
                    for turn in operation.turns() {
                        bulk(wire, prefix, &digits(operation.id(ids, turn)));
                    }
                }
            }
        }
    }
}

fn header(wire: &mut Vec<u8>, kind: char, length: usize) {
    write!(wire, "{kind}{length}\r\n").expect("a Vec takes any write");
}

fn bulk(wire: &mut Vec<u8>, prefix: &[u8], rest: &[u8]) {
    header(wire, '$', prefix.len() + rest.len());
    for part in [prefix, rest, b"\r\n"] {
        wire.extend_from_slice(part);
    }
}

fn lines(wire: &mut Vec<u8>, prefix: &[u8], operation: &Operation) {
    let line_bytes = prefix.len() + ID_DIGITS + 1;
    header(wire, '$', line_bytes * operation.dataset.batch as usize);
    for turn in operation.turns() {
        wire.extend_from_slice(prefix);
        wire.extend_from_slice(&digits(operation.id(Ids::New, turn)));
        wire.push(b'\n');
    }
    wire.extend_from_slice(b"\r\n");
}

/// Several times as fast as `format!`, which counts at a billion items.
fn digits(mut id: u64) -> [u8; ID_DIGITS] {
    let mut digits = [0; ID_DIGITS];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (id % 10) as u8;
        id /= 10;
    }
    digits
}
