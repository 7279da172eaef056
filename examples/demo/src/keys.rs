//! The table's keys: generated, or from a file with one a line.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_FILE_MIB: usize = 256;
const MAX_KEY_BYTES: usize = 4096;
const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn numbered(count: usize) -> Vec<String> {
    (1..=count).map(|number| number.to_string()).collect()
}

/// The distinct keys in the file's order: at least one.
pub fn read(path: &Path) -> Result<Vec<String>, String> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read it: {error}"))?;
    if bytes.len() > limit {
        return Err(format!("larger than the demo's {MAX_FILE_MIB} MiB"));
    }
    parse(&bytes)
}

fn parse(bytes: &[u8]) -> Result<Vec<String>, String> {
    // Follows a byte-order mark, so UTF-16 as Windows saves it is read too.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let mut seen = HashSet::new();
    let mut keys = Vec::new();
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let key = line.trim_matches(|c: char| c.is_whitespace() || c == BYTE_ORDER_MARK);
        check(key).map_err(|problem| format!("line {number} {problem}"))?;
        if !key.is_empty() && seen.insert(key) {
            keys.push(key.to_owned());
        }
    }
    if keys.is_empty() {
        return Err("it has no keys; write one a line".into());
    }
    Ok(keys)
}

fn check(key: &str) -> Result<(), String> {
    if key.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        Err("is not UTF-8 text; save the file as plain text in UTF-8".into())
    } else if key.len() > MAX_KEY_BYTES {
        Err(format!(
            "is longer than {MAX_KEY_BYTES} bytes; write one key a line"
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn files_as_people_save_them_give_the_same_keys() {
        for file in [
            "ann\nzoë\no'neil jr\n".into(),
            "ann\r\nzoë\r\no'neil jr".into(),
            "ann\rzoë\ro'neil jr\r".into(),
            "\u{feff}ann\n\u{feff}zoë\no'neil jr\n".into(),
            "\n ann\t\n\n  \nzoë\nann\no'neil jr \n\n".into(),
            utf16("\u{feff}ann\r\nzoë\r\no'neil jr\r\n", u16::to_le_bytes),
            utf16("\u{feff}ann\nzoë\no'neil jr\n", u16::to_be_bytes),
        ] {
            assert_eq!(parse(&file).unwrap(), ["ann", "zoë", "o'neil jr"]);
        }
    }

    #[test]
    fn other_files_get_a_message_that_names_the_cause() {
        for (file, cause) in [
            (Vec::new(), "no keys"),
            ("\u{feff}\r\n \r\n".into(), "no keys"),
            (b"ann\r\nzo\xeb\r\n".into(), "line 2 is not UTF-8"),
            (utf16("ann\n", u16::to_le_bytes), "line 1 is not UTF-8"),
            ("ann,".repeat(2000).into(), "line 1 is longer than 4096"),
        ] {
            let message = parse(&file).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
        let missing = read(Path::new("no/such/file")).unwrap_err();
        assert!(missing.contains("No such file"), "{missing}");
    }
}
