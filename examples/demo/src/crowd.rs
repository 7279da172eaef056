//! Many readers at once, each on its own connection, with every answer timed and checked.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::app::App;
use crate::database::{Database, Price};

/// One read, as its caller saw it.
pub struct Answer {
    latency: Duration,
    wrong: bool,
}

/// What one side did in one scene.
pub struct Outcome {
    pub queries: usize,
    pub most_at_once: usize,
    pub p99: Duration,
    pub wrong: usize,
}

impl Answer {
    pub fn of(app: &mut App, database: &Database, key: &str, truth: Option<Price>) -> Self {
        Self::timed(|| app.read(key, || database.price(key)), truth)
    }

    pub fn timed(read: impl FnOnce() -> Option<Price>, truth: Option<Price>) -> Self {
        let start = Instant::now();
        let price = read();
        Self {
            latency: start.elapsed(),
            wrong: price != truth,
        }
    }
}

impl Outcome {
    pub fn of(mut answers: Vec<Answer>, database: &Database) -> Self {
        answers.sort_by_key(|answer| answer.latency);
        let (queries, most_at_once) = database.take_counts();
        Self {
            queries,
            most_at_once,
            p99: answers[(answers.len() * 99).div_ceil(100) - 1].latency,
            wrong: answers.iter().filter(|answer| answer.wrong).count(),
        }
    }
}

/// Deals `keys` out to `readers` that start together. Each of them must read as `truth`.
pub fn read_all(
    readers: usize,
    connect: impl Fn() -> App,
    database: &Database,
    keys: &[String],
    truth: Option<Price>,
) -> Outcome {
    let start = Barrier::new(readers);
    let reader = |mut app: App, first: usize| {
        start.wait();
        let share = keys.iter().skip(first).step_by(readers);
        Vec::from_iter(share.map(|key| Answer::of(&mut app, database, key, truth)))
    };
    let apps: Vec<App> = (0..readers).map(|_| connect()).collect();
    let answers = thread::scope(|scope| {
        let spawn = |(app, first)| scope.spawn(move || reader(app, first));
        let threads: Vec<_> = apps.into_iter().zip(0..).map(spawn).collect();
        let shares = threads.into_iter().map(|thread| thread.join());
        Vec::from_iter(shares.flat_map(|share| share.expect("a reader finishes")))
    });
    Outcome::of(answers, database)
}
