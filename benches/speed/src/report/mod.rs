//! Writes `docs/benchmarks.md` and `docs/speed.svg`.

mod chart;
mod page;

use std::{fs, io};

use testkit::workspace_root;

use crate::bench::Bench;
use crate::row::Row;

/// The rows of the last report, so that a run of a few rows replaces only those.
const LAST_REPORT: &str = "target/speed-report.json";

/// The rows that this run's are to be merged into.
pub fn earlier_rows(bench: &Bench) -> io::Result<Vec<Row>> {
    if !bench.is_partial() {
        return Ok(Vec::new());
    }
    let json = fs::read(workspace_root().join(LAST_REPORT))?;
    Ok(serde_json::from_slice(&json)?)
}

pub fn write(bench: &Bench, earlier_rows: Vec<Row>) -> io::Result<()> {
    let root = workspace_root();
    let rows = merged(earlier_rows, &bench.rows);
    fs::create_dir_all(root.join("target"))?;
    fs::write(root.join(LAST_REPORT), serde_json::to_vec(&rows)?)?;
    fs::write(root.join("docs/benchmarks.md"), page::render(bench, &rows))?;
    fs::write(root.join("docs/speed.svg"), chart::render(&rows))?;
    println!("Wrote docs/benchmarks.md and docs/speed.svg");
    Ok(())
}

fn merged(mut rows: Vec<Row>, newer: &[Row]) -> Vec<Row> {
    for row in newer {
        match rows.iter_mut().find(|old| old.name == row.name) {
            Some(old) => *old = row.clone(),
            None => rows.push(row.clone()),
        }
    }
    rows
}
