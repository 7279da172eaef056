//! Which real token each written one stands for.

use std::collections::BTreeMap;

const TOKEN_DIGITS: usize = 16;

/// Written token to real token. All have the same length, so they sort as numbers do.
#[derive(Default)]
pub struct Tokens(BTreeMap<String, String>);

impl Tokens {
    pub fn put_in(&self, command: &str) -> String {
        let real = |run| self.0.get(run).map_or(run, String::as_str);
        runs(command).into_iter().map(real).collect()
    }

    pub fn same_line(&mut self, written: &str, real: &str, numbers_vary: bool) -> bool {
        let (written, real) = (runs(written), runs(real));
        let same = |(written, real): (&&str, &&str)| {
            if is_token(written) && is_token(real) {
                self.bind(written, real)
            } else {
                written == real || (numbers_vary && is_number(written) && is_number(real))
            }
        };
        written.len() == real.len() && written.iter().zip(&real).all(same)
    }

    /// Whether the written tokens still compare with each other as the real ones do.
    fn bind(&mut self, written: &str, real: &str) -> bool {
        let in_order = self.0.iter().all(|(w, r)| written.cmp(w) == real.cmp(r));
        self.0.insert(written.into(), real.into());
        in_order
    }
}

/// Cuts a line into runs of digits and runs of everything else.
fn runs(line: &str) -> Vec<&str> {
    let alike = |a: &u8, b: &u8| a.is_ascii_digit() == b.is_ascii_digit();
    let runs = line.as_bytes().chunk_by(alike);
    runs.map(|run| str::from_utf8(run).unwrap()).collect()
}

fn is_number(run: &str) -> bool {
    run.starts_with(|c: char| c.is_ascii_digit())
}

fn is_token(run: &str) -> bool {
    is_number(run) && run.len() == TOKEN_DIGITS
}
