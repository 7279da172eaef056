//! Reads text as CSV records, and keeps count of its lines.
//!
//! `csv_core`, the parser of the `csv` crate, unquotes the cells. It accepts any input,
//! so a stray quote would silently swallow the rows after it. We therefore feed it one cell at a
//! time and check each quoted cell against its raw text, which `csv::Reader` doesn't expose.

use std::io::BufRead;
use std::ops::Range;

use anyhow::ensure;
use csv_core::ReadFieldResult;
use memchr::{memchr, memchr2};

/// A delimiter that no line holds.
pub const NO_DELIMITER: u8 = b'\n';
/// Limits the work that the fast path wastes when the next line turns out not to be plain.
const LONGEST_PEEK: usize = 1024;
const LONGEST_RECORD: usize = 16 << 20;

/// A cursor over the records of `input`.
pub struct Records<R> {
    input: R,
    parser: csv_core::Reader,
    delimiter: u8,
    quoting: bool,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
    lines_read: u64,
    first_line: u64,
    /// The record as it was read, with its line ends.
    text: Vec<u8>,
    /// The unquoted cells, each at the offset that it has in `text`.
    values: Vec<u8>,
    cells: Vec<Cell>,
}

struct Cell {
    span: Range<usize>,
    quoted: bool,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, delimiter: u8, quoting: bool) -> Self {
        let mut parser = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
        // Its first read strips a byte-order mark, which the decoder has done already.
        parser.read_field(b"\n", &mut [0]);
        Self {
            input,
            parser,
            delimiter,
            quoting,
            after_cr: false,
            lines_read: 0,
            first_line: 0,
            text: Vec::new(),
            values: Vec::new(),
            cells: Vec::new(),
        }
    }

    /// Moves to the next record. False at the end.
    pub fn advance(&mut self) -> anyhow::Result<bool> {
        self.text.clear();
        self.cells.clear();
        self.first_line = self.lines_read + 1;
        if !self.append_line()? {
            return Ok(false);
        }
        let mut start = 0;
        while start < self.text.len() {
            start = self.read_cell(start)?;
        }
        Ok(true)
    }

    /// Some buffered text from the start of the next line. May be empty before the end.
    pub fn peek(&mut self) -> std::io::Result<&[u8]> {
        let buffer = self.input.fill_buf()?;
        Ok(if self.after_cr {
            &[]
        } else {
            &buffer[..buffer.len().min(LONGEST_PEEK)]
        })
    }

    /// Moves past whole lines that `peek` has shown.
    pub fn skip(&mut self, size: usize, lines: u64) {
        self.input.consume(size);
        self.lines_read += lines;
    }

    /// The line on which the record starts.
    pub fn line(&self) -> u64 {
        self.first_line
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        self.cells[index].quoted
    }

    /// A cell's text, without its quotes.
    pub fn cell(&self, index: usize) -> &[u8] {
        &self.values[self.cells[index].span.clone()]
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.width()).map(|index| self.cell(index))
    }

    /// Reads the cell at `start` in `text`, and returns where the next one starts.
    fn read_cell(&mut self, start: usize) -> anyhow::Result<usize> {
        // The parser takes a quote for an opening one only if no space comes before it.
        let open = start + count_spaces(self.text[start..].iter());
        let quoted = self.quoting && self.text[open] == b'"';
        if !quoted {
            let last = self.text.len() - 1;
            let end = memchr(self.delimiter, &self.text[start..last]).map_or(last, |at| start + at);
            self.values.resize(start, 0);
            self.values.extend_from_slice(&self.text[start..end]);
            let span = start..end;
            self.cells.push(Cell { span, quoted });
            return Ok(end + 1);
        }
        let (next, length) = self.parse_cell(open, start)?;
        let cell = self.check_quotes(open..next - 1, start..start + length)?;
        self.cells.push(cell);
        Ok(next)
    }

    /// Parses one cell from `text[from..]` into `values[to..]`, reading more lines while a quote is
    /// open. Returns the offset after its delimiter or line end, and the length of its value.
    fn parse_cell(&mut self, mut from: usize, to: usize) -> anyhow::Result<(usize, usize)> {
        let mut length = 0;
        loop {
            if self.values.len() < self.text.len() {
                self.values.resize(self.text.len(), 0);
            }
            let (input, output) = (&self.text[from..], &mut self.values[to + length..]);
            let (result, read, written) = self.parser.read_field(input, output);
            (from, length) = (from + read, length + written);
            if let ReadFieldResult::Field { .. } = result {
                return Ok((from, length));
            }
            ensure!(self.append_line()?, "a quote is never closed");
        }
    }

    /// Refuses a stray quote. `raw` is a cell in `text` that opens with a quote, and `value` is
    /// what the parser made of it.
    fn check_quotes(&mut self, raw: Range<usize>, value: Range<usize>) -> anyhow::Result<Cell> {
        let text = &self.text[raw.clone()];
        let padding = count_spaces(text.iter().rev());
        let quotes = |text: &[u8]| text.iter().filter(|&&byte| byte == b'"').count();
        let well_formed = text[..text.len() - padding].ends_with(b"\"")
            && quotes(text) == 2 + 2 * quotes(&self.values[value.clone()]);
        let spans_lines = || memchr2(b'\n', b'\r', text).is_some();
        if !well_formed {
            ensure!(
                !spans_lines() && !text.contains(&self.delimiter),
                "text follows a closing quote; a quote inside a cell is written \"\""
            );
            // The quotes are part of the text, as in `"Weird" Al`.
            let span = value.start..raw.end;
            self.values[span.clone()].copy_from_slice(&self.text[span.clone()]);
            return Ok(Cell {
                span,
                quoted: false,
            });
        }
        // Databases write tab-separated files with no quoting at all.
        ensure!(
            self.delimiter != b'\t' || !(spans_lines() && text.contains(&b'\t')),
            "a quote runs on over the rows below it"
        );
        Ok(Cell {
            span: value.start..value.end - padding,
            quoted: true,
        })
    }

    /// Adds a line and its end (LF, CRLF or a lone CR) to `text`. False at the end of the input.
    fn append_line(&mut self) -> anyhow::Result<bool> {
        self.lines_read += 1;
        if std::mem::take(&mut self.after_cr) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
            // Inside quotes, the whole CRLF is part of the cell.
            if !self.text.is_empty() {
                self.text.push(b'\n');
            }
        }
        let start = self.text.len();
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() && self.text.len() == start {
                return Ok(false);
            }
            let end = memchr2(b'\n', b'\r', buffer);
            let taken = end.unwrap_or(buffer.len());
            let is_whole = end.is_some() || buffer.is_empty();
            self.text.extend_from_slice(&buffer[..taken]);
            self.after_cr = buffer.get(taken) == Some(&b'\r');
            self.input.consume(taken + usize::from(end.is_some()));
            ensure!(
                self.text.len() <= LONGEST_RECORD,
                "the row is longer than 16 MiB, or a quote is never closed"
            );
            if is_whole {
                self.text.push(if self.after_cr { b'\r' } else { b'\n' });
                return Ok(true);
            }
        }
    }
}

fn count_spaces<'a>(bytes: impl Iterator<Item = &'a u8>) -> usize {
    bytes.take_while(|&&byte| byte == b' ').count()
}
