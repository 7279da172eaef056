//! Formats the report as text.

use std::fmt::{self, Display, Formatter};

use super::Report;
use super::followers::{Follower, State};
use super::guards::Health;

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
        write!(f, "locks        {}", c.locks)?;
        write_guards(f, &self.guards)?;
        write_followers(f, &self.followers)
    }
}

fn write_followers(f: &mut Formatter<'_>, followers: &[Follower]) -> fmt::Result {
    if followers.is_empty() {
        return Ok(());
    }
    let name = |follower: &Follower| follower.name.escape_debug().to_string();
    let width = followers
        .iter()
        .map(|follower| name(follower).len())
        .fold("FOLLOWER".len(), usize::max);
    write!(
        f,
        "\n\n{:width$}  {:>11}  {:>11}  STATE",
        "FOLLOWER", "LAG", "LAST SEEN"
    )?;
    followers.iter().try_for_each(|follower| {
        let [lag, age] = [follower.lag_ms, follower.age_ms].map(|ms| ms as f64 / 1000.0);
        let state = match follower.state {
            State::Following => "following",
            State::Behind => "BEHIND",
            State::Down => "DOWN",
        };
        write!(
            f,
            "\n{:width$}  {lag:>9.1} s  {age:>5.1} s ago  {state}",
            name(follower)
        )
    })
}

fn write_guards(f: &mut Formatter<'_>, guards: &[Health]) -> fmt::Result {
    if guards.is_empty() {
        return write!(f, "\nguards       none");
    }
    let name = |guard: &Health| guard.name.escape_debug().to_string();
    let width = guards
        .iter()
        .map(|guard| name(guard).len())
        .fold("GUARD".len(), usize::max);
    writeln!(f)?;
    let mut row = |[name, items, bytes, error, state]: [String; 5]| {
        write!(
            f,
            "\n{name:width$}  {items:>11}  {bytes:>11}  {error:>9}  {state}"
        )
    };
    row(["GUARD", "ITEMS", "BYTES", "ERROR", "STATE"].map(String::from))?;
    guards.iter().try_for_each(|guard| {
        let error = format!("{:.4}%", guard.estimated_error * 100.0);
        row([
            name(guard),
            guard.items.to_string(),
            guard.bytes.to_string(),
            error,
            state(guard),
        ])
    })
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
