//! Valid calls of every public command that has a key, for tests that must hold for all of them.
//!
//! In a call, a word that starts with `@` is a key, named after its type, and `$` is a token.

use crate::{Client, split_words};

const FILTER: &str = "GUARD.CREATE k1 CUCKOO; GUARD.ADD k1 a; GUARD.ARM k1";
const UNARMED: &str = "GUARD.ADD k1 a";
const REBUILD: &str = "GUARD.REBUILD k1";
const VALUE: &str = "CACHE.SET k1 v";
const LEASE: &str = "CACHE.LOCKGET k1 LEASE 600000";
const MARK: &str = "CACHE.BEGINWRITE k1 600000";
const LOCK: &str = "LOCK.ACQUIRE k1 owner 600000";
const SEQUENCE: &str = "SEQ.CREATE k1";

/// For each command: what makes its first call take effect, the keyspace event that this fires,
/// and its calls. The first has every key but no other option; the rest add the options.
#[rustfmt::skip]
const COMMANDS: &[(&str, &str, &[&str])] = &[
    ("",       "guard.create",     &["GUARD.CREATE @filter",
                                     "GUARD.CREATE @filter CUCKOO CAPACITY 100 ERROR 0.01",
                                     "GUARD.CREATE @filter BLOOM COMPACT CAPACITY 100"]),
    (FILTER,   "guard.add",        &["GUARD.ADD @filter b", "GUARD.ADD @filter a b c"]),
    (FILTER,   "",                 &["GUARD.EXISTS @filter a"]),
    (FILTER,   "",                 &["GUARD.MEXISTS @filter a", "GUARD.MEXISTS @filter a z"]),
    (FILTER,   "guard.del",        &["GUARD.DEL @filter a", "GUARD.DEL @filter a b"]),
    (FILTER,   "",                 &["GUARD.CHECK @filter a"]),
    (FILTER,   "",                 &["GUARD.GET @filter @entry a"]),
    (UNARMED,  "guard.arm",        &["GUARD.ARM @filter",
                                     "GUARD.ARM @filter MINITEMS 1 KEEP",
                                     "GUARD.ARM @filter NOFOLLOWER",
                                     "GUARD.ARM @filter TOKEN $ FOLLOWER shop",
                                     "GUARD.ARM @filter TOKEN $"]),
    (FILTER,   "guard.disarm",     &["GUARD.DISARM @filter", "GUARD.DISARM @filter REBUILD"]),
    (FILTER,   "guard.rebuild",    &["GUARD.REBUILD @filter",
                                     "GUARD.REBUILD @filter KEEP",
                                     "GUARD.REBUILD @filter CAPACITY 200 ERROR 0.001"]),
    (REBUILD,  "guard.load",       &[r#"GUARD.LOAD @filter $ "a\nb\r\nc""#]),
    (REBUILD,  "guard.cancel",     &["GUARD.CANCEL @filter $"]),
    (FILTER,   "",                 &["GUARD.INFO @filter"]),
    ("",       "cache.lease",      &["CACHE.LOCKGET @entry GUARD @filter a",
                                     "CACHE.LOCKGET @entry",
                                     "CACHE.LOCKGET @entry LEASE 500 WAIT 0 NOSTALE POOLED MINFRESH 100 BUDGET db 10",
                                     "CACHE.LOCKGET @entry NOTAFTER 200000000000000 GUARD @filter a"]),
    ("",       "cache.lease",      &["CACHE.MLOCKGET 2 @entry @entry2 GUARD @filter a b",
                                     "CACHE.MLOCKGET 2 @entry @entry2 LEASE 500",
                                     "CACHE.MLOCKGET 2 @entry @entry2 GUARD @filter a b BUDGET db 10"]),
    (VALUE,    "",                 &["CACHE.GET @entry", "CACHE.GET @entry NOSTALE WITHTAGS"]),
    (LEASE,    "cache.fill",       &["CACHE.FILL @entry $ value",
                                     "CACHE.FILL @entry $ value EX 100 STALE 1000 JITTER 5 IDLE 5000 VERSION 7 TAGS 2 a b"]),
    (LEASE,    "cache.absent",     &["CACHE.ABSENT @entry $", "CACHE.ABSENT @entry $ PX 5000 VERSION 7 TAGS 1 a"]),
    (LEASE,    "cache.abort",      &["CACHE.ABORT @entry $", "CACHE.ABORT @entry $ BACKOFF 100"]),
    (LEASE,    "cache.renew",      &["CACHE.RENEW @entry $ 900000"]),
    (VALUE,    "cache.set",        &["CACHE.SET @entry value",
                                     "CACHE.SET @entry value PXAT 200000000000000 VERSION 7",
                                     "CACHE.SET @entry value TAGS 1 a PERSIST"]),
    (VALUE,    "cache.invalidate", &["CACHE.INVALIDATE @entry",
                                     "CACHE.INVALIDATE @entry STALE 1000 SETTLE 100 VERSION 7"]),
    (VALUE,    "cache.beginwrite", &["CACHE.BEGINWRITE @entry 600000", "CACHE.BEGINWRITE @entry 100"]),
    (MARK,     "cache.endwrite",   &["CACHE.ENDWRITE @entry $", "CACHE.ENDWRITE @entry $ SETTLE 100"]),
    (VALUE,    "",                 &["CACHE.INFO @entry"]),
    ("",       "lock.acquire",     &["LOCK.ACQUIRE @lock owner 600000",
                                     "LOCK.ACQUIRE @lock owner 60000 WAIT 0 BOUND QUARANTINE 0",
                                     "LOCK.ACQUIRE @lock reader 60000 SHARED",
                                     "LOCK.ACQUIRE @lock worker 60000 PERMITS 3"]),
    ("",       "lock.acquire",     &["LOCK.MACQUIRE 2 @lock @lock2 both 600000",
                                     "LOCK.MACQUIRE 2 @lock @lock2 both 60000 BOUND"]),
    (LOCK,     "lock.renew",       &["LOCK.RENEW @lock owner 900000"]),
    (LOCK,     "lock.release",     &["LOCK.RELEASE @lock owner"]),
    (LOCK,     "",                 &["LOCK.INFO @lock"]),
    ("",       "seq.create",       &["SEQ.CREATE @sequence",
                                     "SEQ.CREATE @sequence START 5 PREFIX N WIDTH 6 PERIOD day TZ Europe/Paris RATE 1000",
                                     "SEQ.CREATE @sequence NOSKIP"]),
    (SEQUENCE, "seq.next",         &["SEQ.NEXT @sequence"]),
    (SEQUENCE, "seq.range",        &["SEQ.RANGE @sequence 10"]),
    (SEQUENCE, "seq.advance",      &["SEQ.ADVANCE @sequence 1000"]),
    (SEQUENCE, "",                 &["SEQ.INFO @sequence"]),
];

/// One valid call of a command.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    setup: &'static str,
    /// The keyspace event that the command fires; empty for a read-only one.
    pub event: &'static str,
    template: &'static str,
}

impl Call {
    /// Every call: several of a command that has options.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Self::first_of_each_command(usize::MAX)
    }

    /// One call of each command. It takes effect after [`Self::prepare`].
    pub fn basic() -> impl Iterator<Item = Self> + Clone {
        Self::first_of_each_command(1)
    }

    fn first_of_each_command(count: usize) -> impl Iterator<Item = Self> + Clone {
        COMMANDS.iter().flat_map(move |&(setup, event, calls)| {
            calls.iter().take(count).map(move |&template| Self {
                setup,
                event,
                template,
            })
        })
    }

    pub fn name(self) -> &'static str {
        self.template.split(' ').next().expect("a command name")
    }

    pub fn writes(self) -> bool {
        !self.event.is_empty()
    }

    /// The roles of its keys, in order: `filter`, `entry`, `entry2`, `lock`, `lock2`, `sequence`.
    pub fn roles(self) -> impl Iterator<Item = &'static str> {
        let words = self.template.split(' ');
        words.filter_map(|word| word.strip_prefix('@'))
    }

    /// The command, with the key that `key_for` gives each role.
    pub fn words(self, token: i64, key_for: impl Fn(&str) -> String) -> Vec<Vec<u8>> {
        let fill_in = |word: Vec<u8>| match word.as_slice() {
            [b'@', role @ ..] => key_for(&String::from_utf8_lossy(role)).into_bytes(),
            b"$" => token.to_string().into_bytes(),
            _ => word,
        };
        let words = split_words(self.template).into_iter();
        words.map(fill_in).collect()
    }

    /// Its keys in [`Self::line`].
    pub fn keys(self) -> Vec<&'static str> {
        ["k1", "k2", "k3"][..self.roles().count()].into()
    }

    /// The command on the keys `k1`, `k2` and `k3`, still with `$` for the token.
    pub fn line(self) -> String {
        let name_key = |line: String, (role, key)| line.replacen(&format!("@{role}"), key, 1);
        let keys = self.roles().zip(self.keys());
        keys.fold(self.template.into(), name_key)
    }

    /// Empties the server, runs the setup, and returns the line to send.
    pub fn prepare(self, client: &mut Client) -> String {
        self.prepare_for(client, &self.line())
    }

    /// As `prepare`, for another line of the same command.
    pub fn prepare_for(self, client: &mut Client, line: &str) -> String {
        println!("{line}");
        let token = client.run_recipe(&format!("FLUSHALL;{}", self.setup));
        line.replace('$', &token.to_string())
    }
}
