//! Seeded simulations. The real commands and model run on a server that exists only in memory,
//! and an oracle that shares no code with them checks the contract's promises at every step.
//!
//! `CACHEGUARD_SEED=17 cargo test --lib simulation` replays one seed and prints its steps.
//! `CACHEGUARD_SEEDS=100000` runs that many instead of the usual few hundred.

mod cache;
mod guard;
mod keyspace;
mod lock;
mod machine;
mod sequence;
mod server;

use std::env;
use std::ops::Range;
use std::panic::{self, RefUnwindSafe};
use std::sync::LazyLock;

const USUAL_SEEDS: u64 = 300;

static REPLAYED_SEED: LazyLock<Option<u64>> = LazyLock::new(|| number_from("CACHEGUARD_SEED"));

/// The error is the promise that was broken.
type Verdict = Result<(), &'static str>;

fn promise(kept: bool, promise: &'static str) -> Verdict {
    if kept { Ok(()) } else { Err(promise) }
}

fn number_from(variable: &str) -> Option<u64> {
    let number = env::var(variable).ok()?.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a whole number")))
}

fn seeds() -> Range<u64> {
    match *REPLAYED_SEED {
        Some(seed) => seed..seed + 1,
        None => 0..number_from("CACHEGUARD_SEEDS").unwrap_or(USUAL_SEEDS),
    }
}

/// Prints a step, if a seed is being replayed.
fn trace(step: std::fmt::Arguments) {
    if REPLAYED_SEED.is_some() {
        println!("{step}");
    }
}

/// `run` must depend on nothing but its seed.
fn assert_promises_hold(run: impl Fn(u64) -> Verdict + RefUnwindSafe) {
    for seed in seeds() {
        if let Err(broken) = panic::catch_unwind(|| run(seed)).unwrap_or(Err("nothing panics")) {
            panic!("broken promise: {broken}. Replay with CACHEGUARD_SEED={seed}");
        }
    }
}

/// For a `run` with a planted bug: the usual seeds must show it breaking that promise.
fn assert_caught(broken: &'static str, run: impl Fn(u64) -> Verdict) {
    // A replay's output is to show one run only.
    if REPLAYED_SEED.is_none() {
        let seed = (0..USUAL_SEEDS).find(|&seed| run(seed) == Err(broken));
        let seed = seed.unwrap_or_else(|| panic!("no seed breaks this: {broken}"));
        assert_eq!(run(seed), Err(broken), "seed {seed} replays differently");
    }
}
