//! What a library must do. Each file lists its scenarios first.
//!
//! A scenario starts with an empty Redis. After it, no line may be left over and no lease live.

use crate::app::App;
use crate::redis::{Mode, Redis};

/// Lists a file's scenarios, each with the level that it needs and the modes that it runs in.
macro_rules! scenarios {
    ($($level:ident on $($mode:ident)|+: $name:ident,)*) => {
        pub const ALL: &[super::Scenario] = &[$(super::Scenario {
            name: stringify!($name),
            level: super::Level::$level,
            modes: &[$(crate::redis::Mode::$mode),+],
            run: $name,
        }),*];
    };
}

mod batches;
mod deployments;
mod flights;
mod guards;
mod loaders;
mod locks;
mod outages;
mod reads;
mod sequences;
mod writes;

/// How much a program can do. Each level includes the ones before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    /// Reads, writes and tags, one request at a time.
    Recipe,
    Library,
    Cancellation,
    /// No program's level: for what the libraries test with their own frameworks.
    RecipeOnly,
}

pub struct Scenario {
    pub name: &'static str,
    level: Level,
    modes: &'static [Mode],
    pub run: fn(&mut App, &mut Redis),
}

impl Scenario {
    pub fn suits(&self, mode: Mode, level: Level) -> bool {
        let able = match self.level {
            Level::RecipeOnly => level == Level::Recipe,
            needed => needed <= level,
        };
        able && self.modes.contains(&mode)
    }
}

pub fn all() -> impl Iterator<Item = &'static Scenario> {
    let files = [
        reads::ALL,
        flights::ALL,
        batches::ALL,
        loaders::ALL,
        writes::ALL,
        guards::ALL,
        locks::ALL,
        sequences::ALL,
        outages::ALL,
        deployments::ALL,
    ];
    files.into_iter().flatten()
}

/// Keys in many slots.
fn keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("row:{number}")).collect()
}

/// Starts a `get` of each key, and checks that just `limit` of their loaders run at once.
#[track_caller]
fn assert_loads_are_limited(app: &mut App, keys: &[String], limit: usize) {
    let calls: Vec<_> = keys.iter().map(|key| app.get(key)).collect();
    for round in keys.chunks(limit) {
        let loads: Vec<_> = round.iter().map(|_| app.ask()).collect();
        app.pause();
        assert_eq!(app.asks().len(), 0, "loads beyond the limit of {limit}");
        for load in loads {
            app.give_each(load, |key| key.into());
        }
    }
    for (call, key) in calls.into_iter().zip(keys) {
        assert_eq!(app.result(call), *key);
    }
}

/// Waits until the time left on each key has gone up twice.
#[track_caller]
fn await_two_renewals<const N: usize>(
    app: &mut App,
    keys: [&str; N],
    mut left_ms: impl FnMut(&str) -> i64,
) {
    let (mut before, mut renewals) = (keys.map(&mut left_ms), [0; N]);
    app.until("each is renewed twice", |_| {
        let now = keys.map(&mut left_ms);
        for index in 0..N {
            assert!(now[index] > 0, "{} has run out", keys[index]);
            renewals[index] += usize::from(now[index] > before[index]);
        }
        before = now;
        renewals.iter().all(|&count| count >= 2)
    });
}
