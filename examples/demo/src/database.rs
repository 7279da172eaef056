//! A SQLite table of prices, served like a database server's: a few connections, and a queue.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension};
use testkit::{TempDir, tempdir};

pub const CONNECTIONS: usize = 16;
pub const FIRST_PRICE: Price = 100;

const SCHEMA: &str = "PRAGMA journal_mode = WAL;
    CREATE TABLE prices (key TEXT, since INTEGER, price INTEGER, PRIMARY KEY (key, since))";
const SELECT: &str = "SELECT price FROM prices WHERE key = ? AND since <= ? ORDER BY since DESC";
const UPSERT: &str = "INSERT OR REPLACE INTO prices VALUES (?, ?, ?)";

pub type Price = i64;
pub type UnixMs = i64;
type Query = (Vec<String>, Sender<Option<Price>>);

pub struct Database {
    dir: TempDir,
    queue: Sender<Query>,
    queries: AtomicUsize,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
}

pub fn now_ms() -> UnixMs {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed();
    since_epoch.expect("a clock after 1970").as_millis() as UnixMs
}

impl Database {
    /// Every key starts at [`FIRST_PRICE`], and every query holds its connection for `delay`.
    pub fn new(keys: &[String], delay: Duration) -> Self {
        let (queue, queries) = mpsc::channel();
        let database = Self {
            dir: tempdir().expect("a temporary directory"),
            queue,
            queries: 0.into(),
            in_flight: 0.into(),
            most_in_flight: 0.into(),
        };
        let schema = database.connect().execute_batch(SCHEMA);
        schema.expect("SQLite creates the table");
        database.set_prices(keys, FIRST_PRICE, 0);
        let queries = Arc::new(Mutex::new(queries));
        for _ in 0..CONNECTIONS {
            let (connection, queries) = (database.connect(), queries.clone());
            thread::spawn(move || serve(&connection, &queries, delay));
        }
        database
    }

    pub fn price(&self, key: &str) -> Option<Price> {
        self.total(&[key.into()])
    }

    /// The sum of these rows' prices, in one query. `None` if one of them is missing.
    pub fn total(&self, keys: &[String]) -> Option<Price> {
        self.queries.fetch_add(1, Relaxed);
        let in_flight = self.in_flight.fetch_add(1, Relaxed) + 1;
        self.most_in_flight.fetch_max(in_flight, Relaxed);
        let (reply, answer) = mpsc::channel();
        let queued = self.queue.send((keys.into(), reply));
        queued.expect("the database runs");
        let price = answer.recv().expect("the database answers");
        self.in_flight.fetch_sub(1, Relaxed);
        price
    }

    /// Commits a price that holds from `since` on.
    pub fn set_prices(&self, keys: &[String], price: Price, since: UnixMs) {
        let write = |mut connection: Connection| {
            let transaction = connection.transaction()?;
            for key in keys {
                (transaction.prepare_cached(UPSERT)?).execute((key, since, price))?;
            }
            transaction.commit()
        };
        write(self.connect()).expect("SQLite stores the prices");
    }

    /// How many queries there were, and the most at once, since the last call.
    pub fn take_counts(&self) -> (usize, usize) {
        let take = |count: &AtomicUsize| count.swap(0, Relaxed);
        (take(&self.queries), take(&self.most_in_flight))
    }

    fn connect(&self) -> Connection {
        let file: PathBuf = self.dir.path().join("shop.db");
        Connection::open(file).expect("SQLite opens its file")
    }
}

fn serve(connection: &Connection, queries: &Mutex<Receiver<Query>>, delay: Duration) {
    let next = || queries.lock().expect("no holder panics").recv();
    let price = |key: &String| -> Option<Price> {
        (connection.prepare_cached(SELECT))
            .and_then(|mut select| select.query_row((key, now_ms()), |row| row.get(0)))
            .optional()
            .expect("SQLite answers")
    };
    while let Ok((keys, reply)) = next() {
        let total = keys.iter().map(price).sum();
        thread::sleep(delay);
        let answered = reply.send(total);
        answered.expect("the caller waits");
    }
}
