//! An object of every stored type in every state.

use crate::Client;

/// Five years, in milliseconds: nothing here ends during a test.
const LONG: &str = "157680000000";

/// Each key's role and state, and the commands that bring it there. `@` is the key, `$token` the
/// last token that a reply gave, and `$items` a hundred items.
const RECIPES: &[(&str, &str)] = &[
    ("filter:new", "GUARD.CREATE @ CAPACITY 100"),
    (
        "filter:armed",
        "GUARD.CREATE @ CAPACITY 200; GUARD.ADD @ $items; GUARD.ARM @",
    ),
    (
        "filter:kept",
        "GUARD.CREATE @ CAPACITY 200; GUARD.ADD @ $items; GUARD.ARM @ KEEP",
    ),
    (
        "filter:disarmed",
        "GUARD.CREATE @ CAPACITY 200; GUARD.ADD @ $items; GUARD.ARM @; GUARD.DISARM @",
    ),
    (
        "filter:grown",
        "GUARD.CREATE @ CAPACITY 10; GUARD.ADD @ $items; GUARD.ARM @",
    ),
    (
        "filter:compact",
        "GUARD.CREATE @ COMPACT CAPACITY 10; GUARD.ADD @ $items; GUARD.ARM @",
    ),
    (
        "filter:cuckoo",
        "GUARD.CREATE @ CUCKOO CAPACITY 10; GUARD.ADD @ $items; GUARD.ARM @",
    ),
    (
        "filter:repeats",
        "GUARD.CREATE @ CUCKOO CAPACITY 200; GUARD.ADD @ $items; GUARD.ADD @ 1 1 1 1 1 1 1 1 1 1 1 1 2 2",
    ),
    (
        "filter:rebuilding",
        "GUARD.CREATE @ CAPACITY 200; GUARD.ADD @ $items; GUARD.ARM @; GUARD.REBUILD @ CUCKOO; GUARD.LOAD @ $token loaded",
    ),
    (
        "filter:followed",
        "GUARD.CREATE @ CAPACITY 200; GUARD.ADD @ $items; GUARD.ARM @; GUARD.ARM @ FOLLOWER shop",
    ),
    (
        "filter:incomplete",
        "GUARD.CREATE @ CAPACITY 200; GUARD.ADD @ $items; GUARD.DISARM @ REBUILD; GUARD.REBUILD @ KEEP",
    ),
    (
        "entry:fresh",
        "CACHE.LOCKGET @; CACHE.FILL @ $token value PX $long",
    ),
    ("entry:lasting", r#"CACHE.SET @ "\x00\xff\r\n" PERSIST"#),
    ("entry:empty", "CACHE.SET @ '' PERSIST"),
    (
        "entry:idle",
        "CACHE.SET @ value PX $long STALE $long IDLE $long",
    ),
    (
        "entry:tagged",
        "CACHE.SET @ value PERSIST TAGS 2 first second",
    ),
    ("entry:versioned", "CACHE.SET @ value PERSIST VERSION 5"),
    (
        "entry:stale",
        "CACHE.SET @ value PERSIST; CACHE.INVALIDATE @ STALE $long",
    ),
    (
        "entry:refreshing",
        "CACHE.SET @ value PERSIST; CACHE.INVALIDATE @ STALE $long; CACHE.LOCKGET @ LEASE $long",
    ),
    (
        "entry:absent",
        "CACHE.LOCKGET @; CACHE.ABSENT @ $token PX $long",
    ),
    (
        "entry:loading",
        "CACHE.LOCKGET @ LEASE $long NOTAFTER 200000000000000",
    ),
    (
        "entry:writing",
        "CACHE.BEGINWRITE @ $long; CACHE.BEGINWRITE @ $long",
    ),
    (
        "entry:backoff",
        "CACHE.LOCKGET @; CACHE.ABORT @ $token BACKOFF $long",
    ),
    (
        "entry:settling",
        "CACHE.SET @ value; CACHE.INVALIDATE @ SETTLE $long VERSION 5",
    ),
    ("lock:exclusive", "LOCK.ACQUIRE @ owner $long QUARANTINE 0"),
    (
        "lock:shared",
        "LOCK.ACQUIRE @ owner $long SHARED QUARANTINE 0; LOCK.ACQUIRE @ second $long SHARED QUARANTINE 0",
    ),
    (
        "lock:permits",
        "LOCK.ACQUIRE @ owner $long PERMITS 3 QUARANTINE 0; LOCK.ACQUIRE @ second $long PERMITS 3 QUARANTINE 0",
    ),
    (
        "lock:grouped",
        "LOCK.MACQUIRE 2 @ @:twin owner $long QUARANTINE 0",
    ),
    ("sequence:plain", "SEQ.CREATE @; SEQ.RANGE @ 41"),
    ("sequence:noskip", "SEQ.CREATE @ NOSKIP; SEQ.RANGE @ 41"),
    (
        "sequence:dated",
        "SEQ.CREATE @ START 10 PREFIX ORD WIDTH 6 PERIOD year TZ Asia/Tokyo RATE 100; SEQ.NEXT @",
    ),
    (
        "sequence:exhausted",
        "SEQ.CREATE @; SEQ.ADVANCE @ 9223372036854775807",
    ),
];

#[derive(Clone, Debug)]
pub struct Specimen {
    pub key: String,
    /// `filter`, `entry`, `lock` or `sequence`.
    pub role: &'static str,
    /// The last token that it gave out, or else 1.
    pub token: i64,
}

impl Specimen {
    /// Creates one of each, under keys such as `<prefix>filter:armed`.
    pub fn create_all(client: &mut Client, prefix: &str) -> Vec<Self> {
        let create = |&(name, recipe)| Self::create(client, prefix, name, recipe);
        RECIPES.iter().map(create).collect()
    }

    fn create(client: &mut Client, prefix: &str, name: &'static str, recipe: &str) -> Self {
        let key = format!("{prefix}{name}");
        let items: String = (0..100).map(|item| format!(" {item}")).collect();
        let recipe = recipe.replace("$items", &items).replace("$long", LONG);
        let token = client.run_recipe(&recipe.replace('@', &key));
        let role = name.split(':').next().expect("a role");
        Self { key, role, token }
    }
}

impl Client {
    /// Runs commands separated by `;`, where `$token` is the last token that a reply gave.
    /// Returns that token, or else 1.
    pub fn run_recipe(&mut self, recipe: &str) -> i64 {
        recipe.split_terminator(';').fold(1, |token, step| {
            let reply = self.ok(step.replace("$token", &token.to_string()));
            reply.token().unwrap_or(token)
        })
    }
}
