//! The figures as Markdown, with their method and hardware.

use std::{fs, thread};

use crate::bench::{Bench, ROUNDS};
use crate::row::Row;
use crate::sections::{SECTIONS, Section};

/// The headline, and the sections with real peers. Of the others the page has the rows with a target.
const SHOWN_WHOLE: [&str; 6] = ["shop", "app", "filter", "space", "stampede", "waiting"];

pub fn render(bench: &Bench, rows: &[Row]) -> String {
    let mut page = include_str!("page.md")
        .replace("{rounds}", &ROUNDS.to_string())
        .replace("{machine}", &machine())
        .replace("{software}", &software(bench))
        .replace("{verdict}", &verdict(bench, rows));
    page.extend(SECTIONS.iter().filter_map(|section| table(section, rows)));
    page
}

fn verdict(bench: &Bench, rows: &[Row]) -> String {
    let judged = rows
        .iter()
        .filter(|row| row.meets_target().is_some())
        .count();
    let missed = rows.iter().filter(|row| row.meets_target() == Some(false));
    let missed: Vec<_> = missed.map(|row| row.name.clone()).collect();
    let mut verdict = format!("{} of {judged} targets are met.", judged - missed.len());
    for (heading, names) in [
        ("Missed", &missed),
        ("Skipped without RedisBloom", &bench.skipped),
    ] {
        if !names.is_empty() {
            verdict += &format!(" {heading}: `{}`.", names.join("`, `"));
        }
    }
    verdict
}

fn table(section: &Section, rows: &[Row]) -> Option<String> {
    let prefix = format!("{}.", section.name);
    let is_shown = |row: &Row| row.target.is_some() || SHOWN_WHOLE.contains(&section.name);
    let rows = rows
        .iter()
        .filter(|row| row.name.starts_with(&prefix) && is_shown(row));
    let body: Vec<_> = rows.map(cells).collect();
    let in_use = |column: &usize| body.iter().any(|cells| !cells[*column].is_empty());
    let columns: Vec<_> = (0..HEADINGS.len()).filter(in_use).collect();
    let line = |cells: [&str; 7]| {
        let cells: Vec<_> = columns.iter().map(|&column| cells[column]).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let mut table = format!("\n## {}\n\n{}\n\n", section.title, section.method);
    table.extend([line(HEADINGS), line(ALIGNMENTS)]);
    table.extend(
        body.iter()
            .map(|cells| line(cells.each_ref().map(String::as_str))),
    );
    (!body.is_empty()).then_some(table)
}

const HEADINGS: [&str; 7] = [
    "row",
    "work",
    "cacheguard",
    "peer",
    "its figure",
    "ratio",
    "target",
];
const ALIGNMENTS: [&str; 7] = ["---", "---", "--:", "---", "--:", "---", "---"];

fn cells(row: &Row) -> [String; 7] {
    let (peer, theirs) = row.peer_text();
    [
        format!("`{}`", row.name),
        row.work.clone(),
        row.unit.text(row.ours),
        peer.into(),
        theirs,
        row.ratio_text(),
        row.target_text(),
    ]
}

fn machine() -> String {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let processor = proc_field("cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let memory_kib = proc_field("meminfo", "MemTotal");
    let memory_kib = memory_kib.and_then(|text| text.trim_end_matches(" kB").parse::<f64>().ok());
    let memory = memory_kib.map(|kib| format!(", {:.0} GiB", kib / (1 << 20) as f64));
    let flags = proc_field("cpuinfo", "flags").unwrap_or_default();
    let kind = if flags.contains("hypervisor") {
        "virtual cores"
    } else {
        "cores"
    };
    format!(
        "{cores} {kind} of {processor}{}",
        memory.unwrap_or_default()
    )
}

fn proc_field(file: &str, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{file}")).ok()?;
    let (_, value) = text
        .lines()
        .find(|line| line.starts_with(field))?
        .split_once(':')?;
    Some(value.trim().into())
}

fn software(bench: &Bench) -> String {
    let server = bench.server_with_redisbloom();
    let mut software = server.name_and_version();
    for module in server.client().ok("MODULE LIST").array() {
        let module = module.map();
        if module["name"] == "bf" {
            let version = module["ver"].int();
            software += &format!(
                " with RedisBloom {}.{}",
                version / 10_000,
                version / 100 % 100
            );
        }
    }
    software
}
