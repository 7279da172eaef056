//! Plays a script against a primary whose clock moves only when told to.
//!
//! | line | meaning |
//! |---|---|
//! | `at 500` | sets the clock to 500 ms after the start |
//! | `COMMAND` | must not fail |
//! | `COMMAND -> words` | the reply, flattened, must match |
//! | `COMMAND -> has field=word` | so must these fields of a map or of `INFO cacheguard` |
//! | `B: COMMAND` | on another connection; `replica:` is one to the replica |
//! | `B: COMMAND -> parked` | must park; a later `B: -> words` awaits the reply |
//!
//! Among the words, `-` is nil, `5..9` a range, `*` any one and `...` all the rest. `$a` names
//! a token on first use. In a command, `@500` is the Unix time 500 ms after the start.
//!
//! The replica's digest must equal the primary's after every line, as must the files' at the end.

use std::collections::BTreeMap;

use testkit::{Client, Clock, Reply, Server, Trio, eventually};

const START: &str = "2040-01-01T00:00:00Z";
const START_MS: i64 = 2_208_988_800_000;

struct Timeline {
    clients: BTreeMap<String, Client>,
    tokens: BTreeMap<String, String>,
    trio: Trio,
    clock: Clock,
    now_ms: i64,
}

/// Jitter is off, unless the script asks for it.
pub fn play(script: &str) {
    let clock = Clock::stopped_at(START);
    let trio = Trio::from(Server::builder().clock(&clock).args("--hz 100"));
    trio.client().ok("CONFIG SET cacheguard.jitter-percent 0");
    let mut timeline = Timeline {
        clients: BTreeMap::from([("replica".into(), trio.replica.client())]),
        tokens: BTreeMap::new(),
        trio,
        clock,
        now_ms: 0,
    };
    let lines = script.lines().map(str::trim);
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        println!("{line}");
        timeline.step(line);
        timeline.trio.assert_replica_agrees();
    }
    timeline.trio.assert_same_digest();
}

impl Timeline {
    fn step(&mut self, line: &str) {
        if let Some(moment) = line.strip_prefix("at ") {
            let moment: i64 = moment.parse().expect("milliseconds");
            self.clock.step(moment - self.now_ms);
            self.now_ms = moment;
            return;
        }
        let (action, expected) = line.split_once("->").unwrap_or((line, ""));
        let (name, command) = action.split_once(": ").unwrap_or(("", action));
        let (command, expected) = (self.expand(command), expected.trim());
        let primary = &self.trio.primary;
        let client = (self.clients.entry(name.into())).or_insert_with(|| primary.client());
        if expected == "parked" {
            return park(primary, client, &command);
        }
        if !command.is_empty() {
            client.send(&command);
        }
        let reply = client.receive();
        assert!(self.accepts(expected, &reply), "{line}\ngot {reply:?}");
    }

    fn expand(&self, command: &str) -> String {
        let expand = |word: &str| match word.split_at(1) {
            ("$", _) => self.tokens[word].clone(),
            ("@", ms) => (START_MS + ms.parse::<i64>().expect("milliseconds")).to_string(),
            _ => word.into(),
        };
        Vec::from_iter(command.split_whitespace().map(expand)).join(" ")
    }

    fn accepts(&mut self, expected: &str, reply: &Reply) -> bool {
        let patterns: Vec<&str> = expected.split_whitespace().collect();
        match patterns.as_slice() {
            [] => !reply.is_error(),
            ["has", wanted @ ..] => {
                let fields = fields(reply);
                wanted.iter().all(|field| {
                    let (name, pattern) = field.split_once('=').expect("field=word");
                    self.matches(pattern, &fields[name])
                })
            }
            [first @ .., "..."] => {
                let words = words(reply);
                self.all_match(first, &words[..first.len().min(words.len())])
            }
            all => self.all_match(all, &words(reply)),
        }
    }

    fn all_match(&mut self, patterns: &[&str], words: &[String]) -> bool {
        let mut pairs = patterns.iter().zip(words);
        patterns.len() == words.len() && pairs.all(|(pattern, word)| self.matches(pattern, word))
    }

    fn matches(&mut self, pattern: &str, word: &str) -> bool {
        let number = |text: &str| text.parse::<i64>().ok();
        if let Some((low, high)) = pattern.split_once("..") {
            (number(low)..=number(high)).contains(&number(word))
        } else if pattern.starts_with('$') {
            // Every token is above all earlier ones, and not below the clock in microseconds.
            let earlier = self.tokens.values().map(|token| number(token)).max();
            let is_new = number(word) > earlier.flatten();
            self.tokens.insert(pattern.into(), word.into());
            is_new && number(word) >= Some((START_MS + self.now_ms) * 1000)
        } else {
            pattern == "*" || pattern == word
        }
    }
}

fn park(server: &Server, client: &mut Client, command: &str) {
    let mut observer = server.client();
    let mut parked = || observer.info("clients").int("blocked_clients");
    let before = parked();
    client.send(command);
    eventually("the client is parked", || {
        assert!(!client.has_reply(), "got {:?}", client.receive());
        parked() > before
    });
}

fn words(reply: &Reply) -> Vec<String> {
    match reply {
        Reply::Nil => vec!["-".into()],
        Reply::Int(number) => vec![number.to_string()],
        Reply::Array(items) => items.iter().flat_map(words).collect(),
        Reply::Error(message) => message.split(' ').map(String::from).collect(),
        text => vec![text.text()],
    }
}

fn fields(reply: &Reply) -> BTreeMap<String, String> {
    if let Reply::Bulk(_) = reply {
        let text = reply.text();
        let field = |line: &str| {
            let (name, value) = line.strip_prefix("cacheguard_")?.split_once(':')?;
            Some((name.into(), value.into()))
        };
        return text.lines().filter_map(field).collect();
    }
    let flatten = |(name, value)| (name, words(&value).concat());
    reply.map().into_iter().map(flatten).collect()
}

#[test]
#[should_panic(expected = "CACHE.GET k -> hit old *")]
fn a_script_fails_on_another_reply() {
    play("CACHE.SET k new \n CACHE.GET k -> hit old *");
}

#[test]
#[should_panic(expected = "the replica differs")]
fn a_script_fails_when_the_replica_differs() {
    play(
        "CACHE.SET k old
        replica: CONFIG SET replica-read-only no
        replica: COPY k other",
    );
}
