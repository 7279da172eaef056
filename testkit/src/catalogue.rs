//! A valid call of every public command, for tests that must hold for all of them.

use crate::split_words;

/// A word that starts with `@` is a key, named after its type. `$token` is the caller's token.
const CALLS: &[&str] = &[
    "GUARD.CREATE @filter CUCKOO CAPACITY 100 ERROR 0.01",
    "GUARD.CREATE @filter BLOOM COMPACT CAPACITY 100",
    "GUARD.ADD @filter a b c",
    "GUARD.EXISTS @filter a",
    "GUARD.MEXISTS @filter a z",
    "GUARD.DEL @filter a b",
    "GUARD.CHECK @filter a",
    "GUARD.GET @filter @entry a",
    "GUARD.ARM @filter MINITEMS 1 KEEP",
    "GUARD.ARM @filter TOKEN $token",
    "GUARD.DISARM @filter",
    "GUARD.REBUILD @filter",
    "GUARD.REBUILD @filter CAPACITY 200 ERROR 0.001",
    r#"GUARD.LOAD @filter $token "a\nb\r\nc""#,
    "GUARD.CANCEL @filter $token",
    "GUARD.INFO @filter",
    "CACHE.LOCKGET @entry",
    "CACHE.LOCKGET @entry LEASE 500 WAIT 0 NOSTALE MINFRESH 100 BUDGET db 10",
    "CACHE.LOCKGET @entry NOTAFTER 200000000000000 GUARD @filter a",
    "CACHE.MLOCKGET 2 @entry @entry2 LEASE 500",
    "CACHE.MLOCKGET 2 @entry @entry2 GUARD @filter a b BUDGET db 10",
    "CACHE.GET @entry NOSTALE",
    "CACHE.FILL @entry $token value EX 100 STALE 1000 JITTER 5 IDLE 5000 VERSION 7",
    "CACHE.ABSENT @entry $token PX 5000 VERSION 7",
    "CACHE.ABORT @entry $token BACKOFF 100",
    "CACHE.RENEW @entry $token 1000",
    "CACHE.SET @entry value PXAT 200000000000000 VERSION 7",
    "CACHE.SET @entry value PERSIST",
    "CACHE.INVALIDATE @entry STALE 1000 SETTLE 100 VERSION 7",
    "CACHE.BEGINWRITE @entry 100",
    "CACHE.ENDWRITE @entry $token SETTLE 100",
    "CACHE.INFO @entry",
    "LOCK.ACQUIRE @lock owner 60000 WAIT 0 BOUND QUARANTINE 0",
    "LOCK.ACQUIRE @lock reader 60000 SHARED",
    "LOCK.ACQUIRE @lock worker 60000 PERMITS 3",
    "LOCK.MACQUIRE 2 @lock @lock2 both 60000 BOUND",
    "LOCK.RENEW @lock owner 60000",
    "LOCK.RELEASE @lock owner",
    "LOCK.INFO @lock",
    "SEQ.CREATE @sequence START 5 PREFIX N WIDTH 6 PERIOD day TZ Europe/Paris RATE 1000",
    "SEQ.CREATE @sequence NOSKIP",
    "SEQ.NEXT @sequence",
    "SEQ.RANGE @sequence 10",
    "SEQ.ADVANCE @sequence 1000",
    "SEQ.INFO @sequence",
];

#[derive(Clone, Copy, Debug)]
pub struct Call(&'static str);

impl Call {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        CALLS.iter().copied().map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0.split(' ').next().expect("a command name")
    }

    /// The roles of its keys, in order: `filter`, `entry`, `entry2`, `lock`, `lock2`, `sequence`.
    pub fn roles(self) -> impl Iterator<Item = &'static str> {
        self.0.split(' ').filter_map(|word| word.strip_prefix('@'))
    }

    /// The command, with the key that `key_for` gives each role.
    pub fn words(self, token: i64, key_for: impl Fn(&str) -> String) -> Vec<Vec<u8>> {
        let fill_in = |word: Vec<u8>| match word.as_slice() {
            [b'@', role @ ..] => key_for(&String::from_utf8_lossy(role)).into_bytes(),
            b"$token" => token.to_string().into_bytes(),
            _ => word,
        };
        split_words(self.0).into_iter().map(fill_in).collect()
    }
}
