//! Every command that has no row elsewhere, beside the nearest native one.

use testkit::Server;

use super::Section;
use super::jobs::{self, HIT, LOAD, OK, ONE};
use crate::bench::{Bench, Case};
use crate::row::Target::Within;
use crate::work::Expect::{
    self, Count, Fields, Int, Membership, Mostly, Nil, Prefixed, Read, Text, Token, Value,
};
use crate::work::{Dataset, Work};

pub const SECTION: Section = Section {
    name: "command",
    title: "Other commands",
    method: "A command that can't simply be repeated is timed with those that prepare and undo it. \
        The native commands only move the same data: they give none of the guarantees.",
    in_quick_run: false,
    run,
};

type Step = (&'static str, Expect);

/// A row's name, our steps and the native ones.
type Pair = (&'static str, &'static [Step], &'static [Step]);

const GET: Step = ("GET peer:{stored}", Value);
const GET_MISSING: Step = ("GET peer:{new}", Nil);
const SET: Step = ("SET peer:{new} {value} EX 3600", OK);
const SET_NX: Step = ("SET peer:{new} owner NX PX 30000", OK);
const PEXPIRE: Step = ("PEXPIRE peer:{new} 30000", ONE);
const DEL: Step = ("DEL peer:{new}", ONE);
const SISMEMBER: Step = ("SISMEMBER exact user:{probe}", Membership);
const SADD: Step = ("SADD peer:{new} item", ONE);
const HGETALL: Step = ("HGETALL fields", Fields);

const LEASE: Step = ("CACHE.LOCKGET ours:{new}", LOAD);
const ABORT: Step = ("CACHE.ABORT ours:{new} {token}", ONE);
const CACHE_SET: Step = ("CACHE.SET ours:{new} {value} EX 3600", ONE);
const ACQUIRE: Step = ("LOCK.ACQUIRE ours:{new} owner 30000", Token);
const RELEASE: Step = ("LOCK.RELEASE ours:{new} owner", ONE);
const CLEAR: Step = ("DEL ours:{new}", ONE);
const BLOCKED: Expect = Read("blocked");

const CACHE: &[Pair] = &[
    ("get", &[("CACHE.GET ours:{stored}", HIT)], &[GET]),
    (
        "get-miss",
        &[("CACHE.GET ours:{new}", Read("miss"))],
        &[GET_MISSING],
    ),
    (
        "hit-plain-string",
        &[("CACHE.LOCKGET peer:{stored}", HIT)],
        &[GET],
    ),
    (
        "set",
        &[("CACHE.SET ours:{stored} {value} EX 3600", ONE)],
        &[("SET peer:{stored} {value} EX 3600", OK)],
    ),
    (
        "invalidate",
        &[CACHE_SET, ("CACHE.INVALIDATE ours:{new}", ONE)],
        &[SET, DEL],
    ),
    (
        "invalidate-stale",
        &[
            CACHE_SET,
            ("CACHE.INVALIDATE ours:{new} STALE 30000", ONE),
            CLEAR,
        ],
        &[SET, PEXPIRE, DEL],
    ),
    (
        "absent",
        &[LEASE, ("CACHE.ABSENT ours:{new} {token}", ONE), CLEAR],
        &[GET_MISSING, SET_NX, DEL],
    ),
    ("abort", &[LEASE, ABORT], &[SET_NX, DEL]),
    (
        "abort-budget",
        &[("CACHE.LOCKGET ours:{new} BUDGET db 5000", LOAD), ABORT],
        &[SET_NX, DEL],
    ),
    (
        "renew",
        &[LEASE, ("CACHE.RENEW ours:{new} {token} 3000", ONE), ABORT],
        &[SET_NX, PEXPIRE, DEL],
    ),
    (
        "write-mark",
        &[
            ("CACHE.BEGINWRITE ours:{new} 30000", Token),
            ("CACHE.ENDWRITE ours:{new} {token}", ONE),
        ],
        &[SET_NX, DEL],
    ),
    ("cache-stats", &[("CACHE.STATS", Fields)], &[HGETALL]),
    (
        "cache-info",
        &[("CACHE.INFO ours:{stored}", Fields)],
        &[HGETALL],
    ),
];

const GUARD: &[Pair] = &[
    (
        "guard-get",
        &[("GUARD.GET guard ours:{stored} user:{stored}", HIT)],
        &[GET],
    ),
    (
        "guard-get-blocked",
        &[(
            "GUARD.GET guard ours:{new} user:{new}",
            Mostly(&BLOCKED, &Read("miss")),
        )],
        &[GET_MISSING],
    ),
    (
        "guard-check",
        &[(
            "GUARD.CHECK guard user:{new}",
            Mostly(&Text("blocked"), &Text("pass")),
        )],
        &[SISMEMBER],
    ),
    (
        "guard-exists",
        &[("GUARD.EXISTS guard user:{probe}", Membership)],
        &[SISMEMBER],
    ),
    (
        "compact-exists",
        &[("GUARD.EXISTS compact user:{probe}", Membership)],
        &[SISMEMBER],
    ),
    (
        "cuckoo-add-del",
        &[
            ("GUARD.ADD cuckoo user:{new}", Count),
            ("GUARD.DEL cuckoo user:{new}", ONE),
        ],
        &[
            ("SADD exact user:{new}", ONE),
            ("SREM exact user:{new}", ONE),
        ],
    ),
    (
        "guard-create",
        &[("GUARD.CREATE ours:{new} CAPACITY 100", ONE), CLEAR],
        &[SADD, DEL],
    ),
    (
        "guard-rebuild",
        &[
            ("GUARD.REBUILD ours:{new} CAPACITY 100", Token),
            ("GUARD.CANCEL ours:{new} {token}", ONE),
            CLEAR,
        ],
        &[SADD, PEXPIRE, DEL],
    ),
    (
        "guard-arm",
        &[("GUARD.DISARM guard", OK), ("GUARD.ARM guard", Token)],
        &[
            ("HSET fields armed 0", Int(0)),
            ("HSET fields armed 1", Int(0)),
        ],
    ),
    ("guard-info", &[("GUARD.INFO guard", Fields)], &[HGETALL]),
];

const LOCK_AND_SEQ: &[Pair] = &[
    (
        "lock-renew",
        &[ACQUIRE, ("LOCK.RENEW ours:{new} owner 30000", ONE), RELEASE],
        &[SET_NX, PEXPIRE, DEL],
    ),
    (
        "lock-shared",
        &[
            ("LOCK.ACQUIRE ours:{new} owner 30000 SHARED", Token),
            RELEASE,
        ],
        &[SET_NX, DEL],
    ),
    (
        "lock-permits",
        &[
            ("LOCK.ACQUIRE ours:{new} owner 30000 PERMITS 8", Token),
            RELEASE,
        ],
        &[SET_NX, DEL],
    ),
    (
        "lock-bound",
        &[
            ("LOCK.ACQUIRE ours:{new} owner 30000 BOUND", Token),
            RELEASE,
        ],
        &[SET_NX, DEL],
    ),
    (
        "lock-two-keys",
        &[
            ("LOCK.MACQUIRE 2 ours:{new} also:{new} owner 30000", Token),
            RELEASE,
            ("LOCK.RELEASE also:{new} owner", ONE),
        ],
        &[
            ("MSETNX peer:{new} owner also:{new} owner", ONE),
            DEL,
            ("DEL also:{new}", ONE),
        ],
    ),
    ("lock-info", &[("LOCK.INFO held", Fields)], &[HGETALL]),
    (
        "seq-create",
        &[("SEQ.CREATE ours:{new}", ONE), CLEAR],
        &[("SET peer:{new} 0 NX", OK), DEL],
    ),
    (
        "seq-next-daily",
        &[("SEQ.NEXT daily", Prefixed("ORD"))],
        &[("INCR number", Token)],
    ),
    (
        "seq-range",
        &[("SEQ.RANGE serial 10", Fields)],
        &[("INCRBY number 10", Token)],
    ),
    (
        "seq-advance",
        &[("SEQ.ADVANCE raised 1{new}", Token)],
        &[("SET number 1{new}", OK)],
    ),
    ("seq-info", &[("SEQ.INFO daily", Fields)], &[HGETALL]),
];

const FIXTURES: [&str; 7] = [
    "HSET fields armed 1 kind bloom items 200000 bytes 262144 layers 1 error 0.01 keep 0 fill 1",
    "GUARD.CREATE compact COMPACT CAPACITY 200000",
    "GUARD.CREATE cuckoo CUCKOO CAPACITY 250000",
    "LOCK.ACQUIRE held owner 3600000",
    "SEQ.CREATE serial RATE 100000000",
    "SEQ.CREATE raised",
    "SEQ.CREATE daily PREFIX ORD WIDTH 8 PERIOD day TZ Asia/Shanghai RATE 100000000",
];

fn run(bench: &mut Bench) {
    let server = Server::start();
    let client = &mut server.client();
    let dataset = &jobs::warm_cache(client);
    jobs::store_members(client, dataset.stored);
    for line in FIXTURES {
        client.ok(line);
    }
    for line in [
        "GUARD.ADD compact user:{new}",
        "GUARD.ADD cuckoo user:{new}",
    ] {
        Work::new(&Dataset::new(0).batch(100), &[(line, Count)]).run(client, dataset.stored);
    }
    for (name, ours, peer) in [CACHE, GUARD, LOCK_AND_SEQ].concat() {
        let has_target = ["guard-create", "guard-rebuild", "guard-info"].contains(&name);
        bench.compare(
            client,
            Case::new(name).target(has_target.then_some(Within(4.0))),
            Work::new(dataset, ours),
            Work::new(dataset, peer),
        );
    }
}
