//! The benchmark: every command beside its peer or the nearest native command, in the same run.
//!
//! `sections` holds the rows, `work` sends and checks their commands, `bench` takes the medians,
//! and `report` writes the page and the chart.

mod bench;
mod lua;
mod report;
mod row;
mod sections;
mod work;

use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::time::Instant;

use bench::Bench;
use sections::{SECTIONS, Section};

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|a| a.starts_with('-'));
    let (quick, report) = match flags.concat().as_str() {
        "" => (false, false),
        "--quick" => (true, false),
        "--report" => (false, true),
        _ => return usage(),
    };

    let mut bench = Bench::new(quick, names);
    let Ok(earlier_rows) = report.then(|| report::earlier_rows(&bench)).transpose() else {
        eprintln!("A report of some rows needs a full report before it.");
        return ExitCode::FAILURE;
    };
    let failed: Vec<_> = SECTIONS.iter().filter(|s| !run(s, &mut bench)).collect();
    if bench.rows.is_empty() && bench.skipped.is_empty() && failed.is_empty() {
        eprintln!("No row has such a name.");
        return usage();
    }
    summarize(&bench);
    if let Some(earlier_rows) = earlier_rows {
        report::write(&bench, earlier_rows).expect("the report can be written");
    }
    for section in &failed {
        eprintln!("FAILED: {}", section.name);
    }
    ExitCode::from(u8::from(!failed.is_empty()))
}

/// Whether the section ran to its end. One that fails doesn't cost the figures of the others.
fn run(section: &'static Section, bench: &mut Bench) -> bool {
    if !bench.enter(section) {
        return true;
    }
    println!("\n{}", section.title);
    let start = Instant::now();
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| (section.run)(bench)));
    println!("  ({:.0?})", start.elapsed());
    outcome.is_ok()
}

fn summarize(bench: &Bench) {
    let judged = |met| {
        bench
            .rows
            .iter()
            .filter(move |r| r.meets_target() == Some(met))
    };
    let missed: Vec<_> = judged(false).map(|row| row.name.as_str()).collect();
    let met = judged(true).count();
    println!(
        "\n{met} targets met, {} missed {}",
        missed.len(),
        missed.join(" ")
    );
    if !bench.skipped.is_empty() {
        println!("Skipped without REDISBLOOM: {}", bench.skipped.join(" "));
    }
}

fn usage() -> ExitCode {
    eprintln!("Usage: speed [--quick | --report] [ROW or the start of its name]...\n");
    for section in SECTIONS {
        eprintln!("  {:<10}{}", section.name, section.title);
    }
    ExitCode::from(2)
}
