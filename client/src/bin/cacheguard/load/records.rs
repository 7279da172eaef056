//! Splits text into records and cells.
//!
//! Stricter about quotes than the `csv` crate, which lets a stray one swallow the rows after it.

use std::borrow::Cow;
use std::io::BufRead;
use std::ops::Range;

use anyhow::{bail, ensure};
use memchr::{memchr, memchr2};

/// A delimiter that no line holds.
pub const NO_DELIMITER: u8 = b'\n';
/// Bounds what is looked at in vain when the next line turns out to need a closer look.
const LONGEST_PEEK: usize = 1024;
const LONGEST_RECORD: usize = 16 << 20;

pub struct Records<R> {
    input: R,
    delimiter: u8,
    quoting: bool,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
    lines_read: u64,
    first_line: u64,
    text: Vec<u8>,
    cells: Vec<Cell>,
}

struct Cell {
    span: Range<usize>,
    quoted: bool,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, delimiter: u8, quoting: bool) -> Self {
        Self {
            input,
            delimiter,
            quoting,
            after_cr: false,
            lines_read: 0,
            first_line: 0,
            text: Vec::new(),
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
        let mut end = self.split_cell(0)?;
        while end < self.text.len() {
            end = self.split_cell(end + 1)?;
        }
        Ok(true)
    }

    /// Some of the text from the start of the next line on; perhaps none.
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

    pub fn cell(&self, index: usize) -> Cow<'_, [u8]> {
        let Cell { span, quoted } = &self.cells[index];
        let text = &self.text[span.clone()];
        if !quoted || !text.contains(&b'"') {
            return text.into();
        }
        let mut second_of_pair = true;
        let kept = text.iter().filter(|&&byte| {
            second_of_pair ^= byte == b'"';
            byte != b'"' || second_of_pair
        });
        kept.copied().collect()
    }

    pub fn cells(&self) -> impl Iterator<Item = Cow<'_, [u8]>> {
        (0..self.width()).map(|index| self.cell(index))
    }

    /// Notes the cell that starts at `start`, and returns where it ends.
    fn split_cell(&mut self, start: usize) -> anyhow::Result<usize> {
        let open = self.skip_spaces(start);
        if self.quoting
            && self.text.get(open) == Some(&b'"')
            && let Some(end) = self.split_quoted(open + 1)?
        {
            return Ok(end);
        }
        let rest = &self.text[start..];
        let end = start + memchr(self.delimiter, rest).unwrap_or(rest.len());
        self.cells.push(Cell {
            span: start..end,
            quoted: false,
        });
        Ok(end)
    }

    /// `None` if the quotes are only part of the text, as in `"Weird" Al`.
    fn split_quoted(&mut self, start: usize) -> anyhow::Result<Option<usize>> {
        let close = self.find_closing_quote(start)?;
        let end = self.skip_spaces(close + 1);
        let holds = |byte| self.text[start..close].contains(&byte);
        let spans_lines = || holds(b'\n') || holds(b'\r');
        if self.text.get(end).is_some_and(|&b| b != self.delimiter) {
            ensure!(
                !spans_lines() && !holds(self.delimiter),
                "text follows a closing quote; a quote inside a cell is written \"\""
            );
            return Ok(None);
        }
        // Databases write tab-separated files with no quoting at all.
        ensure!(
            self.delimiter != b'\t' || !(spans_lines() && holds(b'\t')),
            "a quote runs on over the rows below it"
        );
        self.cells.push(Cell {
            span: start..close,
            quoted: true,
        });
        Ok(Some(end))
    }

    fn find_closing_quote(&mut self, mut at: usize) -> anyhow::Result<usize> {
        loop {
            match memchr(b'"', &self.text[at..]).map(|found| at + found) {
                Some(quote) if self.text.get(quote + 1) == Some(&b'"') => at = quote + 2,
                Some(quote) => return Ok(quote),
                None => {
                    at = self.text.len();
                    self.keep_line_end()?;
                    ensure!(self.append_line()?, "a quote is never closed");
                }
            }
        }
    }

    /// Inside quotes, the end of the last line is part of the cell.
    fn keep_line_end(&mut self) -> std::io::Result<()> {
        if self.after_cr {
            self.text.push(b'\r');
        }
        if !self.after_cr || self.input.fill_buf()?.starts_with(b"\n") {
            self.text.push(b'\n');
        }
        Ok(())
    }

    fn skip_spaces(&self, at: usize) -> usize {
        at + self.text[at..].iter().take_while(|&&b| b == b' ').count()
    }

    /// A line ends at LF, CRLF or a lone CR.
    fn append_line(&mut self) -> anyhow::Result<bool> {
        let start = self.text.len();
        self.lines_read += 1;
        loop {
            let buffer = self.input.fill_buf()?;
            let Some(&first) = buffer.first() else {
                return Ok(self.text.len() > start);
            };
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = memchr2(b'\n', b'\r', buffer);
            let taken = end.unwrap_or(buffer.len());
            self.text.extend_from_slice(&buffer[..taken]);
            self.after_cr = buffer.get(taken) == Some(&b'\r');
            self.input.consume(taken + usize::from(end.is_some()));
            if self.text.len() > LONGEST_RECORD {
                bail!("the row is longer than 16 MiB, or a quote is never closed");
            } else if end.is_some() {
                return Ok(true);
            }
        }
    }
}
