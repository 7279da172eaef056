//! What a timed command must reply: a fast wrong answer is no result.

use testkit::Reply;

use super::Operation;

#[derive(Clone, Copy, Debug)]
pub enum Expect {
    Nil,
    Text(&'static str),
    Int(i64),
    /// An integer from 0 to the size of the batch.
    Count,
    /// An integer above zero, which later steps may use as `{token}`.
    Token,
    /// A string that starts so.
    Prefixed(&'static str),
    /// A list, or a map, with something in it.
    Fields,
    /// The value that was stored.
    Value,
    /// A read with this status, and with the value or the token that goes with it.
    Read(&'static str),
    /// A list with one such reply for each id of the batch.
    Each(&'static Expect),
    /// 1 for each `{probe}` that is stored, and 0 for the others but for false positives.
    Membership,
    /// That, or else this as a false positive.
    Mostly(&'static Expect, &'static Expect),
}

impl Expect {
    /// How many false positives are in the reply, or `None` if it is wrong.
    pub fn check(&self, reply: &Reply, operation: &mut Operation) -> Option<u64> {
        let batch = operation.dataset.batch;
        let right = match (self, reply) {
            (Self::Nil, _) => reply.is_nil(),
            (Self::Text(text), _) => reply == text,
            (Self::Int(number), _) => reply == number,
            (Self::Count, &Reply::Int(count)) => (0..=batch as i64).contains(&count),
            (Self::Token, &Reply::Int(token)) => {
                operation.token = token;
                token > 0
            }
            (Self::Prefixed(start), Reply::Bulk(text)) => text.starts_with(start.as_bytes()),
            (Self::Fields, Reply::Array(fields)) => !fields.is_empty(),
            (Self::Fields, Reply::Map(fields)) => !fields.is_empty(),
            (Self::Value, Reply::Bulk(value)) => *value == operation.dataset.value,
            (Self::Read(status), Reply::Array(read)) => return check_read(status, read, operation),
            (Self::Each(each), Reply::Array(items)) if items.len() as u64 == batch => {
                return items.iter().map(|item| each.check(item, operation)).sum();
            }
            (Self::Membership, Reply::Array(answers)) => return check_probes(answers, operation),
            (Self::Membership, _) => return check_probes(std::slice::from_ref(reply), operation),
            (Self::Mostly(usual, rare), _) => {
                let usual = usual.check(reply, operation);
                return usual.or_else(|| rare.check(reply, operation).map(|_| 1));
            }
            _ => false,
        };
        right.then_some(0)
    }
}

fn check_read(wanted: &str, read: &[Reply], operation: &mut Operation) -> Option<u64> {
    match read {
        [status, _, _] if *status != wanted => None,
        [_, _, token] if wanted == "load" => Expect::Token.check(token, operation),
        [_, value, _] if matches!(wanted, "hit" | "stale") => Expect::Value.check(value, operation),
        [_, value, _] => Expect::Nil.check(value, operation),
        _ => None,
    }
}

fn check_probes(answers: &[Reply], operation: &Operation) -> Option<u64> {
    let check = |(stored, answer): (bool, &Reply)| match (stored, answer) {
        (true, Reply::Int(1)) | (false, Reply::Int(0)) => Some(0),
        (false, Reply::Int(1)) => Some(1),
        _ => None,
    };
    let complete = answers.len() as u64 == operation.dataset.batch;
    let false_positives = operation.probes_stored().zip(answers).map(check).sum();
    if complete { false_positives } else { None }
}
