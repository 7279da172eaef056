//! The steps of a recipe, and the means to run them.

use std::fmt::Display;
use std::thread;

use postgres::{NoTls, SimpleQueryMessage};
use testkit::Postgres;

const PAGE: &str = include_str!("../../docs/recipes.md");

/// The fenced blocks under a heading. The count is checked, so that none goes untested.
pub fn steps<const N: usize>(heading: &str) -> [&'static str; N] {
    let mut sections = PAGE.split("\n## ");
    let section = sections.find(|section| section.starts_with(heading));
    let fenced = section
        .expect("the heading")
        .split("```")
        .skip(1)
        .step_by(2);
    let blocks = fenced.map(|block| block.split_once('\n').expect("a tag").1);
    let blocks: Vec<_> = blocks.collect();
    blocks.try_into().expect("a step for each block")
}

/// A step with values in place of its `$names`.
pub fn bind(step: &str, values: &[(&str, &dyn Display)]) -> String {
    let bound = values.iter().fold(step.to_owned(), |text, (name, value)| {
        text.replace(&format!("${name}"), &value.to_string())
    });
    assert!(!bound.contains('$'), "a value is missing: {bound}");
    bound
}

pub fn new_owner() -> u128 {
    fastrand::u128(..)
}

/// Gives each worker a thread, and returns their results.
pub fn at_once<W: Send, T: Send>(workers: Vec<W>, work: impl Fn(W) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let start = |worker| scope.spawn(|| work(worker));
        let threads: Vec<_> = workers.into_iter().map(start).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.expect("no thread fails"))
            .collect()
    })
}

pub struct Database(postgres::Client);

impl Database {
    pub fn connect(server: &Postgres) -> Self {
        Self(postgres::Client::connect(&server.url(), NoTls).expect("a connection"))
    }

    /// The number that the statement returns, if it returns a row.
    #[track_caller]
    pub fn number(&mut self, statement: &str) -> Option<i64> {
        let messages = self.0.simple_query(statement).expect("the statement runs");
        messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0)?.parse().expect("a number")),
            _ => None,
        })
    }
}
