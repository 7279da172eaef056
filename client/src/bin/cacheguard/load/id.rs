//! Cleans and validates ids. A misread id would block a real row, so an ambiguous one is an error.

use std::sync::LazyLock;

use anyhow::{anyhow, bail, ensure};
use regex::Regex;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::header::DELIMITERS;

pub const NOT_TEXT: &str = "this is not plain text: unpack an archive, save a workbook as CSV, \
    or for UTF-16 without a byte-order mark pass --encoding utf-16le";
const IF_INTENDED: &str = "or pass --verbatim if the ids really look like that";
/// A spreadsheet keeps this many digits of a number, and writes zeros for the rest.
const SPREADSHEET_DIGITS: usize = 15;

static REFORMATTED: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"-?[0-9]+([.,][0-9]+[eE]\+?|[eE]\+)[0-9]+",
        r"-?[0-9]{1,3}([,.' \u{2019}\u{a0}\u{202f}][0-9]{2,3})*[,.' \u{2019}\u{a0}\u{202f}][0-9]{3}([.,]0+)?",
        r"-?[0-9]+[.,]0+",
        r#"=".*"|'[0-9]+|'.*'|[\u{201c}\u{2018}].*[\u{201d}\u{2019}]|\u{2212}[0-9]+"#,
        r"###+|#N/A|#[A-Z/0]+[!?]",
    ];
    Regex::new(&format!("^({})$", forms.join("|"))).expect("the pattern is valid")
});

/// Whitespace, and what editors and web pages leave: byte-order marks, zero-width marks, Ctrl-Z.
pub fn is_padding(c: char) -> bool {
    c.is_whitespace()
        || matches!(
            c,
            '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{1a}'
        )
}

/// Text from the file, made safe and short for a message.
pub fn show(text: &[u8]) -> String {
    let text: String = String::from_utf8_lossy(text).chars().take(120).collect();
    format!("{text:?}")
}

/// Whether the id has only ASCII letters, digits, `-`, `_` and `:`, and so needs no cleaning.
pub fn is_plain(cell: &[u8]) -> bool {
    cell.iter().fold(true, |all, &b| all & is_plain_byte(b))
}

/// A prefix of `text` that holds only plain ids and LFs. Whole blocks let the check be vectorised.
pub fn plain_prefix(text: &[u8]) -> &[u8] {
    const BLOCK: usize = 32;
    let is_plain_block = |block: &&[u8; BLOCK]| {
        block
            .iter()
            .fold(true, |all, &b| all & (is_plain_byte(b) | (b == b'\n')))
    };
    &text[..BLOCK * text.as_chunks().0.iter().take_while(is_plain_block).count()]
}

fn is_plain_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'-') | (byte == b'_') | (byte == b':')
}

/// Trims the id, and refuses one that looks damaged. `whole_line` is true for an unquoted line that
/// was not split into cells.
pub fn clean(cell: &[u8], whole_line: bool) -> anyhow::Result<&[u8]> {
    ensure!(!cell.contains(&0), NOT_TEXT);
    let text = str::from_utf8(cell)
        .ok()
        .filter(|t| !t.contains('\u{fffd}'));
    let text = text.ok_or_else(|| {
        let cell = show(cell);
        anyhow!("{cell} is not UTF-8; name the encoding, as in --encoding windows-1252")
    })?;
    let is_empty_cell = |c| whole_line && (c == ',' || c == ';');
    let id = text.trim_end_matches(|c| is_padding(c) || is_empty_cell(c));
    let id = id.trim_start_matches(is_padding);
    let shown = || show(id.as_bytes());
    if REFORMATTED.is_match(id) && id.parse::<std::net::Ipv4Addr>().is_err() {
        bail!(
            "{} looks like an id that a spreadsheet has reformatted; \
             export the column as text, {IF_INTENDED}",
            shown()
        );
    } else if whole_line && has_columns(id) {
        bail!(
            "{} looks like several columns; name the one with the ids in --column, {IF_INTENDED}",
            shown()
        );
    } else if id.contains(char::is_control) {
        bail!("the id {} holds a line break or control character", shown());
    }
    Ok(id.as_bytes())
}

/// Other spellings to load too: with the padding, which may be part of a text id, and in Unicode
/// NFC. An extra item in a filter never blocks a row, so loading them all is safe.
pub fn alternate_forms(cell: &[u8], id: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let padded = (id.len() < cell.len() && !is_number(id)).then(|| cell.into());
    let decomposed = str::from_utf8(id)
        .ok()
        .filter(|id| !id.is_ascii() && !is_nfc(id));
    let composed = decomposed.map(|id| id.nfc().collect::<String>().into());
    padded.into_iter().chain(composed)
}

fn has_columns(line: &str) -> bool {
    let after_number = line.split_once(' ').map(|(first, _)| first.as_bytes());
    line.bytes().any(|byte| DELIMITERS.contains(&byte))
        || line.contains("  ")
        || after_number.is_some_and(is_number)
}

fn is_number(id: &[u8]) -> bool {
    id.iter().all(u8::is_ascii_digit)
}

/// Detects a file whose long numbers were all rounded to 15 digits by a spreadsheet.
#[derive(Default)]
pub struct RoundingDetector {
    example: Vec<u8>,
    zeros: usize,
    disproved: bool,
}

impl RoundingDetector {
    /// The chance that real ids have this many such zeros and no other digit is one in a million.
    const TOO_MANY_ZEROS: usize = 6;

    pub fn observe(&mut self, id: &[u8]) {
        if self.disproved || id.len() <= SPREADSHEET_DIGITS || id[0] == b'0' || !is_number(id) {
            return;
        }
        let (kept, lost) = id.split_at(SPREADSHEET_DIGITS);
        self.disproved = lost.iter().any(|&digit| digit != b'0');
        self.zeros += lost.len();
        if self.example.is_empty() {
            self.example = [kept, lost].concat();
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.disproved || self.zeros < Self::TOO_MANY_ZEROS,
            "every long id ends in zeros, as {} does: a spreadsheet has rounded them to \
             {SPREADSHEET_DIGITS} digits; export the column as text, {IF_INTENDED}",
            show(&self.example)
        );
        Ok(())
    }
}
