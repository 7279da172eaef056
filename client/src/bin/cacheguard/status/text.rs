//! Formats the report as text.

use std::fmt::{self, Display, Formatter};

use super::Report;
use super::followers::{Follower, State};
use super::guards::Health;
use super::prefixes::Prefix;

/// How many prefixes each ranking shows.
const RANKED: usize = 5;
const COLUMN: usize = 11;
const STATE: &str = "STATE";

/// Any bytes as text that does nothing to a terminal. Different bytes give different text.
pub fn printable(bytes: &[u8]) -> String {
    let escape = |chunk: std::str::Utf8Chunk| {
        let (text, rest) = (chunk.valid(), chunk.invalid());
        format!("{}{}", text.escape_debug(), rest.escape_ascii())
    };
    bytes.utf8_chunks().map(escape).collect()
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let c = &self.counters;
        let hit_rate = c
            .hit_rate
            .map_or("-".into(), |rate| format!("{:.1}%", rate * 100.0));
        writeln!(f, "primaries    {}", self.primaries.join(" "))?;
        writeln!(f, "hit rate     {hit_rate} of {} reads", c.reads)?;
        writeln!(
            f,
            "loads saved  {} ({} by guards)",
            c.loads_saved, c.blocked
        )?;
        writeln!(f, "loads        {} ({} under way)", c.loads, c.leases)?;
        writeln!(f, "waiters      {}", c.waiters)?;
        writeln!(f, "locks        {}", c.locks)?;
        write!(
            f,
            "silent       {} (changes with no invalidation)",
            c.silent_changes
        )?;
        if self.guards.is_empty() {
            write!(f, "\nguards       none")?;
        }
        write_ranking(f, "BUSIEST", &self.prefixes, |p| p.reads() as f64)?;
        write_ranking(f, "SLOWEST", &self.prefixes, |p| {
            p.mean_load_ms().unwrap_or(0.0)
        })?;
        write_ranking(f, "MOST SILENT", &self.prefixes, |p| {
            p.silent_changes as f64
        })?;
        write_guards(f, &self.guards)?;
        write_followers(f, &self.followers)
    }
}

/// The prefixes with the highest scores above zero.
fn write_ranking(
    f: &mut Formatter<'_>,
    title: &str,
    prefixes: &[Prefix],
    score: fn(&Prefix) -> f64,
) -> fmt::Result {
    let mut ranked: Vec<_> = prefixes.iter().filter(|p| score(p) > 0.0).collect();
    ranked.sort_by(|a, b| score(b).total_cmp(&score(a)));
    let rows = ranked.into_iter().take(RANKED).map(|p| {
        [
            p.prefix.clone(),
            p.hits.to_string(),
            p.loads.to_string(),
            (p.mean_load_ms()).map_or("-".into(), |ms| format!("{ms:.1} ms")),
            p.blocked.to_string(),
            p.refused_fills.to_string(),
            p.silent_changes.to_string(),
        ]
    });
    let header = [
        title,
        "HITS",
        "LOADS",
        "MEAN LOAD",
        "BLOCKED",
        "REFUSED",
        "SILENT",
    ];
    write_table(f, header, rows)
}

fn write_followers(f: &mut Formatter<'_>, followers: &[Follower]) -> fmt::Result {
    let rows = followers.iter().map(|follower| {
        let [lag, age] = [follower.lag_ms, follower.age_ms].map(|ms| ms as f64 / 1000.0);
        let state = match follower.state {
            State::Following => "following",
            State::Behind => "BEHIND",
            State::Down => "DOWN",
        };
        [
            printable(follower.name.as_bytes()),
            format!("{lag:.1} s"),
            format!("{age:.1} s ago"),
            state.into(),
        ]
    });
    write_table(f, ["FOLLOWER", "LAG", "LAST SEEN", STATE], rows)
}

fn write_guards(f: &mut Formatter<'_>, guards: &[Health]) -> fmt::Result {
    let rows = guards.iter().map(|guard| {
        [
            printable(guard.name.as_bytes()),
            guard.items.to_string(),
            guard.bytes.to_string(),
            format!("{:.4}%", guard.estimated_error * 100.0),
            state(guard),
        ]
    });
    write_table(f, ["GUARD", "ITEMS", "BYTES", "ERROR", STATE], rows)
}

/// A column of names, then figures, then perhaps a `STATE`. Writes nothing if there are no rows.
fn write_table<const N: usize>(
    f: &mut Formatter<'_>,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let lines: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    if lines.len() == 1 {
        return Ok(());
    }
    let names = lines.iter().map(|line| line[0].chars().count());
    let width = names.fold(COLUMN, usize::max);
    writeln!(f)?;
    for line in &lines {
        write!(f, "\n{:width$}", line[0])?;
        for (title, cell) in header.iter().zip(line).skip(1) {
            match *title {
                STATE => write!(f, "  {cell}")?,
                _ => write!(f, "  {cell:>COLUMN$}")?,
            }
        }
    }
    Ok(())
}

fn state(guard: &Health) -> String {
    let fault = |(reason, count): (&String, &usize)| match guard.filters {
        1 => reason.clone(),
        shards => format!("{reason} ({count} of {shards} shards)"),
    };
    let faults: Vec<_> = guard.faults.iter().map(fault).collect();
    let state = match guard.blocking {
        true => "blocking".into(),
        false => format!("NOT BLOCKING: {}", faults.join(", ")),
    };
    match (guard.rebuilding, guard.rebuild_due) {
        (true, _) => state + "; rebuilding",
        (_, true) => state + "; a rebuild is due",
        _ => state,
    }
}
