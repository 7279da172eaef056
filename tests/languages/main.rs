//! The conformance suite of the libraries. README.md has its protocol, and how to run a part of it.
//!
//! It needs every language's toolchain, so only `make test-languages` runs it.

mod app;
mod program;
mod redis;
mod scenarios;

use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use app::App;
use program::Program;
use redis::{Mode, Redis};
use scenarios::Level;
use testkit::{PATIENCE, setting};

macro_rules! programs {
    ($($name:ident: $level:ident, $command:expr;)*) => {$(
        #[test]
        #[ignore = "run by make test-languages"]
        fn $name() {
            check(stringify!($name), &$command, Level::$level);
        }
    )*};
}

programs! {
    python_sync: Library, ["sdk/python/conformance/run", "sync"];
    python_asyncio: Cancellation, ["sdk/python/conformance/run", "asyncio"];
    node_ioredis: Library, ["sdk/node/conformance/run", "ioredis"];
    node_redis: Library, ["sdk/node/conformance/run", "node-redis"];
    java_lettuce: Library, ["sdk/java/conformance/run", "lettuce"];
    java_jedis: Library, ["sdk/java/conformance/run", "jedis"];
    go: Cancellation, ["sdk/go/conformance/run"];
    rust: Cancellation, [&*rust_program()];
    php: Recipe, ["php", "examples/clients/php/conformance.php"];
}

fn rust_program() -> String {
    env::var("CARGO_TARGET_DIR").unwrap_or("target".into()) + "/debug/examples/conformance"
}

/// How long a step may take before it counts as hung.
fn patience() -> Duration {
    Duration::from_secs(setting("PATIENCE", PATIENCE.as_secs()))
}

/// Runs every scenario that suits the program. One that fails doesn't hide the others.
fn check(program_name: &str, command: &[&str], level: Level) {
    let wanted = env::var("SCENARIO").unwrap_or_default();
    let (mut program, mut ran, mut failed) = (None, 0, Vec::new());
    for mode in [Mode::Single, Mode::Cluster, Mode::Sentinel] {
        let mut servers = None;
        for scenario in scenarios::all().filter(|one| one.suits(mode, level)) {
            let name = format!("{}::{}", mode.name(), scenario.name);
            if !wanted.split(',').any(|part| name.contains(part)) {
                continue;
            }
            ran += 1;
            let redis = servers.get_or_insert_with(|| Redis::start(mode));
            redis.reset(&format!("app{ran}:"));
            let mut app = App::new(
                program.get_or_insert_with(|| Program::start(command)),
                redis,
            );
            let start = Instant::now();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                (scenario.run)(&mut app, redis);
                app.assert_idle();
                redis.await_no_leases();
            }));
            if outcome.is_ok() {
                println!("ok {program_name} {name} ({:.1?})", start.elapsed());
            } else {
                println!("FAILED {program_name} {name}\n{}", app.transcript());
                failed.push(name);
                // Either may be in any state now.
                (program, servers) = (None, None);
            }
        }
    }
    assert!(ran > 0, "no scenario's name contains {wanted:?}");
    assert!(failed.is_empty(), "{program_name} failed: {failed:#?}");
}
