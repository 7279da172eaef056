//! A RESP2 reply as `redis-cli` prints it on a terminal.

use testkit::Reply;

pub fn lines(command: &str, reply: &Reply) -> Vec<String> {
    match reply {
        // Printed raw. Its headings and blank lines read as comments in a transcript.
        Reply::Bulk(_) if command.to_uppercase().starts_with("INFO") => {
            let is_field = |line: &&str| !line.is_empty() && !line.starts_with('#');
            reply
                .text()
                .lines()
                .filter(is_field)
                .map(String::from)
                .collect()
        }
        _ => nested(reply),
    }
}

fn nested(reply: &Reply) -> Vec<String> {
    vec![match reply {
        Reply::Nil => "(nil)".into(),
        Reply::Int(number) => format!("(integer) {number}"),
        Reply::Status(text) => text.clone(),
        Reply::Error(message) => format!("(error) {message}"),
        Reply::Bulk(bytes) => format!("\"{}\"", bytes.escape_ascii()).replace("\\'", "'"),
        Reply::Array(items) if items.is_empty() => "(empty array)".into(),
        Reply::Array(items) => return items.iter().zip(1..).flat_map(numbered).collect(),
        _ => panic!("transcripts are in RESP2, and this is not: {reply:?}"),
    }]
}

/// Leaves out the indentation, which isn't compared.
fn numbered((item, number): (&Reply, usize)) -> Vec<String> {
    let mut lines = nested(item);
    lines[0] = format!("{number}) {}", lines[0]);
    lines
}
