//! The text that `GUARD.LOAD` takes: one item a line.

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

/// Text whose lines would load as other items than its author meant, and so block real rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadLines {
    Utf16,
    LoneCarriageReturn,
}

pub fn items(text: &[u8]) -> Result<impl Iterator<Item = &[u8]>, BadLines> {
    if UTF16_MARKS.iter().any(|mark| text.starts_with(mark)) {
        return Err(BadLines::Utf16);
    }
    if memchr::memchr_iter(b'\r', text).any(|at| text.get(at + 1).is_some_and(|&b| b != b'\n')) {
        return Err(BadLines::LoneCarriageReturn);
    }
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    Ok(ends.filter_map(move |end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        // Files joined with `cat` have a mark at each seam.
        let line = line.strip_prefix(UTF8_MARK).unwrap_or(line);
        (!line.is_empty()).then_some(line)
    }))
}
