//! Writes `docs/benchmarks.md` and `docs/speed.svg`.

mod chart;
mod page;

use std::{fs, io};

use testkit::workspace_root;

use crate::bench::Bench;
use crate::row::Row;

/// The rows of the last report, so that a run of a few rows replaces only those.
const LAST_REPORT: &str = "target/speed-report.json";

pub fn write(bench: &Bench) -> io::Result<()> {
    let root = workspace_root();
    let rows = match bench.is_partial() {
        true => merged(
            serde_json::from_slice(&fs::read(root.join(LAST_REPORT))?)?,
            &bench.rows,
        ),
        false => bench.rows.clone(),
    };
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
