//! Every stored type, in its simplest state and in ones that use all of its parts.

use testkit::{Client, Reply};

pub struct Object {
    /// Also the key that `build_all` gives it.
    pub name: &'static str,
    pub type_name: &'static str,
    build: &'static str,
    /// The least change that its stored form must show.
    change: &'static str,
}

pub const FILTER: &str = "cg-filter";
pub const ENTRY: &str = "cg-cached";
pub const LOCK: &str = "cg-locked";
pub const SEQUENCE: &str = "cg-serial";

pub const OBJECTS: [Object; 14] = [
    Object {
        name: "bloom",
        type_name: FILTER,
        build: "GUARD.ADD KEY a b c; GUARD.ARM KEY",
        change: "GUARD.ADD KEY d",
    },
    Object {
        name: "grown-compact",
        type_name: FILTER,
        build: "GUARD.CREATE KEY COMPACT CAPACITY 1; GUARD.ADD KEY a b c d e f; GUARD.ARM KEY KEEP",
        change: "GUARD.DISARM KEY",
    },
    Object {
        name: "cuckoo-in-rebuild",
        type_name: FILTER,
        build: "GUARD.CREATE KEY CUCKOO; GUARD.ADD KEY a a a a a a a a a a b; GUARD.REBUILD KEY",
        change: "GUARD.LOAD KEY $ c",
    },
    Object {
        name: "several-chunks",
        type_name: FILTER,
        build: "GUARD.CREATE KEY CAPACITY 2000000; GUARD.ADD KEY a b c d e f g h i j k l m",
        change: "GUARD.ADD KEY n",
    },
    Object {
        name: "value",
        type_name: ENTRY,
        build: "CACHE.SET KEY one PERSIST",
        change: "CACHE.SET KEY two PERSIST",
    },
    Object {
        name: "empty-value",
        type_name: ENTRY,
        build: "CACHE.SET KEY '' PX 500000 JITTER 0 IDLE 400000",
        change: "CACHE.SET KEY '' PX 500001 JITTER 0 IDLE 400000",
    },
    Object {
        name: "absence",
        type_name: ENTRY,
        build: "CACHE.LOCKGET KEY; CACHE.ABSENT KEY $ VERSION 3",
        change: "CACHE.INVALIDATE KEY",
    },
    Object {
        name: "refreshing",
        type_name: ENTRY,
        build: "CACHE.SET KEY old; CACHE.INVALIDATE KEY STALE 200000 SETTLE 100000 VERSION 7;
                CACHE.LOCKGET KEY LEASE 60000",
        change: "CACHE.RENEW KEY $ 60001",
    },
    Object {
        name: "marked",
        type_name: ENTRY,
        build: "CACHE.LOCKGET KEY; CACHE.ABORT KEY $ BACKOFF 100000;
                CACHE.BEGINWRITE KEY 200000; CACHE.BEGINWRITE KEY 100000",
        change: "CACHE.ENDWRITE KEY $",
    },
    Object {
        name: "exclusive",
        type_name: LOCK,
        build: "LOCK.ACQUIRE KEY ann 100000",
        change: "LOCK.RENEW KEY ann 100001",
    },
    Object {
        name: "shared",
        type_name: LOCK,
        build: "LOCK.ACQUIRE KEY ann 100000 SHARED; LOCK.ACQUIRE KEY bob 200000 SHARED",
        change: "LOCK.RELEASE KEY ann",
    },
    Object {
        name: "permits",
        type_name: LOCK,
        build: "LOCK.ACQUIRE KEY ann 100000 PERMITS 3",
        change: "LOCK.ACQUIRE KEY bob 100000 PERMITS 3",
    },
    Object {
        name: "counter",
        type_name: SEQUENCE,
        build: "SEQ.CREATE KEY NOSKIP",
        change: "SEQ.NEXT KEY",
    },
    Object {
        name: "order-numbers",
        type_name: SEQUENCE,
        build: "SEQ.CREATE KEY START 5 PREFIX ORD WIDTH 6 PERIOD day TZ Asia/Shanghai RATE 1000;
                SEQ.RANGE KEY 9",
        change: "SEQ.ADVANCE KEY 14",
    },
];

/// The family of the commands that work on a type.
pub fn family(type_name: &str) -> &'static str {
    match type_name {
        FILTER => "GUARD",
        ENTRY => "CACHE",
        LOCK => "LOCK",
        _ => "SEQ",
    }
}

impl Object {
    /// Returns the command that changes it.
    pub fn build(&self, client: &mut Client, key: &str) -> String {
        let [build, change] = [self.build, self.change].map(|text| text.replace("KEY", key));
        crate::prepare(client, &build, &change)
    }

    /// All that a client can learn about it, but for when its key expires.
    pub fn view(&self, client: &mut Client, key: &str) -> Vec<Reply> {
        let info = format!("{}.INFO {key}", family(self.type_name));
        let content = match self.type_name {
            FILTER => format!("GUARD.MEXISTS {key} a b c d m n"),
            _ => format!("DUMP {key}"),
        };
        let view = client.pipeline([format!("TYPE {key}"), info, content]);
        assert_eq!(view[0], self.type_name, "{}", self.name);
        view
    }
}

/// Returns the commands that change them.
pub fn build_all(client: &mut Client) -> [String; OBJECTS.len()] {
    OBJECTS.map(|object| object.build(client, object.name))
}

pub fn view_all(client: &mut Client) -> [Vec<Reply>; OBJECTS.len()] {
    OBJECTS.map(|object| object.view(client, object.name))
}
