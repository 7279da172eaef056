//! Concurrent writers and readers in front of a real PostgreSQL, with the history checked.
//!
//! Every write raises its row's version. A read is stale if it returns a version below one that
//! was promised before the read started.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use postgres::NoTls;
use testkit::{Client, Postgres, Server};

const ROWS: usize = 3;
const READERS: usize = 6;
const WRITERS: usize = 2;
const WRITES_EACH: usize = 150;
const MARK_MS: i64 = 100;
const SELECT: &str = "SELECT version FROM items WHERE id = $1";
const UPDATE: &str = "UPDATE items SET version = version + 1 WHERE id = $1 RETURNING version";

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    /// `GET` and `SET`; commit, then `DEL`.
    Plain,
    /// Commit, then `CACHE.INVALIDATE`.
    Invalidate,
    /// `CACHE.BEGINWRITE`, commit, `CACHE.ENDWRITE`.
    Mark,
}

/// From when on readers are promised the new row.
#[derive(Clone, Copy, PartialEq)]
enum Promise {
    OnceInvalidated,
    /// Some writers are then killed, before or after their commit.
    OnceCommitted,
}

struct Run {
    protocol: Protocol,
    promise: Promise,
    server: Server,
    postgres: Postgres,
    promised: [AtomicI64; ROWS],
    writing: AtomicBool,
}

/// One application process. Killing it closes both connections without a word.
struct Process {
    redis: Client,
    database: postgres::Client,
}

struct Write {
    row: usize,
    version: i64,
    mark: Option<i64>,
    marked_until: i64,
}

#[derive(Debug)]
struct History {
    hits: usize,
    loads: usize,
    stale: usize,
}

struct Read {
    promised: i64,
    version: i64,
    cached: bool,
}

impl Run {
    fn history(protocol: Protocol, promise: Promise) -> History {
        let run = &Self {
            protocol,
            promise,
            server: Server::start(),
            postgres: Postgres::start(),
            promised: Default::default(),
            writing: true.into(),
        };
        run.postgres.sql(&format!(
            "CREATE TABLE items (id bigint PRIMARY KEY, version bigint);
             INSERT INTO items SELECT generate_series(0, {ROWS}), 0"
        ));
        let reads: Vec<Read> = thread::scope(|scope| {
            let readers = Vec::from_iter((0..READERS).map(|n| scope.spawn(move || run.reader(n))));
            let writers = Vec::from_iter((0..WRITERS).map(|n| scope.spawn(move || run.writer(n))));
            let ends = Vec::from_iter(writers.into_iter().map(|writer| writer.join()));
            run.writing.store(false, SeqCst);
            assert!(ends.iter().all(Result::is_ok));
            let histories = readers.into_iter().map(|reader| reader.join().unwrap());
            histories.flatten().collect()
        });
        let count = |wanted: fn(&&Read) -> bool| reads.iter().filter(wanted).count();
        History {
            hits: count(|read| read.cached),
            loads: count(|read| !read.cached),
            stale: count(|read| read.version < read.promised),
        }
    }

    fn process(&self) -> Process {
        Process {
            redis: self.server.client(),
            database: postgres::Client::connect(&self.postgres.url(), NoTls).unwrap(),
        }
    }

    fn reader(&self, seed: usize) -> Vec<Read> {
        let (mut process, mut rng) = (self.process(), fastrand::Rng::with_seed(seed as u64));
        let mut reads = Vec::new();
        while self.writing.load(SeqCst) {
            let row = rng.usize(..ROWS);
            let promised = self.promised[row].load(SeqCst);
            let stall = Duration::from_millis(rng.u64(..8));
            let answer = match self.protocol {
                Protocol::Plain => Some(process.read_plain(row, stall)),
                _ => process.read_leased(row, stall),
            };
            reads.extend(answer.map(|(version, cached)| Read {
                promised,
                version,
                cached,
            }));
            thread::sleep(Duration::from_micros(200));
        }
        reads
    }

    fn writer(&self, seed: usize) {
        let (mut process, mut rng) = (self.process(), fastrand::Rng::with_seed(seed as u64));
        for _ in 0..WRITES_EACH {
            let row = rng.usize(..ROWS);
            let mortal = self.promise == Promise::OnceCommitted;
            let killed = mortal && rng.u8(..10) == 0;
            let write = self.begin(&mut process, row);
            if !killed || rng.bool() {
                self.commit(&mut process, &write);
            }
            if killed {
                process = self.process();
            } else {
                self.finish(&mut process, &write);
            }
            thread::sleep(Duration::from_millis(rng.u64(..20)));
        }
    }

    fn begin(&self, process: &mut Process, row: usize) -> Write {
        let marked_until = process.redis.now_ms() + MARK_MS;
        let mark = (self.protocol == Protocol::Mark).then(|| {
            process
                .redis
                .int(format!("CACHE.BEGINWRITE {row} {MARK_MS}"))
        });
        process.database.batch_execute("BEGIN").unwrap();
        Write {
            row,
            version: process.query(UPDATE, row),
            mark,
            marked_until,
        }
    }

    fn commit(&self, process: &mut Process, write: &Write) {
        process.database.batch_execute("COMMIT").unwrap();
        // On a stalled machine the mark can time out first, and then it promises nothing.
        if self.promise == Promise::OnceCommitted && process.redis.now_ms() < write.marked_until {
            self.promised[write.row].fetch_max(write.version, SeqCst);
        }
    }

    fn finish(&self, process: &mut Process, write: &Write) {
        let row = write.row;
        process.redis.ok(match (self.protocol, write.mark) {
            (_, Some(token)) => format!("CACHE.ENDWRITE {row} {token}"),
            (Protocol::Plain, _) => format!("DEL {row}"),
            _ => format!("CACHE.INVALIDATE {row}"),
        });
        self.promised[row].fetch_max(write.version, SeqCst);
    }
}

impl Process {
    fn query(&mut self, statement: &str, row: usize) -> i64 {
        let found = self.database.query_one(statement, &[&(row as i64)]);
        found.unwrap().get(0)
    }

    /// The stall stands for a slow network or a pause between the query and the store.
    fn load(&mut self, row: usize, stall: Duration) -> i64 {
        let version = self.query(SELECT, row);
        thread::sleep(stall);
        version
    }

    /// The version, and whether it came from the cache.
    fn read_plain(&mut self, row: usize, stall: Duration) -> (i64, bool) {
        let cached = self.redis.ok(format!("GET {row}"));
        if !cached.is_nil() {
            return (cached.text().parse().unwrap(), true);
        }
        let version = self.load(row, stall);
        self.redis.ok(format!("SET {row} {version}"));
        (version, false)
    }

    /// `None` if the key stayed busy. The lease is so short that many loads outlast it.
    fn read_leased(&mut self, row: usize, stall: Duration) -> Option<(i64, bool)> {
        let lockget = format!("CACHE.LOCKGET {row} LEASE 5 WAIT 10");
        let read = self.redis.read(lockget);
        match read.pair() {
            ("hit", Some(version)) => Some((version.parse().unwrap(), true)),
            ("busy", None) => None,
            _ => {
                let (token, version) = (read.token(), self.load(row, stall));
                self.redis.ok(format!("CACHE.FILL {row} {token} {version}"));
                Some((version, false))
            }
        }
    }
}

#[track_caller]
fn assert_never_stale(protocol: Protocol, promise: Promise) {
    let history = Run::history(protocol, promise);
    println!("{history:?}");
    assert_eq!(history.stale, 0);
    assert!(history.hits >= 20 && history.loads >= 20);
}

/// A race needs luck, so it gets a few runs.
#[track_caller]
fn assert_sometimes_stale(protocol: Protocol, promise: Promise) {
    let histories = (0..5).map(|_| Run::history(protocol, promise));
    let mut histories = histories.inspect(|history| println!("{history:?}"));
    assert!(histories.any(|history| history.stale > 0));
}

#[test]
fn no_read_that_starts_after_invalidate_sees_the_old_row() {
    assert_never_stale(Protocol::Invalidate, Promise::OnceInvalidated);
}

#[test]
fn under_a_mark_none_that_starts_after_the_commit_does_though_writers_are_killed() {
    assert_never_stale(Protocol::Mark, Promise::OnceCommitted);
}

#[test]
fn plain_cache_aside_does_serve_old_rows_on_the_same_load() {
    assert_sometimes_stale(Protocol::Plain, Promise::OnceInvalidated);
}

#[test]
fn without_a_mark_a_killed_writer_does_leave_old_rows() {
    assert_sometimes_stale(Protocol::Invalidate, Promise::OnceCommitted);
}
