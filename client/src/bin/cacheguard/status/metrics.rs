//! Names the figures for Prometheus, and renders them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::counters::Info;
use super::followers::{self, Follower, State};
use super::guards::Health;
use super::prefixes::Prefix;
use super::primary::Figures;
use super::text::printable;

/// A metric's name, its help, and how to get its value.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

/// The fields of `INFO` that only rise. Any other is a gauge.
const INFO_COUNTERS: [&str; 12] = [
    "disarms",
    "expired_leases",
    "guard_probes",
    "handovers",
    "panics",
    "purge_overflows",
    "purges",
    "put_back",
    "recoveries",
    "refused_fills",
    "silent_changes",
    "unguarded_loads",
];
const READS: &str = "reads_";
const LOAD_TIMES: &str = "load_ms_";

#[rustfmt::skip]
const PREFIX_COUNTERS: [Metric<Prefix>; 6] = [
    ("prefix_hits", "Reads that the cache answered", |p| p.hits as f64),
    ("prefix_loads", "Loads that were stored", |p| p.loads as f64),
    ("prefix_load_seconds", "The time that those loads took", |p| seconds(p.load_ms)),
    ("prefix_blocked", "Reads that a guard blocked", |p| p.blocked as f64),
    ("prefix_refused_fills", "Loads that were refused", |p| p.refused_fills as f64),
    ("prefix_silent_changes", "Changes with no invalidation", |p| p.silent_changes as f64),
];

#[rustfmt::skip]
const GUARD_GAUGES: [Metric<Health>; 6] = [
    ("guard_filters", "1, or its number of shards", |g| g.filters as f64),
    ("guard_items", "Its items", |g| g.items as f64),
    ("guard_bytes", "Its memory", |g| g.bytes as f64),
    ("guard_error_ratio", "Its estimated false-positive rate", |g| g.estimated_error),
    ("guard_rebuild_due", "1 if it should be rebuilt", |g| g.rebuild_due.into()),
    ("guard_rebuilding", "1 during a rebuild", |g| g.rebuilding.into()),
];

#[rustfmt::skip]
const FOLLOWER_GAUGES: [Metric<Follower>; 3] = [
    ("follower_up", "1 if its heartbeats arrive", |f| (f.state != State::Down).into()),
    ("follower_lag_seconds", "Its lag at its last heartbeat", |f| seconds(f.lag_ms)),
    ("follower_heartbeat_age_seconds", "The time since then", |f| seconds(f.age_ms)),
];

/// One scrape's figures, by label. `None` stands for what could not be read.
pub struct Metrics {
    pub nodes: Vec<(String, Option<Figures>)>,
    pub guards: BTreeMap<String, Option<Health>>,
}

impl Metrics {
    pub fn render(self) -> String {
        let mut registry = Registry::with_prefix("cacheguard");
        registry.register_collector(Box::new(self));
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a String takes any write");
        page
    }

    fn nodes_up(&self) -> impl Iterator<Item = (&str, &Figures)> {
        (self.nodes.iter()).filter_map(|(node, figures)| Some((&**node, figures.as_ref()?)))
    }

    fn encode_info(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let reads = self.nodes_up().flat_map(|(node, figures)| {
            figures.info.iter().filter_map(move |(field, &count)| {
                let status = field.strip_prefix(READS)?;
                Some(([("node", node), ("status", status)], count as f64))
            })
        });
        family(out, "reads", "Reads, by their status", Counter, reads)?;
        let fields = self.nodes_up().flat_map(|(_, figures)| figures.info.keys());
        let plain = fields.filter(|f| !f.starts_with(READS) && !f.starts_with(LOAD_TIMES));
        for field in plain.collect::<BTreeSet<_>>() {
            let (name, convert): (_, fn(u64) -> f64) = match field.strip_suffix("_ms") {
                Some(stem) => (format!("{stem}_seconds"), seconds),
                None => (field.clone(), |count| count as f64),
            };
            let is_counter = INFO_COUNTERS.contains(&&**field);
            let kind = if is_counter { Counter } else { Gauge };
            let samples = self.nodes_up().filter_map(|(node, figures)| {
                Some(([("node", node)], convert(*figures.info.get(field)?)))
            });
            family(
                out,
                &name,
                &format!("{field} in INFO cacheguard"),
                kind,
                samples,
            )?;
        }
        Ok(())
    }

    fn encode_load_times(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let help = "The time from a lease to its fill";
        let mut metric = out.encode_descriptor("load_duration_seconds", help, None, Histogram)?;
        for (node, Figures { info, .. }) in self.nodes_up() {
            let buckets = load_buckets(info);
            let sum = seconds(info.get("load_ms_sum").copied().unwrap_or(0));
            let count = buckets.iter().map(|(_, count)| count).sum();
            (metric.encode_family(&[("node", node)])?)
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }

    fn encode_prefixes(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        for (name, help, value) in PREFIX_COUNTERS {
            let samples = self.nodes_up().flat_map(|(node, figures)| {
                let rows = figures.prefixes.iter();
                rows.map(move |row| ([("node", node), ("prefix", &*row.prefix)], value(row)))
            });
            family(out, name, help, Counter, samples)?;
        }
        Ok(())
    }

    fn encode_guards(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let blocking = self.guards.iter().map(|(guard, health)| {
            let blocks = health.as_ref().is_some_and(|health| health.blocking);
            ([("guard", &**guard)], blocks.into())
        });
        let help = "1 if all its filters are known to block";
        family(out, "guard_blocking", help, Gauge, blocking)?;
        let inspected = || (self.guards.iter()).filter_map(|(g, h)| Some((&**g, h.as_ref()?)));
        let faults = inspected().flat_map(|(guard, health)| {
            let faults = health.faults.iter();
            faults.map(move |(why, &count)| ([("guard", guard), ("reason", &**why)], count as f64))
        });
        let help = "Its filters that don't block, by reason";
        family(out, "guard_faults", help, Gauge, faults)?;
        for (name, help, value) in GUARD_GAUGES {
            let samples = inspected().map(|(guard, health)| ([("guard", guard)], value(health)));
            family(out, name, help, Gauge, samples)?;
        }
        Ok(())
    }

    fn encode_followers(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let heartbeats = self.nodes_up().flat_map(|(_, figures)| &figures.heartbeats);
        let all = followers::sum_up(heartbeats);
        let labels: Vec<_> = all.iter().map(|f| printable(f.name.as_bytes())).collect();
        for (name, help, value) in FOLLOWER_GAUGES {
            let samples = labels.iter().zip(&all);
            let samples = samples.map(|(label, f)| ([("follower", &**label)], value(f)));
            family(out, name, help, Gauge, samples)?;
        }
        Ok(())
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let nodes = self.nodes.iter();
        let up = nodes.map(|(node, figures)| ([("node", &**node)], figures.is_some().into()));
        family(&mut out, "up", "1 if the primary answers", Gauge, up)?;
        self.encode_info(&mut out)?;
        self.encode_load_times(&mut out)?;
        self.encode_prefixes(&mut out)?;
        self.encode_guards(&mut out)?;
        self.encode_followers(&mut out)
    }
}

/// `Collector` requires it.
impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

fn family<'a, const N: usize>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    kind: MetricType,
    samples: impl Iterator<Item = ([(&'a str, &'a str); N], f64)>,
) -> fmt::Result {
    let mut metric = out.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in samples {
        let mut sample = metric.encode_family(&labels)?;
        match kind {
            Counter => sample.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
            _ => sample.encode_gauge(&value)?,
        }
    }
    Ok(())
}

/// As the encoder takes them: not cumulative, and with infinity for the last limit.
fn load_buckets(info: &Info) -> Vec<(f64, u64)> {
    let bucket = |(field, &count): (&String, _)| {
        let limit = field.strip_prefix("load_ms_le_")?.parse();
        Some((limit.map_or(f64::INFINITY, seconds), count))
    };
    let mut buckets: Vec<(f64, u64)> = info.iter().filter_map(bucket).collect();
    buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut below = 0;
    for (_, count) in &mut buckets {
        (*count, below) = (count.saturating_sub(below), *count);
    }
    buckets
}

fn seconds(ms: u64) -> f64 {
    ms as f64 / 1000.0
}
