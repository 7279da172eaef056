//! An operation of one or more commands, repeated over many keys, with every reply checked.

mod expect;
mod template;

use std::time::Instant;

use testkit::Client;

pub use expect::Expect;
use template::Template;
pub use template::{Dataset, Operation};

use crate::bench::server_cpu_ns;

/// What one round may send, and what one flight of the pipeline may.
const ROUND: Volume = Volume {
    operations: 50_000,
    items: 500_000,
    bytes: 100_000_000,
};
const FLIGHT: Volume = Volume {
    operations: 1_000,
    items: 20_000,
    bytes: 2_000_000,
};
/// Well above the error rate of every filter here, and far below a filter that passes everything.
const MOST_FALSE_POSITIVES: f64 = 0.05;

struct Volume {
    operations: u64,
    items: u64,
    bytes: u64,
}

impl Volume {
    fn operations(&self, dataset: &Dataset) -> u64 {
        let items = self.items.min(self.bytes / dataset.value.len() as u64);
        (items / dataset.batch).clamp(1, self.operations)
    }
}

pub struct Work {
    dataset: Dataset,
    steps: Vec<(Template, Expect)>,
    label: Option<String>,
    /// Operations so far. Each run goes on from here, to new keys and items.
    done: u64,
    false_positives: u64,
}

impl Work {
    /// Each step is a command (see [`Template`]) and what it must reply.
    pub fn new(dataset: &Dataset, steps: &[(&str, Expect)]) -> Self {
        let parse = |&(line, expect): &(&str, Expect)| (Template::parse(line), expect);
        Self {
            dataset: dataset.clone(),
            steps: steps.iter().map(parse).collect(),
            label: None,
            done: 0,
            false_positives: 0,
        }
    }

    pub fn named(mut self, label: &str) -> Self {
        self.label = Some(label.into());
        self
    }

    /// The name it was given, or else its commands.
    pub fn label(&self) -> String {
        let commands = self.steps.iter().map(|(t, _)| format!("`{}`", t.command()));
        let commands = commands.collect::<Vec<_>>().join(", ");
        self.label.clone().unwrap_or(commands)
    }

    pub fn items_in_round(dataset: &Dataset) -> u64 {
        ROUND.operations(dataset) * dataset.batch
    }

    /// Works through `items` keys or items, pipelined.
    pub fn run(&mut self, client: &mut Client, items: u64) {
        let end = self.done + items / self.dataset.batch;
        while self.done < end {
            let operations = FLIGHT.operations(&self.dataset).min(end - self.done);
            self.fly(client, operations);
        }
        let rate = self.false_positive_rate();
        assert!(rate <= MOST_FALSE_POSITIVES, "false positives: {rate}");
    }

    /// Runs one round, and gives the server's CPU time for a key or an item.
    pub fn cpu_ns(&mut self, client: &mut Client) -> f64 {
        let items = Self::items_in_round(&self.dataset);
        server_cpu_ns(client, |client| self.run(client, items)) / items as f64
    }

    /// Runs one operation alone, and gives the time that its caller waits.
    pub fn latency_us(&mut self, client: &mut Client) -> f64 {
        let start = Instant::now();
        self.fly(client, 1);
        start.elapsed().as_secs_f64() * 1e6
    }

    pub fn false_positive_rate(&self) -> f64 {
        self.false_positives as f64 / (self.done * self.dataset.batch).max(1) as f64
    }

    /// Takes the next operations through one step after another.
    fn fly(&mut self, client: &mut Client, count: u64) {
        let numbers = self.done..self.done + count;
        let start = |number| Operation::new(&self.dataset, number);
        let mut operations: Vec<_> = numbers.map(start).collect();
        let mut wire = Vec::new();
        for (template, expect) in &self.steps {
            wire.clear();
            for operation in &operations {
                template.encode(operation, &mut wire);
            }
            client.send_encoded(&wire);
            for operation in &mut operations {
                let reply = client.receive();
                let Some(false_positives) = expect.check(&reply, operation) else {
                    let reply: String = format!("{reply:?}").chars().take(300).collect();
                    panic!("{} should give {expect:?}, not {reply}", template.command());
                };
                self.false_positives += false_positives;
            }
        }
        self.done += count;
    }
}
