//! Ids on their way to the server.

/// Large enough to make a round trip cheap, small enough not to hold other clients up.
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Chunk {
    /// One id a line, as `GUARD.LOAD` takes them.
    pub lines: Vec<u8>,
    /// Ids that `GUARD.LOAD` would split, trim or skip.
    pub awkward: Vec<Vec<u8>>,
    pub count: u64,
    bytes: usize,
}

impl Chunk {
    pub fn push(&mut self, id: &[u8]) {
        if id.is_empty()
            || id.ends_with(b"\r")
            || id.starts_with("\u{feff}".as_bytes())
            || memchr::memchr(b'\n', id).is_some()
        {
            self.awkward.push(id.into());
        } else {
            self.lines.extend_from_slice(id);
            self.lines.push(b'\n');
        }
        self.count += 1;
        self.bytes += id.len() + 1;
    }

    /// `lines` are `count` ids that aren't awkward, each with its LF.
    pub fn push_lines(&mut self, lines: &[u8], count: u64) {
        self.lines.extend_from_slice(lines);
        self.count += count;
        self.bytes += lines.len();
    }

    pub fn take_if_full(&mut self) -> Option<Self> {
        (self.bytes >= CHUNK_BYTES).then(|| std::mem::take(self))
    }
}
