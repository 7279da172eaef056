//! The servers under test, and what must hold after each round of cases.

use fastrand::Rng;
use testkit::{Client, Clock, Command, Reply, Server, Specimen, Trio, eventually, setting};

pub type Words = Vec<Vec<u8>>;

const CASES_PER_ROUND: u64 = 2000;
const ROUNDS_PER_REWRITE: u64 = 5;
/// Valid requests for huge filters are refused early, so that a run needs little memory.
const OPTIONS: &str = "--rdbcompression no --cacheguard.max-filter-bytes 256kb \
    --repl-backlog-size 16kb --repl-timeout 2000000000 --slowlog-log-slower-than -1 \
    --latency-tracking no --propagation-error-behavior panic";
/// What the server's own tables and buffers may have grown by.
const SLACK_BYTES: i64 = 64 << 10;
/// The most that a purged tag or a prefix's counters take, in a table that is nearly empty.
const ROW_BYTES: i64 = 400;
const PAST_EVERY_DURATION_MS: i64 = 3651 * 86_400_000;

pub struct Target {
    pub client: Client,
    pub specimens: Vec<Specimen>,
    trio: Trio,
    clock: Clock,
}

/// Calls `round` with a number of cases to try, on a fresh set of specimens each time.
pub fn fuzz(mut round: impl FnMut(&mut Target, &mut Rng, u64)) {
    let (cases, seed) = (setting("FUZZ_CASES", 10_000), setting("FUZZ_SEED", 1));
    let mut target = Target::start();
    let mut baseline = None;
    for number in 0..cases.div_ceil(CASES_PER_ROUND) {
        // Shown with a failure: this seed starts a run with the same round.
        println!("FUZZ_SEED={}", seed + number);
        target.clock.set("2030-01-01T00:00:00Z");
        target.specimens = Specimen::create_all(&mut target.client, "");
        round(
            &mut target,
            &mut Rng::with_seed(seed + number),
            CASES_PER_ROUND,
        );
        // Whatever state was reached must also be one that a restart accepts.
        target.trio.assert_same_digest();
        if number % ROUNDS_PER_REWRITE == 0 {
            target.trio.assert_rewrites_agree();
        }
        target.clear();
        baseline.get_or_insert_with(|| target.memory());
    }
    // These two tables are bounded, and rightly outlive the keys.
    let tags = (target.client.info("cacheguard")).int("cacheguard_purged_tags");
    let prefixes = target.client.ok("CACHE.STATS").array().len() as i64;
    let baseline = baseline.expect("at least one round");
    let limit = baseline + SLACK_BYTES + (tags + prefixes) * ROW_BYTES;
    eventually("all memory is given back", || target.memory() <= limit);
    println!(
        "memory since the first round: {:+} bytes, with {tags} purged tags and {prefixes} prefixes",
        target.memory() - baseline
    );
}

impl Target {
    fn start() -> Self {
        let clock = Clock::running();
        let trio = Trio::from(Server::builder().args(OPTIONS).clock(&clock));
        clock.stop();
        let client = trio.client();
        Self {
            client,
            specimens: Vec::new(),
            trio,
            clock,
        }
    }

    /// The replies, of which none may be a caught panic.
    pub fn run(&mut self, commands: &[Words]) -> Vec<Reply> {
        let replies = self.client.pipeline(commands);
        let panicked = |reply: &Reply| reply.is_error() && reply.error().contains("internal");
        if let Some(at) = replies.iter().position(panicked) {
            let lead_up = commands[at.saturating_sub(20)..=at].iter();
            let lead_up: Vec<_> = lead_up.map(Command::describe).collect();
            panic!("{:?} after:\n{}", replies[at], lead_up.join("\n"));
        }
        replies
    }

    /// Valkey replicates a forged `RESTORE` of an old dump even if it then refuses it. There,
    /// only what a server on its own has accepted goes on to the others.
    pub fn run_restores(&mut self, commands: &[Words]) -> Vec<Reply> {
        if !self.trio.primary.is_valkey() {
            return self.run(commands);
        }
        let alone = Server::builder().args(OPTIONS).clock(&self.clock).start();
        let replies = alone.client().pipeline(commands);
        let accepted = commands.iter().zip(&replies).filter(|it| !it.1.is_error());
        self.run(&accepted.map(|it| it.0.clone()).collect::<Vec<_>>());
        replies
    }

    /// Lets short deadlines pass.
    pub fn tick(&self, ms: i64) {
        self.clock.step(ms);
    }

    fn clear(&mut self) {
        self.client.ok("FLUSHALL SYNC");
        self.trio.primary.rewrite_aof();
        self.client = self.trio.client();
        self.tick(PAST_EVERY_DURATION_MS);
        for gauge in [
            "waiters",
            "queues",
            "leases",
            "budgets",
            "locks",
            "bound_locks",
        ] {
            eventually(&format!("no {gauge} are left"), || {
                self.client
                    .info("cacheguard")
                    .int(&format!("cacheguard_{gauge}"))
                    == 0
            });
        }
    }

    fn memory(&mut self) -> i64 {
        let info = self.client.info("memory");
        let buffers = ["clients_normal", "total_replication_buffers", "aof_buffer"];
        let buffers = buffers.map(|name| info.int(&format!("mem_{name}")));
        info.int("used_memory") - buffers.iter().sum::<i64>()
    }
}
