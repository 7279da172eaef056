//! Text ids that the database matches more loosely than a guard, which compares bytes.
//!
//! If a column that ignores case holds `Bob`, SQL finds a row for `bob`, and a guard blocks it.

use std::borrow::Cow;

/// How the application writes the ids that it looks up.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Spelling {
    /// Byte for byte as the database stores them
    Stored,
    /// As stored, but in lower case
    Lower,
}

impl Spelling {
    /// A stored id as the application writes it. Lower case is Unicode's, as in Rust, Python and
    /// JavaScript; SQL's `LOWER` differs for `İ` and a final sigma.
    pub fn apply(self, id: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Stored => id.into(),
            Self::Lower => match str::from_utf8(id) {
                Ok(text) => text.to_lowercase().into_bytes().into(),
                Err(_) => id.to_ascii_lowercase().into(),
            },
        }
    }
}

/// What a MySQL or MariaDB collation may ignore. `None` if it compares bytes.
pub fn ignored_by_mysql(collation: &str) -> Option<&'static str> {
    match collation {
        "binary" | "utf8mb4_0900_bin" => None,
        _ if collation.ends_with("_nopad_bin") => None,
        _ if collation.ends_with("_bin") => Some("trailing spaces"),
        _ if collation.ends_with("_ci") => Some("case, and perhaps accents and trailing spaces"),
        _ => Some("some differences in Unicode, and perhaps trailing spaces"),
    }
}

/// What a PostgreSQL column may ignore, from `pg_type.typname` and
/// `pg_collation.collisdeterministic`. `None` if it compares bytes.
pub fn ignored_by_postgres(type_name: &str, deterministic: bool) -> Option<&'static str> {
    match type_name {
        _ if !deterministic => Some("case or accents, by its nondeterministic collation"),
        "citext" => Some("case"),
        "bpchar" => Some("trailing spaces"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_binary_collations_that_do_not_pad_compare_bytes() {
        for exact in ["binary", "utf8mb4_0900_bin", "latin1_nopad_bin"] {
            assert_eq!(ignored_by_mysql(exact), None, "{exact}");
        }
        for loose in ["utf8mb4_bin", "utf8mb4_0900_ai_ci", "utf8mb4_0900_as_cs"] {
            assert!(ignored_by_mysql(loose).is_some(), "{loose}");
        }
    }
}
