//! Reads ids from a file or a pipe: one per line, or a column of a table.

use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memchr_iter;
use tokio::sync::mpsc::Sender;

use super::Counts;
use super::chunk::Chunk;
use super::header::{self, Header};
use super::id::{self, RoundingDetector};
use super::records::{NO_DELIMITER, Records};
use crate::exit::Exit;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, clap::Args)]
pub struct Format {
    /// Read a CSV or TSV file, and take the column with this name
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// The line with the columns' names, if it can't be told
    #[arg(long, value_name = "N", requires = "column")]
    header_line: Option<u64>,
    /// For a file that is not UTF-8 and has no byte-order mark, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("try windows-1252, utf-16le, gbk or shift_jis")
}

/// An open file or pipe of ids.
pub struct File {
    name: String,
    file: std::fs::File,
    format: Format,
    verbatim: bool,
    /// An estimate. `None` for a pipe.
    pub line_count: Option<u64>,
}

impl File {
    pub fn open(path: &Path, format: Format, verbatim: bool) -> anyhow::Result<Self> {
        let (name, file) = if path == Path::new("-") {
            let stdin = std::io::stdin().as_fd().try_clone_to_owned();
            ("standard input".into(), stdin.map(Into::into))
        } else {
            (path.display().to_string(), std::fs::File::open(path))
        };
        let unreadable = |why| Exit::BadInput.because(format!("{name}: {why}"));
        let file: std::fs::File = file.map_err(unreadable)?;
        if file.is_terminal() {
            return Err(Exit::Usage.because("name a file, pipe ids in, or pass --query"));
        }
        let line_count = estimate_lines(&file).map_err(unreadable)?;
        Ok(Self {
            name,
            file,
            format,
            verbatim,
            line_count,
        })
    }

    /// Sends all ids to `chunks`, starting with the empty chunk `first`. Blocks the thread.
    pub fn read(self, first: Chunk, chunks: &Sender<Chunk>) -> anyhow::Result<Counts> {
        let outcome = self.read_ids(first, chunks);
        outcome.map_err(|error| Exit::BadInput.because(format!("{}: {error:#}", self.name)))
    }

    fn read_ids(&self, first: Chunk, chunks: &Sender<Chunk>) -> anyhow::Result<Counts> {
        let mut text = DecodeReaderBytesBuilder::new()
            .encoding(self.format.encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(true)
            .build(&self.file);
        let mut head = Vec::new();
        let mut header = None;
        if let Some(column) = &self.format.column {
            let mut start = text.by_ref().take(BUFFER_BYTES as u64);
            start.read_to_end(&mut head)?;
            header = Some(header::find(&head, column, self.format.header_line)?);
        }
        let text = BufReader::with_capacity(BUFFER_BYTES, head.chain(text));
        let delimiter = header.map_or(NO_DELIMITER, |header| header.delimiter);
        let reader = IdReader {
            header,
            verbatim: self.verbatim,
            chunk: first,
            ..IdReader::default()
        };
        let quoting = header.is_some() || !self.verbatim;
        reader.read(Records::new(text, delimiter, quoting), chunks)
    }
}

/// Samples the whole file, so that the filter can be sized up front and need not grow.
fn estimate_lines(file: &std::fs::File) -> std::io::Result<Option<u64>> {
    const SAMPLES: u64 = 256;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(None);
    }
    let stride = metadata.len().div_ceil(SAMPLES).max(1);
    let mut buffer = vec![0; stride.min(4096) as usize];
    let mut counts = [(b'\n', 0), (b'\r', 0)];
    for sample in 0..SAMPLES {
        let length = file.read_at(&mut buffer, sample * stride)?;
        for (line_end, count) in &mut counts {
            *count += memchr_iter(*line_end, &buffer[..length]).count() as u64;
        }
    }
    Ok(Some(
        1 + counts[0].1.max(counts[1].1) * stride / buffer.len() as u64,
    ))
}

/// Turns records into chunks of checked ids.
#[derive(Default)]
struct IdReader {
    header: Option<Header>,
    verbatim: bool,
    rounding: RoundingDetector,
    chunk: Chunk,
    counts: Counts,
}

impl IdReader {
    fn read(
        mut self,
        mut records: Records<impl BufRead>,
        chunks: &Sender<Chunk>,
    ) -> anyhow::Result<Counts> {
        let send = |chunk| chunks.blocking_send(chunk).map_err(|_| anyhow!("stopped"));
        while self
            .read_some(&mut records)
            .with_context(|| format!("line {}", records.line()))?
        {
            self.chunk.take_if_full().map(send).transpose()?;
        }
        self.rounding.check()?;
        send(self.chunk)?;
        Ok(self.counts)
    }

    /// Reads one record, or a run of plain lines. False at the end.
    fn read_some(&mut self, records: &mut Records<impl BufRead>) -> anyhow::Result<bool> {
        if let Some(header) = self.header {
            return self.read_row(records, header);
        }
        let (lines, count) = self.take_plain_lines(records.peek()?);
        if count > 0 {
            records.skip(lines, count);
        } else if records.advance()? {
            self.take(records.cell(0), !records.is_quoted(0))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// The fast path: copies the leading lines that need no cleaning. Returns their bytes and
    /// count.
    fn take_plain_lines(&mut self, text: &[u8]) -> (usize, u64) {
        let (mut size, mut count) = (0, 0);
        for end in memchr_iter(b'\n', id::plain_prefix(text)) {
            if end == size {
                break;
            } else if !self.verbatim {
                self.rounding.observe(&text[size..end]);
            }
            (size, count) = (end + 1, count + 1);
        }
        self.chunk.push_lines(&text[..size], count);
        self.counts.ids += count;
        (size, count)
    }

    fn read_row(
        &mut self,
        records: &mut Records<impl BufRead>,
        header: Header,
    ) -> anyhow::Result<bool> {
        let more = records.advance();
        if records.line() <= header.line {
            // A title need not be well-formed.
            return Ok(more.unwrap_or(true));
        } else if !more? {
            return Ok(false);
        }
        if records.width() != header.width && !fits(records, header)? {
            return Ok(true);
        }
        let whole_line = header.width == 1 && !records.is_quoted(0);
        if !self.take(records.cell(header.index), whole_line)? {
            self.counts.rows_without_id += u64::from(!records.cells().all(is_blank));
        }
        Ok(true)
    }

    /// Cleans a cell and adds its id to the chunk. False if the cell is empty.
    fn take(&mut self, cell: &[u8], whole_line: bool) -> anyhow::Result<bool> {
        let is_exact = self.verbatim || id::is_plain(cell);
        let id = match is_exact {
            true => cell,
            false => id::clean(cell, whole_line)?,
        };
        if id.is_empty() {
            return Ok(false);
        } else if !self.verbatim {
            self.rounding.observe(id);
        }
        self.chunk.push(id);
        if !is_exact {
            id::alternate_forms(cell, id).for_each(|form| self.chunk.push(&form));
        }
        self.counts.ids += 1;
        Ok(true)
    }
}

/// Checks a row whose width differs from the header's. False if it is blank, and an error if its id
/// may be in the wrong column.
fn fits(records: &Records<impl BufRead>, header: Header) -> anyhow::Result<bool> {
    if records.cells().all(is_blank) {
        return Ok(false);
    }
    // An extra or missing cell shifts those after it. A single cell may be a whole row that uses
    // another delimiter.
    let (cells, columns) = (records.width(), header.width);
    let first = records.cell(0);
    let in_place = match cells {
        1 => header.index == 0 && !first.iter().any(|byte| header::DELIMITERS.contains(byte)),
        _ if cells < columns => header.index < cells,
        _ => records.cells().skip(columns).all(is_blank),
    };
    ensure!(
        in_place,
        "the header on line {} has {columns} columns, but the row that starts {} has {cells}",
        header.line,
        id::show(first)
    );
    Ok(true)
}

fn is_blank(cell: &[u8]) -> bool {
    str::from_utf8(cell).is_ok_and(|text| text.chars().all(id::is_padding))
}
