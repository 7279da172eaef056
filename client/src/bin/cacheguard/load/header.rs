//! Finds a table's header row, delimiter and id column, skipping any title lines.

use anyhow::bail;

use super::id::{is_padding, show};
use super::records::{NO_DELIMITER, Records};

pub const DELIMITERS: [u8; 4] = *b",;\t|";
const LINES_SEARCHED: u64 = 50;

/// Where the header is, and how the rows below it are laid out.
#[derive(Clone, Copy)]
pub struct Header {
    pub line: u64,
    pub delimiter: u8,
    /// Which cell holds the id.
    pub index: usize,
    pub width: usize,
}

/// A row near the top, split at one of the delimiters.
struct Row {
    line: u64,
    delimiter: u8,
    names: Vec<String>,
}

/// Looks in `head`, the start of the file, and only at `line` if that is given.
pub fn find(head: &[u8], column: &str, line: Option<u64>) -> anyhow::Result<Header> {
    let splits = DELIMITERS.iter().flat_map(|&at| rows(head, at, line));
    let mut rows: Vec<Row> = splits.collect();
    rows.sort_by_key(|row| (row.line, std::cmp::Reverse(row.names.len())));
    let mut found = rows.iter().filter_map(|row| Some((row, row.find(column)?)));
    let Some((row, index)) = found.next() else {
        bail!(no_such_column(head, &rows, column));
    };
    if row.names[index + 1..].contains(&row.names[index]) {
        bail!("line {}: two columns are named {column:?}", row.line);
    }
    let header = row.header(index);
    let rival = found.find(|(other, other_index)| {
        let other_header = other.header(*other_index);
        let differs = (other_header.delimiter, *other_index) != (header.delimiter, index);
        other.line > row.line && differs && other.has_only_words()
    });
    if let Some((other, _)) = rival {
        bail!(
            "lines {} and {} could both be the header with {column:?}; choose with --header-line",
            row.line,
            other.line
        );
    }
    Ok(header)
}

fn rows(head: &[u8], delimiter: u8, only_line: Option<u64>) -> Vec<Row> {
    let mut records = Records::new(head, delimiter, true);
    let mut rows = Vec::new();
    // What doesn't split at this delimiter may do so at another.
    while records.line() < only_line.unwrap_or(LINES_SEARCHED) {
        match records.advance() {
            Ok(false) => break,
            Ok(true) if only_line.is_none_or(|line| line == records.line()) => rows.push(Row {
                line: records.line(),
                delimiter,
                names: records.cells().map(name).collect(),
            }),
            _ => {}
        }
    }
    rows
}

fn name(cell: &[u8]) -> String {
    String::from_utf8_lossy(cell)
        .trim_matches(is_padding)
        .into()
}

fn no_such_column(head: &[u8], rows: &[Row], column: &str) -> String {
    let named = |row: &&Row| row.names.iter().filter(|name| !name.is_empty()).count();
    let likeliest = rows.iter().rev().max_by_key(named);
    match likeliest.filter(|row| named(row) > 0) {
        _ if head.contains(&0) => super::id::NOT_TEXT.into(),
        Some(row) => format!(
            "no column is named {column:?}; line {} has {}",
            row.line,
            show(row.names.join(", ").as_bytes())
        ),
        None => format!("no column is named {column:?}: the first lines are empty"),
    }
}

impl Row {
    fn find(&self, column: &str) -> Option<usize> {
        let position = |same: &dyn Fn(&str) -> bool| self.names.iter().position(|name| same(name));
        let lower = column.to_lowercase();
        position(&|name| name == column).or_else(|| position(&|name| name.to_lowercase() == lower))
    }

    fn has_only_words(&self) -> bool {
        self.names.iter().all(|name| name.parse::<u64>().is_err())
    }

    fn header(&self, index: usize) -> Header {
        let width = self.names.len();
        Header {
            line: self.line,
            delimiter: if width > 1 {
                self.delimiter
            } else {
                NO_DELIMITER
            },
            index,
            width,
        }
    }
}
