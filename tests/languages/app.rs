//! A program as one scenario sees it: requests go in, and its loaders ask the scenario for rows.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use crate::patience;
use crate::program::Program;
use crate::redis::{Mode, Redis};

/// Longer than any scenario, so that nothing ends or is renewed by chance.
pub const LONG_MS: i64 = 1_000_000;
const POLL: Duration = Duration::from_millis(5);
const PAUSE: Duration = Duration::from_millis(150);

/// A request that has been sent.
#[derive(Clone, Copy)]
#[must_use]
pub struct Call(u64);

/// A loader, a transaction or a lock's scope that waits for its answer.
#[must_use]
pub struct Ask(Value);

impl Ask {
    /// Sorted, since a batch may ask in any order.
    pub fn keys(&self) -> Vec<String> {
        let keys = serde_json::from_value(self.0["keys"].clone());
        let mut keys: Vec<String> = keys.expect("a loader's keys");
        keys.sort();
        keys
    }

    pub fn fence(&self) -> i64 {
        let fence = self.0["fence"].as_str().and_then(|text| text.parse().ok());
        fence.expect("a fence, as a string")
    }
}

pub struct App<'a> {
    program: &'a mut Program,
    options: Value,
    is_open: bool,
    /// Lines that the scenario has yet to take.
    inbox: Vec<Value>,
    transcript: Vec<String>,
    stderr_start: usize,
}

impl<'a> App<'a> {
    pub fn new(program: &'a mut Program, redis: &Redis) -> Self {
        // Each dialect gets half of the runs. One scenario tries all four pairs.
        let on_cluster = redis.mode() == Mode::Cluster;
        let options = json!({
            "op": "open", "mode": redis.mode().name(), "ports": redis.ports(),
            "resp": if on_cluster { 3 } else { 2 }, "decode": !on_cluster, "prefix": redis.prefix,
            "lifetime_ms": LONG_MS, "absent_ms": LONG_MS, "stale_ms": 0, "lease_ms": LONG_MS,
            "wait_ms": LONG_MS, "guard": "", "sharded": false, "budget": 0, "max_loads": 3,
        });
        Self {
            stderr_start: program.stderr().len(),
            program,
            options,
            is_open: false,
            inbox: Vec::new(),
            transcript: Vec::new(),
        }
    }

    /// Changes fields of `open`, which is sent before the next request.
    pub fn configure(&mut self, changes: Value) {
        for (name, value) in changes.as_object().expect("an object") {
            self.options[name] = value.clone();
        }
        self.is_open = false;
    }

    pub fn request(&mut self, mut request: Value) -> Call {
        if !self.is_open {
            self.is_open = true;
            self.run(self.options.clone());
        }
        let id = self.program.next_id();
        request["id"] = id.into();
        self.send(request);
        Call(id)
    }

    /// Makes a request that must succeed without asking anything.
    #[track_caller]
    pub fn run(&mut self, request: Value) -> Value {
        let call = self.request(request);
        self.result(call)
    }

    pub fn get(&mut self, key: &str) -> Call {
        self.request(json!({"op": "get", "key": key, "tags": []}))
    }

    pub fn batch(&mut self, keys: &[impl AsRef<str>]) -> Call {
        let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
        self.request(json!({"op": "batch", "keys": keys, "tags": []}))
    }

    pub fn write(&mut self, key: &str, tags: &[&str]) -> Call {
        self.request(json!({"op": "write", "key": key, "tags": tags}))
    }

    pub fn lock(&mut self, key: &str, ttl_ms: i64, wait_ms: i64) -> Call {
        self.request(json!({"op": "lock", "key": key, "ttl_ms": ttl_ms, "wait_ms": wait_ms}))
    }

    pub fn next(&mut self, key: &str) -> Call {
        self.request(json!({"op": "next", "key": key}))
    }

    /// Cancels a call, which must then fail.
    #[track_caller]
    pub fn cancel(&mut self, call: Call) {
        let cancel = self.request(json!({"op": "cancel", "target": call.0}));
        self.outcome(cancel).expect("cancel succeeds");
        self.outcome(call).expect_err("a cancelled call fails");
    }

    /// Waits until a loader, a transaction or a lock's scope asks.
    #[track_caller]
    pub fn ask(&mut self) -> Ask {
        Ask(self.take("the library calls the application", is_ask))
    }

    /// Waits until a loader asks for just these keys.
    #[track_caller]
    pub fn load_of(&mut self, keys: &[&str]) -> Ask {
        let load = self.ask();
        assert_eq!(load.keys(), keys, "the loader's keys");
        load
    }

    /// The asks that have come so far.
    pub fn asks(&mut self) -> Vec<Ask> {
        self.poll();
        let asks = self.inbox.extract_if(.., |line| is_ask(line));
        asks.map(Ask).collect()
    }

    pub fn answer(&mut self, ask: Ask, mut answer: Value) {
        answer["answer"] = ask.0["ask"].clone();
        self.send(answer);
    }

    /// Gives a loader this row for each of its keys; `null` for none.
    pub fn give(&mut self, load: Ask, row: impl Into<Value>) {
        let row = row.into();
        self.give_each(load, |_| row.clone());
    }

    pub fn give_each(&mut self, load: Ask, row_of: impl Fn(&str) -> Value) {
        let rows = load.keys().into_iter().map(|key| (row_of(&key), key));
        let found = rows.filter_map(|(row, key)| (!row.is_null()).then_some((key, row)));
        let rows: Map<_, _> = found.collect();
        self.answer(load, json!({"rows": rows}));
    }

    /// Ends a transaction or a lock's scope.
    pub fn finish(&mut self, ask: Ask) {
        self.answer(ask, json!({}));
    }

    pub fn fail(&mut self, ask: Ask, message: &str) {
        self.answer(ask, json!({"error": message}));
    }

    /// Gives `row` to whichever loaders ask, and says how many did.
    pub fn serve(&mut self, row: impl Into<Value>) -> usize {
        let (row, loads) = (row.into(), self.asks());
        let count = loads.len();
        for load in loads {
            self.give(load, row.clone());
        }
        count
    }

    /// How a call ends if every loader finds `row`, and how many loaders asked.
    #[track_caller]
    pub fn served(&mut self, call: Call, row: impl Into<Value>) -> (Result<Value, String>, usize) {
        let (row, mut loads) = (row.into(), 0);
        self.until("the call ends", |app| {
            loads += app.serve(row.clone());
            app.has_ended(call)
        });
        (self.outcome(call), loads)
    }

    /// Checks that a read loads its key, and returns the row.
    #[track_caller]
    pub fn assert_loads(&mut self, key: &str, row: impl Into<Value>) {
        let (row, call) = (row.into(), self.get(key));
        let outcome = self.served(call, row.clone());
        assert_eq!(outcome, (Ok(row), 1), "the result, and the loads of {key}");
    }

    /// Checks that a read is answered with no load.
    #[track_caller]
    pub fn assert_knows(&mut self, key: &str, row: impl Into<Value>) {
        let call = self.get(key);
        assert_eq!(self.result(call), row.into(), "the row of {key}");
    }

    pub fn has_ended(&self, call: Call) -> bool {
        self.inbox.iter().any(|line| ends(line, call))
    }

    /// Waits until a call ends, whatever is asked meanwhile.
    #[track_caller]
    pub fn outcome(&mut self, call: Call) -> Result<Value, String> {
        let mut line = self.take("the call ends", |line| ends(line, call));
        match line["error"].as_str() {
            Some(message) => Err(message.into()),
            None => Ok(line["ok"].take()),
        }
    }

    /// The result of a call that must succeed with no further ask.
    #[track_caller]
    pub fn result(&mut self, call: Call) -> Value {
        self.await_end_without_asks(call);
        self.outcome(call).expect("the call succeeds")
    }

    /// The message of a call that must fail with no further ask.
    #[track_caller]
    pub fn error(&mut self, call: Call) -> String {
        self.await_end_without_asks(call);
        self.outcome(call).expect_err("the call fails")
    }

    #[track_caller]
    pub fn assert_fails_with(&mut self, call: Call, words: &str) {
        let message = self.error(call);
        assert!(message.contains(words), "no {words:?} in {message:?}");
    }

    #[track_caller]
    pub fn await_loss(&mut self, lock: Call) {
        self.take("notice of the lock's loss", |line| {
            line["id"] == lock.0 && line["lost"] == true
        });
    }

    /// Gives the program time for a step that shows nowhere, such as joining a flight, or for one
    /// that it must not take. On a slow machine the scenario then proves less, but still passes.
    pub fn pause(&self) {
        thread::sleep(PAUSE);
    }

    /// Checks that the scenario has accounted for every line, and that nothing raced.
    #[track_caller]
    pub fn assert_idle(&mut self) {
        self.poll();
        assert!(self.inbox.is_empty(), "unexpected: {:?}", self.inbox);
        // Go's race detector reports, and lets the program go on.
        assert!(!self.stderr().contains("DATA RACE"), "a data race");
    }

    /// Reads the program's lines until `condition` holds.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !condition(self) {
            assert!(start.elapsed() < patience(), "waited in vain: {what}");
            self.poll();
        }
    }

    /// What the program has written there during this scenario.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.program.stderr()[self.stderr_start..]).into_owned()
    }

    /// The last lines each way, and the start of stderr.
    pub fn transcript(&mut self) -> String {
        let unread = self.program.unread().map(|line| format!("< {line:.400}"));
        self.transcript.extend(unread);
        let lines = &self.transcript[self.transcript.len().saturating_sub(30)..];
        format!("{}\nstderr:\n{:.4000}", lines.join("\n"), self.stderr())
    }

    #[track_caller]
    fn await_end_without_asks(&mut self, call: Call) {
        self.until("the call ends", |app| {
            let ask = app.inbox.iter().find(|line| is_ask(line));
            assert!(ask.is_none(), "an ask that shouldn't be: {ask:?}");
            app.has_ended(call)
        });
    }

    #[track_caller]
    fn take(&mut self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        self.until(what, |app| app.inbox.iter().any(&wanted));
        let index = self.inbox.iter().position(wanted).expect("it has come");
        self.inbox.remove(index)
    }

    fn send(&mut self, line: Value) {
        self.transcript.push(format!("> {:.400}", line.to_string()));
        self.program.send(&line);
    }

    fn poll(&mut self) {
        let mut limit = POLL;
        while let Some(line) = self.program.receive(limit) {
            self.transcript.push(format!("< {:.400}", line.to_string()));
            self.inbox.push(line);
            limit = Duration::ZERO;
        }
    }
}

fn is_ask(line: &Value) -> bool {
    line.get("ask").is_some()
}

fn ends(line: &Value, call: Call) -> bool {
    line["id"] == call.0 && !is_ask(line) && line.get("lost").is_none()
}
