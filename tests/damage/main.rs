//! Mutated `DUMP` payloads and arguments: an error or a working object, and never a crash, a hang,
//! a leak or a replica that differs.
//!
//! `FUZZ_CASES` sets how many of each are tried, and `FUZZ_SEED` which. `make fuzz` is the long run.

mod arguments;
mod payload;
mod restore;
mod target;
