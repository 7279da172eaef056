//! Batches ids into chunks for `GUARD.LOAD`.

/// Large enough to amortise a round trip, small enough not to stall the server's other clients.
const CHUNK_BYTES: usize = 256 << 10;
/// The first ids each fault in a new page of a large filter, which costs the server fifty times as
/// much. So chunks stay small until about six ids per page have been sent.
const EARLY_CHUNK_BYTES: usize = 4 << 10;
const CAPACITY_PER_EARLY_ID: u64 = 500;

const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];

/// A batch of ids.
#[derive(Default)]
pub struct Chunk {
    /// One id per line, as `GUARD.LOAD` takes them.
    pub lines: Vec<u8>,
    /// Ids that `GUARD.LOAD` would split, trim, skip or refuse. They are sent with `GUARD.ADD`.
    pub not_line_safe: Vec<Vec<u8>>,
    pub count: u64,
    pub bytes: usize,
    early_ids_left: u64,
}

impl Chunk {
    /// The first chunk for a filter of this capacity.
    pub fn first(capacity: u64) -> Self {
        Self {
            early_ids_left: capacity / CAPACITY_PER_EARLY_ID,
            ..Self::default()
        }
    }

    pub fn push(&mut self, id: &[u8]) {
        if id.is_empty()
            || BYTE_ORDER_MARKS.iter().any(|mark| id.starts_with(mark))
            || memchr::memchr2(b'\n', b'\r', id).is_some()
        {
            self.not_line_safe.push(id.into());
        } else {
            self.lines.extend_from_slice(id);
            self.lines.push(b'\n');
        }
        self.count += 1;
        self.bytes += id.len() + 1;
    }

    /// Appends `count` line-safe ids, each ending in LF.
    pub fn push_lines(&mut self, lines: &[u8], count: u64) {
        self.lines.extend_from_slice(lines);
        self.count += count;
        self.bytes += lines.len();
    }

    pub fn ids(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.lines.split_inclusive(|&byte| byte == b'\n');
        let lines = lines.map(|line| &line[..line.len() - 1]);
        lines.chain(self.not_line_safe.iter().map(Vec::as_slice))
    }

    /// Returns the chunk if it is ready to send, and leaves an empty one in its place.
    pub fn take_if_full(&mut self) -> Option<Self> {
        let full = if self.early_ids_left > 0 {
            EARLY_CHUNK_BYTES
        } else {
            CHUNK_BYTES
        };
        (self.bytes >= full).then(|| {
            let next = Self {
                early_ids_left: self.early_ids_left.saturating_sub(self.count),
                ..Self::default()
            };
            std::mem::replace(self, next)
        })
    }
}
