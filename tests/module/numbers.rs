//! Every numeric argument, at and beyond its limits.

use std::ops::RangeInclusive;

use testkit::{Call, Client, Reply, Trio};

use crate::frozen;

type Valid = RangeInclusive<i128>;
/// What an error calls the number; how it is written, with `#` for it; and its range.
type Number = (&'static str, &'static str, Valid);

const TEN_YEARS_MS: i128 = 3650 * 86_400_000;
const YEAR_9999_MS: i128 = 253_402_300_799_999;
const SPAN: Valid = 1..=TEN_YEARS_MS;
const SPAN_OR_ZERO: Valid = 0..=TEN_YEARS_MS;
const COUNT: Valid = 0..=i64::MAX as i128;
const TOKEN: Valid = 1..=(1 << 53) - 1;
const KEY_COUNT: Valid = 1..=10_000;
const NOT_NUMBERS: [&str; 9] = [
    "NaN",
    "inf",
    "-inf",
    "''",
    "x",
    "0x10",
    "'1 '",
    "1,000",
    "\"1\\x00\"",
];

const fn option(word: &'static str, valid: Valid) -> Number {
    (word, "", valid)
}

const VERSION: Number = option("VERSION", COUNT);
const SETTLE: Number = option("SETTLE", SPAN_OR_ZERO);
const STALE: Number = option("STALE", SPAN_OR_ZERO);
const WAIT: Number = option("WAIT", SPAN_OR_ZERO);
const EX: Number = option("EX", 1..=TEN_YEARS_MS / 1000);
const PX: Number = option("PX", SPAN);
const CAPACITY: Number = option("CAPACITY", 1..=100_000_000_000);
const READING: [Number; 4] = [
    option("LEASE", SPAN),
    option("MINFRESH", SPAN_OR_ZERO),
    option("NOTAFTER", 1..=YEAR_9999_MS),
    ("BUDGET", "CALL BUDGET db #", 1..=1_000_000_000),
];
const TAGS: Number = ("TAGS", "CALL TAGS # a", 1..=64);
const STORING: [Number; 9] = [
    TAGS,
    EX,
    PX,
    option("EXAT", 1..=YEAR_9999_MS / 1000),
    option("PXAT", 1..=YEAR_9999_MS),
    STALE,
    option("JITTER", 0..=100),
    option("IDLE", SPAN),
    VERSION,
];

#[rustfmt::skip]
fn integers(command: &str) -> Vec<Number> {
    let token = |line| ("token", line, TOKEN);
    match command {
        "GUARD.CREATE" | "GUARD.REBUILD" => vec![CAPACITY],
        "GUARD.ARM" => vec![option("TOKEN", TOKEN), option("MINITEMS", COUNT)],
        "GUARD.LOAD" => vec![token("GUARD.LOAD k1 # a")],
        "GUARD.CANCEL" => vec![token("GUARD.CANCEL k1 #")],
        "CACHE.LOCKGET" => [&READING[..], &[WAIT]].concat(),
        "CACHE.MLOCKGET" => [&READING[..], &[("numkeys", "CACHE.MLOCKGET # k1", KEY_COUNT)]].concat(),
        "CACHE.FILL" => [&STORING[..], &[token("CACHE.FILL k1 # v")]].concat(),
        "CACHE.SET" => STORING.into(),
        "CACHE.ABSENT" => vec![token("CACHE.ABSENT k1 #"), EX, PX, VERSION, TAGS],
        "CACHE.ABORT" => vec![token("CACHE.ABORT k1 #"), option("BACKOFF", SPAN_OR_ZERO)],
        "CACHE.RENEW" => vec![token("CACHE.RENEW k1 # 5"), ("ms", "CACHE.RENEW k1 $ #", SPAN)],
        "CACHE.INVALIDATE" => vec![STALE, SETTLE, VERSION],
        "CACHE.BEGINWRITE" => vec![("ms", "CACHE.BEGINWRITE k1 #", SPAN)],
        "CACHE.ENDWRITE" => vec![token("CACHE.ENDWRITE k1 #"), SETTLE],
        "LOCK.ACQUIRE" => vec![
            ("ttl", "LOCK.ACQUIRE k1 me #", SPAN),
            WAIT,
            option("PERMITS", 1..=100_000),
            option("QUARANTINE", SPAN_OR_ZERO),
        ],
        "LOCK.MACQUIRE" => vec![
            ("numkeys", "LOCK.MACQUIRE # k1 me 5", KEY_COUNT),
            ("ttl", "LOCK.MACQUIRE 1 k1 me #", SPAN),
            ("QUARANTINE", "LOCK.MACQUIRE 1 k1 me 5 QUARANTINE #", SPAN_OR_ZERO),
        ],
        "LOCK.RENEW" => vec![("ttl", "LOCK.RENEW k1 me #", SPAN)],
        "SEQ.CREATE" => vec![
            option("START", COUNT),
            option("WIDTH", 1..=64),
            option("RATE", 1..=100_000_000),
        ],
        "SEQ.RANGE" => vec![("n", "SEQ.RANGE k1 #", 1..=1_000_000_000)],
        "SEQ.ADVANCE" => vec![("floor", "SEQ.ADVANCE k1 #", COUNT)],
        _ => Vec::new(),
    }
}

/// Sends the number, and checks that the replica follows, and that an error changes nothing.
fn try_number(trio: &Trio, call: Call, (label, form): (&str, &str), number: &str) -> Reply {
    let line = match form {
        "" => format!("{} {label} {number}", call.line()),
        _ => form.replace("CALL", &call.line()).replace('#', number),
    };
    let mut client = trio.client();
    let line = call.prepare_for(&mut client, &line);
    let before = trio.primary.digest();
    let reply = client.call(line);
    if reply.is_error() {
        assert_eq!(trio.primary.digest(), before);
    } else {
        trio.assert_replica_agrees();
        client.ok("DEBUG RELOAD");
    }
    reply
}

#[test]
fn integers_in_range_are_taken_and_others_get_an_error_that_names_them() {
    let (trio, _clock) = frozen(Trio::from);
    for call in Call::basic() {
        for (label, form, valid) in integers(call.name()) {
            let (min, max) = (*valid.start(), *valid.end());
            let refusal = format!("ERR {label} must be an integer from {min} to {max}");
            let refusal = Reply::Error(refusal);
            let extremes = [i64::MIN.into(), i64::MAX.into(), u64::MAX.into(), 1 << 64];
            for number in [0, 1, -1, max, max + 1].into_iter().chain(extremes) {
                let reply = try_number(&trio, call, (label, form), &number.to_string());
                assert_eq!(reply != refusal, valid.contains(&number), "{reply:?}");
            }
            for text in NOT_NUMBERS.into_iter().chain(["1.5", "1e3"]) {
                assert_eq!(try_number(&trio, call, (label, form), text), refusal);
            }
        }
    }
}

const WITH_ERROR_RATE: [&str; 2] = ["GUARD.CREATE", "GUARD.REBUILD"];

#[test]
fn an_error_rate_out_of_range_gets_an_error_that_names_it() {
    let (trio, _clock) = frozen(Trio::from);
    for call in Call::basic().filter(|it| WITH_ERROR_RATE.contains(&it.name())) {
        let out_of_range = "0 -0 1 -1 2 0.99 0.5001 9e-10 1e-320 1e309 0,01 1%";
        for rate in out_of_range.split(' ').chain(NOT_NUMBERS) {
            let reply = try_number(&trio, call, ("ERROR", ""), rate);
            assert!(reply.error().starts_with("ERR ERROR must be a number from"));
        }
        for rate in ["1e-9", "0.5", ".01"] {
            assert!(!try_number(&trio, call, ("ERROR", ""), rate).is_error());
        }
    }
}

/// How many arguments of a type `COMMAND DOCS` declares, however deeply nested.
fn declared(client: &mut Client, command: &str, type_name: &str) -> usize {
    let docs = format!("{:?}", client.ok(["COMMAND", "DOCS", command]));
    docs.matches(&format!(r#""type", "{type_name}""#)).count()
}

#[test]
fn the_table_has_every_number() {
    let server = testkit::Server::start();
    let client = &mut server.client();
    for name in Call::basic().map(Call::name) {
        let counts = ["integer", "double"].map(|kind| declared(client, name, kind));
        let rates = usize::from(WITH_ERROR_RATE.contains(&name));
        assert_eq!(counts, [integers(name).len(), rates], "{name}");
    }
}
